//! A backend as routes share it: whether it is up, how busy it is, and who waits for it.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use forgeguard_core::Tokens;
use http::StatusCode;
use metrics::{Counter, counter};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use super::breaker::{Breaker, BreakerSettings, Circuit};
use crate::{ApiError, Backend, BackendConfig, BackendError, Credentials, SetupError};

pub(super) struct Upstream {
    pub(super) backend: Arc<Backend>,
    breaker: Breaker,
    /// The requests that hold a [`Lease`].
    load: AtomicUsize,
    /// Lets one request at a time use it, in order of arrival.
    pub(super) turns: Option<Arc<Semaphore>>,
    failures: Counter,
    /// Of prompts, and of replies.
    tokens: [Counter; 2],
}

/// A request's claim on a backend, until the backend has answered it for the last time.
pub struct Lease {
    upstream: Arc<Upstream>,
    turn: Option<OwnedSemaphorePermit>,
    /// Whether the backend was in good order when the request joined its queue.
    was_closed: bool,
}

impl Upstream {
    pub(super) fn new(config: BackendConfig, breaker: BreakerSettings) -> Result<Self, SetupError> {
        let name = || Arc::clone(&config.name);
        let tokens =
            |kind| counter!("forge_backend_tokens_total", "backend" => name(), "kind" => kind);
        Ok(Self {
            breaker: Breaker::new(breaker),
            load: AtomicUsize::new(0),
            turns: config.max_queue.map(|_| Semaphore::new(1).into()),
            failures: counter!("forge_backend_failures_total", "backend" => name()),
            tokens: ["prompt", "completion"].map(tokens),
            backend: Backend::new(config)?.into(),
        })
    }

    pub(super) fn load(&self) -> usize {
        self.load.load(Ordering::Relaxed)
    }

    /// One that has been down gets one request at a time, since that request may wait long for nothing.
    pub(super) fn is_up(&self) -> bool {
        match self.breaker.circuit() {
            Circuit::Closed => true,
            Circuit::Open => false,
            Circuit::HalfOpen => self.load() == 0,
        }
    }

    /// Notes how a request has ended, and says whether another backend might do better.
    pub(super) fn record(&self, error: Option<&BackendError>, credentials: &Credentials) -> bool {
        let outage = error.filter(|error| error.is_outage());
        // A request can cause these by itself, and no client must be able to send the others elsewhere.
        let is_requests_own = match outage.and_then(BackendError::status) {
            Some(StatusCode::INTERNAL_SERVER_ERROR) => true,
            Some(StatusCode::TOO_MANY_REQUESTS) => {
                self.backend.config.api_key.is_none() && credentials.tokens().next().is_some()
            }
            _ => false,
        };
        if !is_requests_own {
            self.breaker.record(outage.is_some());
        }
        if outage.is_some() {
            self.failures.increment(1);
        }
        outage.is_some()
    }

    pub(super) fn count(&self, Tokens { prompt, completion }: Tokens) {
        self.tokens[0].increment(prompt);
        self.tokens[1].increment(completion);
    }

    /// Takes a place in its queue, if it has one.
    pub(super) fn lease(self: &Arc<Self>) -> Result<Lease, ApiError> {
        let ahead = self.load.fetch_add(1, Ordering::Relaxed);
        let lease = Lease {
            upstream: Arc::clone(self),
            turn: None,
            was_closed: self.breaker.circuit() == Circuit::Closed,
        };
        if self.backend.config.max_queue.is_some_and(|waiting| ahead > waiting) {
            let refusal =
                "too many requests are waiting for the backend; --max-queue sets this limit";
            return Err(ApiError::busy("queue_full", refusal));
        }
        Ok(lease)
    }
}

impl Lease {
    /// Returns once it is this request's turn, and says whether the backend has gone down in the meantime.
    pub(super) async fn wait(&mut self) -> bool {
        let (Some(turns), None) = (&self.upstream.turns, &self.turn) else { return false };
        self.turn = Arc::clone(turns).acquire_owned().await.ok();
        self.was_closed && self.upstream.breaker.circuit() != Circuit::Closed
    }

    /// Lets the next request go first. Two that each kept a turn while waiting for the other's would wait forever.
    pub(super) fn give_way(&mut self) {
        self.turn = None;
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        self.upstream.load.fetch_sub(1, Ordering::Relaxed);
    }
}
