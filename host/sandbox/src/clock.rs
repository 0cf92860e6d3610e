//! A call's time: what it computes, and what it sleeps.
//!
//! The wait for a core does not count, so that load cannot change a verdict. Nor does the wait for a
//! person or for another tool.

use std::future::poll_fn;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::Poll;
use std::time::Duration;

use rustix::time::{ClockId, clock_gettime};
use tokio::time::{Instant, sleep};

#[derive(Clone, Default)]
pub(crate) struct Clock(Arc<Flags>);

#[derive(Default)]
struct Flags {
    is_stopped: AtomicBool,
    has_yielded: AtomicBool,
}

impl Clock {
    pub(crate) async fn stopped_for<T>(&self, wait: impl Future<Output = T>) -> T {
        self.0.is_stopped.store(true, Ordering::Relaxed);
        let result = wait.await;
        self.0.is_stopped.store(false, Ordering::Relaxed);
        result
    }

    /// Says that the guest's next pause only gives other tasks their turn.
    pub(crate) fn note_yield(&self) {
        self.0.has_yielded.store(true, Ordering::Relaxed);
    }

    /// `None` if `work` has used up `left`.
    pub(crate) async fn limit<T>(
        &self,
        mut left: Duration,
        work: impl Future<Output = T>,
    ) -> Option<T> {
        let (mut work, mut alarm) = (pin!(work), pin!(None));
        let (mut has_paused, mut asleep_since) = (false, None::<Instant>);
        poll_fn(|context| {
            let slept = asleep_since.take().map(|since| since.elapsed()).unwrap_or_default();
            // Most calls end within their first tick, and are spared the system calls.
            let start = has_paused.then(thread_time);
            if let Poll::Ready(result) = work.as_mut().poll(context) {
                return Poll::Ready(Some(result));
            }
            has_paused = true;
            left = left.saturating_sub(slept);
            if self.0.is_stopped.load(Ordering::Relaxed) {
                return Poll::Pending;
            }
            left = left.saturating_sub(start.map_or(Duration::ZERO, |start| thread_time() - start));
            if left.is_zero() {
                return Poll::Ready(None);
            }
            if self.0.has_yielded.swap(false, Ordering::Relaxed) {
                return Poll::Pending;
            }
            asleep_since = Some(Instant::now());
            alarm.set(Some(sleep(left)));
            alarm
                .as_mut()
                .as_pin_mut()
                .map_or(Poll::Pending, |alarm| alarm.poll(context))
                .map(|()| None)
        })
        .await
    }
}

fn thread_time() -> Duration {
    clock_gettime(ClockId::ThreadCPUTime).try_into().unwrap_or_default()
}
