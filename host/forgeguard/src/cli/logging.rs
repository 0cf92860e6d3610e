//! Sends the log to stderr.

use std::fs::File;
use std::io::{self, IsTerminal, Write};
use std::os::fd::AsFd;
use std::sync::{LazyLock, OnceLock};

use forgeguard_tools::LogWriter;
use tracing::Level;
use tracing_subscriber::filter::{LevelFilter, Targets};
use tracing_subscriber::prelude::*;

use crate::config::Config;

static STDERR: LazyLock<io::Result<LogWriter>> =
    LazyLock::new(|| LogWriter::new(io::stderr().as_fd().try_clone_to_owned()?.into(), "the log"));

/// Takes the log while another program has the terminal.
static FILE: OnceLock<LogWriter> = OnceLock::new();

/// The subscriber writes each line in one piece.
struct Lines;

impl Write for Lines {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        // The subscriber would report a failure on stderr, and could block there.
        FILE.get().or(STDERR.as_ref().ok()).inspect(|log| drop(log.write_line(line)));
        Ok(line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// For the end of the program.
pub(super) fn finish() {
    STDERR.iter().for_each(LogWriter::wait_for_reader);
}

/// Sends all further lines to `file`.
pub(super) fn divert(file: File) -> io::Result<()> {
    let log = LogWriter::new(file, "the log")?;
    FILE.get_or_init(|| log);
    Ok(())
}

pub(super) fn start(level: Level) {
    start_with(level, false);
}

pub(super) fn start_as_told(config: &Config) {
    start_with(if config.log.verbose { Level::DEBUG } else { Level::INFO }, config.log.as_json);
}

/// Libraries stay at warnings whatever `level` is: their debug lines may hold credentials.
/// The first start stands.
fn start_with(level: Level, as_json: bool) {
    let filter = Targets::new().with_default(Level::WARN).with_target("forgeguard", level);
    // Its errors reach us as values too, and its lines hold whole URLs.
    let filter = filter.with_target("rmcp", LevelFilter::OFF);
    let lines = tracing_subscriber::fmt::layer().with_writer(|| Lines).with_target(false);
    let lines = match as_json {
        true => lines.json().flatten_event(true).boxed(),
        false => lines.with_ansi(FILE.get().is_none() && io::stderr().is_terminal()).boxed(),
    };
    tracing_subscriber::registry().with(lines).with(filter).try_init().ok();
}
