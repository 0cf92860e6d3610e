//! Has the backends ready for the length of a command.

use forgeguard_llm::Routing;
use forgeguard_managed::Managed;
use futures_util::future::join_all;

use super::signals::Stop;
use crate::routes::Plan;
use crate::{Error, ErrorKind};

/// Starts the servers that the plan has, and keeps them running until `work` has ended.
pub(super) async fn with<T>(
    mut plan: Plan,
    work: impl AsyncFnOnce(Routing) -> anyhow::Result<T>,
) -> anyhow::Result<T> {
    if plan.launches.is_empty() {
        return work(plan.routing).await;
    }
    let mut servers = Vec::new();
    let result = async {
        let mut stop = Stop::new()?;
        tokio::select! {
            started = start(&mut plan, &mut servers) => started?,
            () = stop.asked() => return Err(Error::new(ErrorKind::Cancelled, "stopped before the backend was ready").into()),
        }
        tokio::select! {
            result = work(plan.routing) => result,
            _ = join_all(servers.iter_mut().map(Managed::watch)) => anyhow::bail!("no backend is watched"),
        }
    };
    let result = result.await;
    join_all(servers.into_iter().map(Managed::stop)).await;
    result
}

/// One at a time, since each sizes its context by the memory that the others have left.
pub(super) async fn start(plan: &mut Plan, servers: &mut Vec<Managed>) -> anyhow::Result<()> {
    for (index, launch) in plan.launches.drain(..) {
        let backend = &mut plan.routing.backends[index];
        let managed = Managed::start(launch, backend.clone()).await?;
        backend.window = managed.window;
        servers.push(managed);
    }
    Ok(())
}
