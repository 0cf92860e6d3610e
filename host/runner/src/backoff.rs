//! Waiting before another try.

use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBuilder};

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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_delay_doubles_up_to_a_minute() {
        let seconds: Vec<_> = delays(16_000, 4).map(|delay| delay.as_secs()).collect();
        assert_eq!(seconds, [16, 32, 60, 60]);
    }
}
