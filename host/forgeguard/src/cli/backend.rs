//! Has a backend ready for the length of a command.

use forgeguard_llm::BackendConfig;
use forgeguard_managed::Managed;

use super::signals::Stop;
use crate::backend::Plan;
use crate::{Error, ErrorKind};

/// Starts the server if the plan has one, and keeps it running until `work` has ended.
pub(super) async fn with<T>(
    Plan { mut backend, launch }: Plan,
    work: impl AsyncFnOnce(BackendConfig) -> anyhow::Result<T>,
) -> anyhow::Result<T> {
    let Some(launch) = launch else { return work(backend).await };
    let mut stop = Stop::new()?;
    let mut managed = tokio::select! {
        managed = Managed::start(launch, backend.clone()) => managed?,
        () = stop.asked() => return Err(Error::new(ErrorKind::Cancelled, "stopped before the backend was ready").into()),
    };
    backend.window = managed.window;
    let result = tokio::select! {
        result = work(backend) => result,
        never = managed.watch() => match never {},
    };
    managed.stop().await;
    result
}
