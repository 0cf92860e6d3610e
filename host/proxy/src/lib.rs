//! The guarded HTTP proxy.
//!
//! [`Proxy::serve`] accepts connections and routes each request. A request that offers tools
//! goes through the guard loop; others are relayed or translated. No verdict depends on an earlier request.

mod access;
mod activity;
mod admission;
mod chat;
mod check;
mod dashboard;
mod job;
mod limits;
mod models;
mod observed;
mod recording;
mod relay;
mod response;
mod routes;
mod server;
mod shadow;
mod stream;
mod upload;
mod usage;

use std::sync::Arc;
use std::time::Duration;

use forgeguard_core::{Chain, Guard, OnExhausted, Report, Request, Rules, ToolSpec};
use forgeguard_llm::chat::ToolCache;
use forgeguard_llm::protocol::responses::ResponseStore;
use forgeguard_llm::{Budget, Routes};
use serde_json::Value;
use tokio::sync::watch;
use tokio_rustls::TlsAcceptor;

pub use self::access::Access;
use self::admission::Admission;
pub use self::dashboard::{Dashboard, Ticket};
pub use self::limits::Limits;
pub use self::observed::Served;
pub use self::stream::DEFAULT_KEEP_ALIVE;
use self::usage::Usage;

type Observer = Box<dyn Fn(&Served<'_>) + Send + Sync>;

/// The guard and its observers, which are all that depends on the set of plugins. A request keeps the one that it began with.
pub struct Pipeline {
    guard: Guard,
    /// Under `--observe`, the operator's guard. The other then has no plugins.
    shadow: Option<Guard>,
    answer_tool: Option<ToolSpec>,
    observers: Vec<Observer>,
    keeps_replies: bool,
    plugins: Value,
}

impl Pipeline {
    /// It has no observers yet.
    pub fn new(guard: Guard) -> Self {
        Self {
            guard,
            shadow: None,
            answer_tool: None,
            observers: Vec::new(),
            keeps_replies: false,
            plugins: Value::Array(Vec::new()),
        }
    }

    /// Changes nothing in the traffic, and only reports what `guard` would have done.
    pub fn shadowing(guard: Guard) -> Self {
        let rules = Rules {
            max_retries: 0,
            rescue: false,
            on_exhausted: OnExhausted::Pass,
            ..Rules::default()
        };
        Self { shadow: Some(guard), ..Self::new(Guard::new(Chain::new([]), rules)) }
    }

    /// Offers `tool` after the client's tools, where the client leaves the choice to the model.
    pub fn answering_with(self, tool: ToolSpec) -> Self {
        Self { answer_tool: Some(tool), ..self }
    }

    /// Shows `observer` each guarded request, before the client has its answer.
    pub fn observe(mut self, observer: impl Fn(&Served<'_>) + Send + Sync + 'static) -> Self {
        self.observers.push(Box::new(observer));
        self
    }

    /// Has each report keep the model's replies, and shows observers the prose that was streamed.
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

/// A guard in front of some backends.
pub struct Proxy {
    pipeline: watch::Receiver<Arc<Pipeline>>,
    routes: Arc<Routes>,
    responses: Arc<ResponseStore>,
    tools: ToolCache,
    limits: Limits,
    budget: Budget,
    /// The part of it that the connections' buffers may take.
    buffers: Budget,
    keep_alive: Duration,
    admission: Admission,
    tls: Option<TlsAcceptor>,
    access: Access,
    is_on_loopback: bool,
    usage: Usage,
    metrics: Option<Box<dyn Fn() -> String + Send + Sync>>,
    dashboard: Option<Dashboard>,
}

impl Proxy {
    /// Each request takes the latest `pipeline`.
    pub fn new(
        pipeline: watch::Receiver<Arc<Pipeline>>,
        routes: Arc<Routes>,
        limits: Limits,
    ) -> Self {
        Self {
            pipeline,
            routes,
            responses: Arc::default(),
            tools: ToolCache::default(),
            limits,
            budget: Budget::default(),
            buffers: Budget::default(),
            keep_alive: DEFAULT_KEEP_ALIVE,
            admission: Admission::new(limits.requests),
            tls: None,
            access: Access::default(),
            is_on_loopback: true,
            usage: Usage::default(),
            metrics: None,
            dashboard: None,
        }
    }

    /// Counts requests and answers against `budget`, which the backends are to share.
    pub fn budget(self, budget: Budget) -> Self {
        Self { buffers: Budget::new(budget.limit() / 4), budget, ..self }
    }

    /// How long a streamed answer may be silent.
    pub fn keep_alive(self, keep_alive: Duration) -> Self {
        Self { keep_alive, ..self }
    }

    /// Says who may call.
    pub fn access(self, access: Access) -> Self {
        Self { access, ..self }
    }

    /// Serves HTTPS in place of HTTP.
    pub fn tls(self, tls: Option<TlsAcceptor>) -> Self {
        Self { tls, ..self }
    }

    /// Serves what `render` writes at `/metrics`.
    pub fn metrics(self, render: impl Fn() -> String + Send + Sync + 'static) -> Self {
        Self { metrics: Some(Box::new(render)), ..self }
    }

    /// Serves `/forge/ui`.
    pub fn dashboard(self, dashboard: Option<Dashboard>) -> Self {
        Self { dashboard, ..self }
    }

    /// For work of the plugins outside the guard loop, which has its own record.
    fn count_faults(&self, request: &Request, report: &Report) {
        self.dashboard.iter().for_each(|dashboard| dashboard.count_faults(request, report));
    }
}
