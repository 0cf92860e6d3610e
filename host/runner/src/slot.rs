//! One backend slot, shared by priority.
//!
//! It belongs to the run with the lowest number, and among equals to the earliest. That run keeps it
//! between its steps, so the backend's prompt cache is not swapped out for nothing.

use std::collections::BTreeSet;
use std::sync::atomic::{AtomicU64, Ordering};

use tokio::sync::{Mutex, watch};

/// A priority, and a count of arrivals.
type Place = (i32, u64);

#[derive(Default)]
pub(crate) struct Slot {
    queue: watch::Sender<BTreeSet<Place>>,
    arrivals: AtomicU64,
    /// Held during an inference, so that the next starts only when a pre-empted one has been dropped.
    in_use: Mutex<()>,
}

impl Slot {
    pub(crate) fn join(&self, priority: i32) -> Ticket<'_> {
        let place = (priority, self.arrivals.fetch_add(1, Ordering::Relaxed));
        self.queue.send_if_modified(|queue| queue.insert(place));
        Ticket { slot: self, place }
    }
}

/// A run's place in the queue, which it leaves when dropped.
pub(crate) struct Ticket<'a> {
    slot: &'a Slot,
    place: Place,
}

impl Ticket<'_> {
    /// Does `work` when it is this run's turn. `None` if a more urgent run has cut it short.
    pub(crate) async fn in_turn<T>(&self, work: impl Future<Output = T>) -> Option<T> {
        self.until_first_is(true).await;
        tokio::select! {
            biased;
            () = self.until_first_is(false) => None,
            done = async {
                let _in_use = self.slot.in_use.lock().await;
                work.await
            } => Some(done),
        }
    }

    async fn until_first_is(&self, is_this: bool) {
        // The sender outlives every ticket.
        let _ = self
            .slot
            .queue
            .subscribe()
            .wait_for(|queue| (queue.first() == Some(&self.place)) == is_this)
            .await;
    }
}

impl Drop for Ticket<'_> {
    fn drop(&mut self) {
        self.slot.queue.send_if_modified(|queue| queue.remove(&self.place));
    }
}
