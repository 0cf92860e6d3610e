//! When a conversation's commands ran, to tell the repositories that they have made from the user's.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, SystemTime};

use forgeguard_shell::file_time;

/// While a longer command ran, the user may well have made a repository.
const MAX_DURATION: Duration = Duration::from_secs(600);
const MAX_COMMANDS: usize = 4096;

#[derive(Clone, Default)]
pub(crate) struct CommandTimes(Arc<Mutex<VecDeque<Range<SystemTime>>>>);

/// A command that is running. It ends when this is dropped.
pub(crate) struct Running {
    times: CommandTimes,
    start: SystemTime,
}

impl CommandTimes {
    pub(crate) fn start(&self) -> Running {
        Running { times: self.clone(), start: SystemTime::now() }
    }

    pub(super) fn cover(&self, time: SystemTime) -> bool {
        self.ranges().iter().any(|range| range.contains(&time))
    }

    fn ranges(&self) -> MutexGuard<'_, VecDeque<Range<SystemTime>>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        if self.start.elapsed().is_ok_and(|duration| duration <= MAX_DURATION) {
            let mut ranges = self.times.ranges();
            ranges.truncate(MAX_COMMANDS - 1);
            // By the system's clock, a repository that the user makes just after would seem to be the command's.
            ranges.push_front(self.start..file_time());
        }
    }
}
