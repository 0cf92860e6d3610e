//! Waiting before another try, and not trying at all while a backend is down.

use std::num::NonZeroU32;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBuilder};
use forgeguard_tools::{Error, ErrorKind};
use serde::Deserialize;
use tokio::time::Instant;

pub(crate) const MAX_DELAY: Duration = Duration::from_secs(60);

/// `count` delays that double from `first_ms`.
pub(crate) fn delays(first_ms: u32, count: u32) -> impl Iterator<Item = Duration> + Send {
    let first = Duration::from_millis(first_ms.into());
    ExponentialBuilder::new()
        .with_min_delay(first)
        .with_max_delay(MAX_DELAY)
        .with_max_times(count as usize)
        .build()
}

/// `[circuit_breaker]`.
#[derive(Debug, Clone, Copy, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct BreakerSettings {
    /// How many in a row open it.
    failures: NonZeroU32,
    cooldown_ms: u32,
}

impl Default for BreakerSettings {
    fn default() -> Self {
        Self { failures: NonZeroU32::MIN.saturating_add(4), cooldown_ms: 30_000 }
    }
}

/// Shared by all runs. Once it has cooled down, one more failure opens it again.
pub(crate) struct Breaker {
    settings: BreakerSettings,
    /// The failures in a row, and the time of the last.
    streak: Mutex<Option<(u32, Instant)>>,
}

impl Breaker {
    pub(crate) fn new(settings: BreakerSettings) -> Self {
        Self { settings, streak: Mutex::default() }
    }

    pub(crate) fn admit(&self) -> Result<(), Error> {
        let cooldown = Duration::from_millis(self.settings.cooldown_ms.into());
        match *self.streak() {
            Some((failures, last))
                if failures >= self.settings.failures.get() && last.elapsed() < cooldown =>
            {
                Err(Error::new(
                    ErrorKind::Backend,
                    format_args!(
                        "the circuit breaker is open: the backend has failed {failures} times in a row"
                    ),
                ))
            }
            _ => Ok(()),
        }
    }

    pub(crate) fn record(&self, has_failed: bool) {
        let mut streak = self.streak();
        *streak =
            has_failed.then(|| (streak.map_or(1, |(failures, _)| failures + 1), Instant::now()));
    }

    fn streak(&self) -> MutexGuard<'_, Option<(u32, Instant)>> {
        self.streak.lock().unwrap_or_else(PoisonError::into_inner)
    }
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
