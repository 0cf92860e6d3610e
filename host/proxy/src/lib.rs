//! The guarded HTTP proxy.
//!
//! [`Proxy::serve`] accepts connections and routes each request. A request that offers tools
//! goes through the guard loop; others are relayed or translated. No verdict depends on an earlier request.

mod access;
mod chat;
mod check;
mod dashboard;
mod observed;
mod queue;
mod relay;
mod response;
mod routes;
mod server;
mod stream;
mod usage;

use std::sync::{Arc, Once};
use std::time::Duration;

use forgeguard_core::Guard;
use forgeguard_llm::chat::{Adaptations, ToolCache};
use forgeguard_llm::{ApiError, Backend};
use serde_json::Value;
use tokio::sync::watch;

pub use self::access::Access;
pub use self::dashboard::Dashboard;
pub use self::observed::Served;
use self::queue::{Queue, Slot};
pub use self::stream::DEFAULT_KEEP_ALIVE;
use self::usage::Usage;
pub use self::usage::Window;

/// The largest request body unless the operator says otherwise.
pub const DEFAULT_MAX_BODY_BYTES: usize = 64 << 20;

/// What the operator is told when the backend says so.
pub const TEMPLATE_IGNORES_TOOLS: &str = "the model's chat template leaves out the tools; \
    use --backend-capability prompt, or start the backend with --jinja and a template that has them";

type Observer = Box<dyn Fn(&Served<'_>) + Send + Sync>;

/// All that depends on the set of plugins. A request keeps the one that it began with.
pub struct Guarding {
    guard: Guard,
    adaptations: Adaptations,
    observers: Vec<Observer>,
    keeps_replies: bool,
    plugins: Value,
}

impl Guarding {
    /// Every chat request is changed by `adaptations`.
    pub fn new(guard: Guard, adaptations: Adaptations) -> Self {
        Self {
            guard,
            adaptations,
            observers: Vec::new(),
            keeps_replies: false,
            plugins: Value::Array(Vec::new()),
        }
    }

    /// Shows `observer` each guarded request, before the client has its answer.
    pub fn observe(mut self, observer: impl Fn(&Served<'_>) + Send + Sync + 'static) -> Self {
        self.observers.push(Box::new(observer));
        self
    }

    /// Has each report keep the model's replies.
    pub fn keep_replies(self) -> Self {
        Self { keeps_replies: true, ..self }
    }

    /// The plugins, as the dashboard lists them.
    pub fn listing(self, plugins: Value) -> Self {
        Self { plugins, ..self }
    }

    fn show(&self, served: &Served<'_>) {
        self.observers.iter().for_each(|observer| observer(served));
    }
}

/// A guard in front of one backend.
pub struct Proxy {
    guarding: watch::Receiver<Arc<Guarding>>,
    backend: Arc<Backend>,
    tools: ToolCache,
    max_body_bytes: usize,
    keep_alive: Duration,
    queue: Option<Queue>,
    access: Access,
    is_on_loopback: bool,
    usage: Usage,
    metrics: Option<Box<dyn Fn() -> String + Send + Sync>>,
    dashboard: Option<Arc<Dashboard>>,
    template_check: Once,
}

impl Proxy {
    /// A proxy with the default limits. Each request takes the latest `guarding`.
    pub fn new(guarding: watch::Receiver<Arc<Guarding>>, backend: Backend) -> Self {
        Self {
            guarding,
            backend: Arc::new(backend),
            tools: ToolCache::default(),
            max_body_bytes: DEFAULT_MAX_BODY_BYTES,
            keep_alive: DEFAULT_KEEP_ALIVE,
            queue: None,
            access: Access::default(),
            is_on_loopback: true,
            usage: Usage::default(),
            metrics: None,
            dashboard: None,
            template_check: Once::new(),
        }
    }

    /// A larger request gets a 413.
    pub fn max_body_bytes(self, max_body_bytes: usize) -> Self {
        Self { max_body_bytes, ..self }
    }

    /// How long a streamed answer may be silent.
    pub fn keep_alive(self, keep_alive: Duration) -> Self {
        Self { keep_alive, ..self }
    }

    /// With a length, one request at a time uses the backend, retries included, and that many wait.
    pub fn queue(self, length: Option<usize>) -> Self {
        Self { queue: length.map(Queue::new), ..self }
    }

    /// Says who may call.
    pub fn access(self, access: Access) -> Self {
        Self { access, ..self }
    }

    /// For `/forge/usage`.
    pub fn window(mut self, window: Option<Window>) -> Self {
        self.usage.window = window;
        self
    }

    /// Serves what `render` writes at `/metrics`.
    pub fn metrics(self, render: impl Fn() -> String + Send + Sync + 'static) -> Self {
        Self { metrics: Some(Box::new(render)), ..self }
    }

    /// Serves `/forge/ui`.
    pub fn dashboard(self, dashboard: Option<Arc<Dashboard>>) -> Self {
        Self { dashboard, ..self }
    }

    fn enter_queue(&self) -> Result<Slot, ApiError> {
        self.queue.as_ref().map_or(Ok(Slot::default()), Queue::enter)
    }
}
