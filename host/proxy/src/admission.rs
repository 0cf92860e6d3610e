//! Limits the requests in progress.

use std::sync::Arc;

use forgeguard_llm::ApiError;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use crate::activity::{Activity, Busy};

pub(crate) struct Admission(Arc<Semaphore>);

/// Held from when a request's body, or much of it, is in until the backend has answered for the last time.
pub(crate) struct Slot {
    _permit: OwnedSemaphorePermit,
    _busy: Busy,
}

impl Admission {
    pub(crate) fn new(requests: usize) -> Self {
        Self(Arc::new(Semaphore::new(requests)))
    }

    pub(crate) fn admit(&self, activity: &Activity) -> Result<Slot, ApiError> {
        let refusal = "too many requests are in progress; --max-requests sets this limit";
        let permit = Arc::clone(&self.0).try_acquire_owned();
        let permit = permit.map_err(|_| ApiError::busy("overloaded", refusal))?;
        Ok(Slot { _permit: permit, _busy: activity.begin() })
    }
}
