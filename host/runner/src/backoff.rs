//! Waiting before another try.

use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBuilder};
use forgeguard_llm::BackendError;

use crate::Recovery;

const MAX_DELAY: Duration = Duration::from_secs(60);

impl Recovery {
    /// How long to wait after a backend's `error`, or `None` if it has had all its retries in these `waits`.
    #[doc(hidden)]
    pub fn backend_delay(&self, error: &BackendError, waits: usize) -> Option<Duration> {
        let delay = delays(self.backoff_ms, self.backend_retries).nth(waits)?;
        Some(delay.max(error.retry_after().unwrap_or_default().min(MAX_DELAY)))
    }
}

/// `count` delays that double from `first_ms`.
pub(crate) fn delays(first_ms: u32, count: u32) -> impl Iterator<Item = Duration> + Send {
    let first = Duration::from_millis(first_ms.into());
    ExponentialBuilder::new()
        .with_min_delay(first)
        .with_max_delay(MAX_DELAY)
        .with_max_times(count as usize)
        .build()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_delay_doubles_up_to_a_minute() {
        let seconds: Vec<_> = delays(16_000, 4).map(|delay| delay.as_secs()).collect();
        assert_eq!(seconds, [16, 32, 60, 60]);
    }
}
