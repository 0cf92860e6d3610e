//! What all runs share.

use std::path::PathBuf;
use std::sync::Arc;

use forgeguard_llm::{Breaker, BreakerSettings, Destination};
use forgeguard_tools::{Environment, Error, ToolSession, Toolbox};

use crate::slot::Slot;

/// The models that runs ask.
pub struct Backends {
    /// Does the work.
    pub main: Destination,
    /// Sums up old steps.
    pub summary: Destination,
    /// For the workflows that set none.
    pub budget_tokens: Option<usize>,
}

/// The error for work that needs a model and has none.
pub fn no_backend() -> Error {
    Error::config("no backend is set")
        .help("name your model server, as in `--backend-url http://127.0.0.1:8080`")
        .help("or have it started, as in `--backend llamaserver --gguf MODEL.gguf`")
}

/// Executes tools and workflows.
pub struct Runner {
    /// Its tools.
    pub toolbox: Arc<Toolbox>,
    pub(crate) session: Arc<dyn ToolSession>,
    pub(crate) backends: Option<Backends>,
    pub(crate) sessions: Option<PathBuf>,
    /// Whether some validator keeps a workflow's rules.
    pub(crate) has_policy: bool,
    /// Opens when the whole route keeps failing.
    pub(crate) breaker: Breaker,
    pub(crate) slot: Slot,
}

impl Runner {
    /// Without `backends` it only calls tools and checks replies. `sessions` is the database's path.
    pub fn new(
        has_policy: bool,
        toolbox: Arc<Toolbox>,
        session: Arc<dyn ToolSession>,
        backends: Option<Backends>,
        breaker: BreakerSettings,
        sessions: Option<PathBuf>,
    ) -> Self {
        Self {
            toolbox,
            session,
            backends,
            sessions,
            has_policy,
            breaker: Breaker::new(breaker),
            slot: Slot::default(),
        }
    }

    /// Whether there is a safe place for sessions.
    pub fn has_sessions(&self) -> bool {
        self.sessions.is_some()
    }

    /// The tools for one conversation of a caller's own loop.
    pub fn environment(&self) -> Environment {
        self.toolbox.environment(Arc::clone(&self.session))
    }
}
