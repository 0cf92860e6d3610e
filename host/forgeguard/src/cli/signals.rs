//! The signals that ask the process to end.

#[cfg(unix)]
pub(super) struct Stop(tokio::signal::unix::Signal, tokio::signal::unix::Signal);

#[cfg(windows)]
pub(super) struct Stop(tokio::signal::windows::CtrlC, tokio::signal::windows::CtrlBreak);

impl Stop {
    #[cfg(unix)]
    pub(super) fn new() -> std::io::Result<Self> {
        use tokio::signal::unix::{SignalKind, signal};
        Ok(Self(signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?))
    }

    #[cfg(windows)]
    pub(super) fn new() -> std::io::Result<Self> {
        use tokio::signal::windows::{ctrl_break, ctrl_c};
        Ok(Self(ctrl_c()?, ctrl_break()?))
    }

    pub(super) async fn asked(&mut self) {
        tokio::select! {
            _ = self.0.recv() => {}
            _ = self.1.recv() => {}
        }
    }
}
