//! The signals that ask the process to end.

use tokio::signal::unix::{Signal, SignalKind, signal};

pub(super) struct Stop(Signal, Signal);

impl Stop {
    pub(super) fn new() -> std::io::Result<Self> {
        Ok(Self(signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?))
    }

    pub(super) async fn asked(&mut self) {
        tokio::select! {
            _ = self.0.recv() => {}
            _ = self.1.recv() => {}
        }
    }
}
