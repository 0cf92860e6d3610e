//! Sends the log to stderr.

use std::io::IsTerminal;

use tracing::Level;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

/// Libraries stay at warnings whatever `level` is: their debug lines may hold credentials.
pub(super) fn start(level: Level) {
    let filter = Targets::new().with_default(Level::WARN).with_target("forgeguard", level);
    let lines = tracing_subscriber::fmt::layer()
        .with_writer(std::io::stderr)
        .with_ansi(std::io::stderr().is_terminal())
        .with_target(false);
    tracing_subscriber::registry().with(lines).with(filter).init();
}
