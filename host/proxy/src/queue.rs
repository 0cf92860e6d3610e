//! Limits the requests in progress, and can let one at a time use the backend, in order of arrival.

use std::sync::Arc;

use forgeguard_llm::ApiError;
use http::StatusCode;
use http::header::RETRY_AFTER;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use crate::activity::{Activity, Busy};

const RETRY_AFTER_SECONDS: u32 = 5;

pub(crate) struct Queue {
    requests: Arc<Semaphore>,
    /// A place for each request that waits and the one that is served, and the backend itself.
    line: Option<[Arc<Semaphore>; 2]>,
}

/// Held from when a request's body, or much of it, is in until the backend has answered for the last
/// time. The default holds nothing.
#[derive(Default)]
pub(crate) struct Slot {
    /// Until it is this request's turn.
    awaited: Option<Arc<Semaphore>>,
    turn: Option<OwnedSemaphorePermit>,
    place: Option<OwnedSemaphorePermit>,
    _admission: Option<(OwnedSemaphorePermit, Busy)>,
}

impl Slot {
    /// Returns once it is this request's turn.
    pub(crate) async fn wait(&mut self) {
        if let Some(backend) = self.awaited.take() {
            self.turn = backend.acquire_owned().await.ok();
        }
    }
}

impl Queue {
    pub(crate) fn new(requests: usize, waiting: Option<usize>) -> Self {
        let semaphore = |permits| Arc::new(Semaphore::new(permits));
        Self {
            requests: semaphore(requests),
            line: waiting.map(|waiting| [waiting + 1, 1].map(semaphore)),
        }
    }

    pub(crate) fn admit(&self, activity: &Activity) -> Result<Slot, ApiError> {
        let refusal = "too many requests are in progress; --max-requests sets this limit";
        let permit = take(&self.requests, "overloaded", refusal)?;
        Ok(Slot { _admission: Some((permit, activity.begin())), ..Slot::default() })
    }

    /// For a request that has the backend generate.
    pub(crate) fn line_up(&self, slot: &mut Slot) -> Result<(), ApiError> {
        let Some([places, backend]) = &self.line else { return Ok(()) };
        let refusal = "too many requests are waiting for the backend; --max-queue sets this limit";
        slot.place = Some(take(places, "queue_full", refusal)?);
        slot.awaited = Some(Arc::clone(backend));
        Ok(())
    }
}

fn take(
    from: &Arc<Semaphore>,
    code: &str,
    refusal: &str,
) -> Result<OwnedSemaphorePermit, ApiError> {
    Arc::clone(from).try_acquire_owned().map_err(|_| {
        let mut error = ApiError::new(StatusCode::SERVICE_UNAVAILABLE, code, refusal);
        error.headers.push((RETRY_AFTER, RETRY_AFTER_SECONDS.into()));
        error
    })
}
