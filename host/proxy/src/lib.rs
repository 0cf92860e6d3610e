//! The guarded HTTP proxy.
//!
//! [`Proxy::serve`] accepts connections and routes each request. A chat request that offers tools
//! goes through the guard loop; other requests are relayed. Nothing is kept between requests.

mod chat;
mod check;
mod observed;
mod response;
mod routes;
mod server;

use std::sync::Arc;

use forgeguard_core::Guard;
use forgeguard_llm::Backend;
use forgeguard_llm::chat::{Adaptations, ToolCache};
use tokio::sync::{Semaphore, watch};

pub use self::observed::Served;

/// The largest request body unless the operator says otherwise.
pub const DEFAULT_MAX_BODY_BYTES: usize = 64 << 20;

type Observer = Box<dyn Fn(&Served<'_>) + Send + Sync>;

/// All that depends on the set of plugins. A request keeps the one that it began with.
pub struct Guarding {
    guard: Guard,
    adaptations: Adaptations,
    observer: Option<Observer>,
}

impl Guarding {
    /// Every chat request is changed by `adaptations`.
    pub fn new(guard: Guard, adaptations: Adaptations) -> Self {
        Self { guard, adaptations, observer: None }
    }

    /// Shows `observer` each guarded request, before the client has its answer.
    pub fn observe(self, observer: impl Fn(&Served<'_>) + Send + Sync + 'static) -> Self {
        Self { observer: Some(Box::new(observer)), ..self }
    }
}

/// A guard in front of one backend.
pub struct Proxy {
    guarding: watch::Receiver<Arc<Guarding>>,
    backend: Arc<Backend>,
    tools: ToolCache,
    max_body_bytes: usize,
    /// One permit, when requests take turns at the backend.
    backend_turn: Option<Arc<Semaphore>>,
}

impl Proxy {
    /// A proxy with the default limits. Each request takes the latest `guarding`.
    pub fn new(guarding: watch::Receiver<Arc<Guarding>>, backend: Backend) -> Self {
        Self {
            guarding,
            backend: Arc::new(backend),
            tools: ToolCache::default(),
            max_body_bytes: DEFAULT_MAX_BODY_BYTES,
            backend_turn: None,
        }
    }

    /// A larger request gets a 413.
    pub fn max_body_bytes(self, max_body_bytes: usize) -> Self {
        Self { max_body_bytes, ..self }
    }

    /// Lets one chat request at a time use the backend, retries included, in order of arrival.
    pub fn serialize(self, serialize: bool) -> Self {
        Self { backend_turn: serialize.then(|| Arc::new(Semaphore::new(1))), ..self }
    }
}
