//! Tells a connection that is being served from one that only waits for its client.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

/// Counts the starts and ends of one connection's requests, so it is odd during one.
#[derive(Default)]
pub(crate) struct Activity(Arc<AtomicU64>);

/// A request that is being served, until this is dropped.
pub(crate) struct Busy(Arc<AtomicU64>);

impl Activity {
    pub(crate) fn begin(&self) -> Busy {
        self.0.fetch_add(1, Ordering::Relaxed);
        Busy(Arc::clone(&self.0))
    }

    /// The client has taken some more of an answer, which may be after its request has ended.
    pub(crate) fn note_progress(&self) {
        self.0.fetch_add(2, Ordering::Relaxed);
    }

    /// Changes whenever a request starts or ends, or some of an answer is sent.
    pub(crate) fn count(&self) -> u64 {
        self.0.load(Ordering::Relaxed)
    }

    /// Waits for `period`, and returns whether no request was served in it.
    pub(crate) async fn stays_idle(&self, period: Duration) -> bool {
        let before = self.count();
        tokio::time::sleep(period).await;
        before.is_multiple_of(2) && before == self.count()
    }
}

impl Drop for Busy {
    fn drop(&mut self) {
        self.0.fetch_add(1, Ordering::Relaxed);
    }
}
