//! The guarded HTTP proxy.
//!
//! [`Proxy::serve`] accepts connections and routes each request. A request that offers tools
//! goes through the guard loop; others are relayed or translated. No verdict depends on an earlier request.

mod access;
mod activity;
mod chat;
mod check;
mod dashboard;
mod limits;
mod observed;
mod queue;
mod relay;
mod response;
mod routes;
mod server;
mod stream;
mod upload;
mod usage;

use std::sync::Arc;
use std::time::Duration;

use forgeguard_core::{Guard, ToolSpec};
use forgeguard_llm::Backend;
use forgeguard_llm::chat::{ReasoningReplay, ToolCache};
use serde_json::Value;
use tokio::sync::watch;

pub use self::access::Access;
pub use self::dashboard::Dashboard;
pub use self::limits::Limits;
pub use self::observed::Served;
use self::queue::Queue;
pub use self::stream::DEFAULT_KEEP_ALIVE;
use self::usage::Usage;
pub use self::usage::Window;

type Observer = Box<dyn Fn(&Served<'_>) + Send + Sync>;

/// How the operator wants every request changed.
#[derive(Clone, Default)]
pub struct Adaptations {
    /// Tools are described in the prompt, and not sent as `tools`.
    pub prompted: bool,
    /// Offered after the client's tools, where the client leaves the choice to the model.
    pub answer_tool: Option<ToolSpec>,
    /// `None` passes reasoning through.
    pub reasoning_replay: Option<ReasoningReplay>,
}

/// The guard and its observers, which are all that depends on the set of plugins. A request keeps the one that it began with.
pub struct Pipeline {
    guard: Guard,
    adaptations: Adaptations,
    observers: Vec<Observer>,
    keeps_replies: bool,
    plugins: Value,
}

impl Pipeline {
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
    pipeline: watch::Receiver<Arc<Pipeline>>,
    backend: Arc<Backend>,
    tools: ToolCache,
    limits: Limits,
    keep_alive: Duration,
    queue: Queue,
    access: Access,
    is_on_loopback: bool,
    usage: Usage,
    metrics: Option<Box<dyn Fn() -> String + Send + Sync>>,
    dashboard: Option<Arc<Dashboard>>,
}

impl Proxy {
    /// Each request takes the latest `pipeline`.
    pub fn new(pipeline: watch::Receiver<Arc<Pipeline>>, backend: Backend, limits: Limits) -> Self {
        Self {
            pipeline,
            backend: Arc::new(backend),
            tools: ToolCache::default(),
            limits,
            keep_alive: DEFAULT_KEEP_ALIVE,
            queue: Queue::new(limits.requests, limits.queue),
            access: Access::default(),
            is_on_loopback: true,
            usage: Usage::default(),
            metrics: None,
            dashboard: None,
        }
    }

    /// How long a streamed answer may be silent.
    pub fn keep_alive(self, keep_alive: Duration) -> Self {
        Self { keep_alive, ..self }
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
}
