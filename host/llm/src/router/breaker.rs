//! Remembers that something keeps failing, so that it is left alone for a while.

use std::num::NonZeroU32;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use serde::Deserialize;
use tokio::time::Instant;

const FIRST_PAUSE: Duration = Duration::from_secs(1);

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

/// A circuit breaker. Once it has cooled down, one more failure opens it again.
pub struct Breaker {
    settings: BreakerSettings,
    streak: Mutex<Option<Streak>>,
}

/// Failures in a row.
#[derive(Clone, Copy)]
struct Streak {
    failures: u32,
    first: Instant,
    last: Instant,
}

/// Whether a backend is worth asking.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Circuit {
    Closed,
    Open,
    /// One request may find out whether it is back.
    HalfOpen,
}

impl Breaker {
    /// It starts closed.
    pub fn new(settings: BreakerSettings) -> Self {
        Self { settings, streak: Mutex::default() }
    }

    /// The failures in a row, if they have opened it and the whole cooldown has not passed.
    pub fn failures_while_open(&self) -> Option<u32> {
        let streak = self.tripped().filter(|streak| streak.last.elapsed() < self.cooldown())?;
        Some(streak.failures)
    }

    /// A backend is left alone for half as long as it has been down, so one that is only restarted is soon used again.
    pub(super) fn circuit(&self) -> Circuit {
        let Some(Streak { first, last, .. }) = self.tripped() else { return Circuit::Closed };
        let pause = ((last - first) / 2).max(FIRST_PAUSE).min(self.cooldown());
        if last.elapsed() < pause { Circuit::Open } else { Circuit::HalfOpen }
    }

    /// Counts a failure, or ends the streak.
    pub fn record(&self, has_failed: bool) {
        let mut streak = self.streak();
        *streak = has_failed.then(|| {
            let last = Instant::now();
            let earlier = streak.unwrap_or(Streak { failures: 0, first: last, last });
            Streak { failures: earlier.failures.saturating_add(1), last, ..earlier }
        });
    }

    fn tripped(&self) -> Option<Streak> {
        self.streak().filter(|streak| streak.failures >= self.settings.failures.get())
    }

    fn cooldown(&self) -> Duration {
        Duration::from_millis(self.settings.cooldown_ms.into())
    }

    fn streak(&self) -> MutexGuard<'_, Option<Streak>> {
        self.streak.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn the_pause_grows_with_the_outage_up_to_the_cooldown() {
        for (down_seconds, pause_seconds) in [(0, 1), (10, 5), (600, 30)] {
            let breaker = Breaker::new(BreakerSettings::default());
            (0..4).for_each(|_| breaker.record(true));
            assert_eq!(breaker.circuit(), Circuit::Closed);
            tokio::time::advance(Duration::from_secs(down_seconds)).await;
            breaker.record(true);
            tokio::time::advance(Duration::from_millis(pause_seconds * 1000 - 1)).await;
            assert_eq!(breaker.circuit(), Circuit::Open);
            tokio::time::advance(Duration::from_millis(1)).await;
            assert_eq!(breaker.circuit(), Circuit::HalfOpen);
            breaker.record(false);
            assert_eq!(breaker.circuit(), Circuit::Closed);
        }
    }
}
