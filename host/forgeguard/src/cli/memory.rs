//! Bounds the proxy's memory, and gives back what it no longer uses.

use std::convert::Infallible;
use std::sync::OnceLock;
use std::time::Duration;

use forgeguard_llm::Budget;
use forgeguard_proxy::Limits;

use crate::Error;

const RELEASE_PAUSE: Duration = Duration::from_secs(5);

/// The library must not link mimalloc itself, whose thread-local storage keeps a shared object from loading.
pub(super) static RELEASE: OnceLock<fn()> = OnceLock::new();

/// Refuses a budget under which the largest body would never be let in.
pub(super) fn budget(limits: &Limits) -> Result<Budget, Error> {
    if limits.in_flight_bytes / 2 < limits.body_bytes {
        return Err(Error::config(format_args!(
            "--max-in-flight-mib must be at least twice --max-body-mib, which is {}",
            limits.body_bytes >> 20
        )));
    }
    Ok(Budget::new(limits.in_flight_bytes))
}

pub(super) fn release() {
    RELEASE.get().inspect(|release| release());
}

/// An allocator gives memory back only while it is in use, so an idle proxy would keep its peak.
pub(super) async fn keep_releasing() -> Infallible {
    loop {
        tokio::time::sleep(RELEASE_PAUSE).await;
        release();
    }
}
