//! Bounds the proxy's memory, and gives back what it no longer uses.

use std::convert::Infallible;
use std::time::Duration;

use forgeguard_llm::Budget;
use tokio::runtime::Handle;

use crate::Error;
use crate::config::Config;

const RELEASE_PAUSE: Duration = Duration::from_secs(5);
/// A worker that is busy for this long has the next task go to another.
const WAKE_TIME: Duration = Duration::from_millis(1);

/// Refuses a budget under which the largest body would never be let in.
pub(super) fn budget(config: &Config) -> Result<Budget, Error> {
    let (bytes, limits) = (config.proxy.in_flight_bytes, config.proxy.limits);
    if bytes / 2 < limits.body_bytes {
        return Err(Error::config(format_args!(
            "--max-in-flight-mib must be at least twice --max-body-mib, which is {}",
            limits.body_bytes >> 20
        )));
    }
    Ok(Budget::new(bytes))
}

pub(super) fn release() {
    mimalloc::collect(true);
}

/// An allocator gives memory back only while it is in use, so an idle proxy would keep its peak.
pub(super) async fn keep_releasing() -> Infallible {
    loop {
        tokio::time::sleep(RELEASE_PAUSE).await;
        // Each thread has a heap that only it can collect.
        for _ in 0..Handle::current().metrics().num_workers() {
            tokio::spawn(async {
                std::thread::sleep(WAKE_TIME);
                release();
            });
        }
        release();
    }
}
