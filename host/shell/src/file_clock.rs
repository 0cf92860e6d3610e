//! The clock that stamps files. On Linux it moves only every few milliseconds, and so lags behind the system's.

use std::time::{Duration, SystemTime};

use rustix::time::{ClockId, clock_gettime};

#[cfg(target_os = "linux")]
const CLOCK: ClockId = ClockId::RealtimeCoarse;
#[cfg(not(target_os = "linux"))]
const CLOCK: ClockId = ClockId::Realtime;
/// Twice the longest tick. The clock may also have been set back.
const MAX_WAIT_MS: u32 = 20;

/// No file that is made from now on gets an earlier time.
pub fn file_time() -> SystemTime {
    SystemTime::UNIX_EPOCH + Duration::try_from(clock_gettime(CLOCK)).unwrap_or_default()
}

/// Waits until [`file_time`] is later than the time of every file so far.
pub(crate) async fn pass_earlier_files() {
    let now = SystemTime::now();
    for _ in (0..MAX_WAIT_MS).take_while(|_| file_time() <= now) {
        tokio::time::sleep(Duration::from_millis(1)).await;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn it_parts_the_files_before_from_those_after() {
        let made = || tempfile::tempfile().unwrap().metadata().unwrap().modified().unwrap();
        for _ in 0..20 {
            let before = made();
            pass_earlier_files().await;
            let (between, after) = (file_time(), made());
            assert!(before < between && between <= after);
        }
    }
}
