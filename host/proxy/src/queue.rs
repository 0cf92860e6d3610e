//! Lets one request at a time use the backend, in order of arrival.

use std::sync::Arc;

use forgeguard_llm::ApiError;
use http::StatusCode;
use http::header::RETRY_AFTER;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

const RETRY_AFTER_SECONDS: u32 = 5;

pub(crate) struct Queue {
    /// One for each request that waits, and one for the request that is served.
    places: Arc<Semaphore>,
    backend: Arc<Semaphore>,
}

/// Held until the backend has answered for the last time. The default is for a proxy with no queue.
#[derive(Default)]
pub(crate) struct Slot {
    /// Until it is this request's turn.
    awaited: Option<Arc<Semaphore>>,
    _turn: Option<OwnedSemaphorePermit>,
    _place: Option<OwnedSemaphorePermit>,
}

impl Slot {
    /// Returns once it is this request's turn.
    pub(crate) async fn wait(&mut self) {
        if let Some(backend) = self.awaited.take() {
            self._turn = backend.acquire_owned().await.ok();
        }
    }
}

impl Queue {
    pub(crate) fn new(length: usize) -> Self {
        Self { places: Semaphore::new(length + 1).into(), backend: Semaphore::new(1).into() }
    }

    pub(crate) fn enter(&self) -> Result<Slot, ApiError> {
        let place = Arc::clone(&self.places).try_acquire_owned().map_err(|_| {
            let message =
                "too many requests are waiting for the backend; --max-queue sets this limit";
            let mut error = ApiError::new(StatusCode::SERVICE_UNAVAILABLE, "queue_full", message);
            error.headers.push((RETRY_AFTER, RETRY_AFTER_SECONDS.into()));
            error
        })?;
        Ok(Slot { awaited: Some(Arc::clone(&self.backend)), _turn: None, _place: Some(place) })
    }
}
