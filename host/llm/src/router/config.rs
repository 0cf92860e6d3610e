//! The backends and routes that the operator has named.

use std::time::Duration;

use url::Url;
use wildmatch::WildMatch;

use super::BreakerSettings;
use crate::{ApiError, BackendConfig};

/// Which backends there are, and which models go to them.
#[derive(Clone)]
pub struct Routing {
    /// The routes refer to these by their index.
    pub backends: Vec<BackendConfig>,
    /// The first that matches a model takes it. There is at least one.
    pub routes: Vec<RouteConfig>,
    /// Whether the routes give the names of the models. Otherwise the one route takes any, and its backend lists them.
    pub names_models: bool,
    /// For the requests that name no model.
    pub default_model: Option<String>,
    /// For each backend.
    pub breaker: BreakerSettings,
}

/// Where the requests for some models go.
#[derive(Clone)]
pub struct RouteConfig {
    /// Names, in which `*` stands for any text.
    pub models: Vec<String>,
    /// Groups of replicas, in the order in which they are tried. There is at least one, and none is empty.
    pub to: Vec<Vec<usize>>,
    /// The stronger model's backend.
    pub escalate_to: Option<usize>,
    /// The share of the route's turns that may go there.
    pub escalate_share: f64,
}

impl Routing {
    /// Sends everything to one backend.
    pub fn single(backend: BackendConfig) -> Self {
        let route = RouteConfig {
            models: vec!["*".into()],
            to: vec![vec![0]],
            escalate_to: None,
            escalate_share: 1.0,
        };
        Self {
            backends: vec![backend],
            routes: vec![route],
            names_models: false,
            default_model: None,
            breaker: BreakerSettings::default(),
        }
    }

    /// The same for an OpenAI-compatible server that needs no key.
    pub fn at(url: Url, timeout: Duration) -> Self {
        Self::single(BackendConfig::at(url, timeout))
    }

    /// The index of the route for `model`. A request that names none goes to the route for any, or else to the first.
    pub fn find(&self, model: Option<&str>) -> Result<usize, ApiError> {
        let model = model.or(self.default_model.as_deref());
        match (self.routes.iter().position(|route| route.takes(model.unwrap_or_default())), model) {
            (Some(index), _) => Ok(index),
            (None, None) => Ok(0),
            (None, Some(model)) => {
                let known = self.routes.iter().flat_map(|route| &route.models);
                Err(ApiError::unknown_model(model, known))
            }
        }
    }
}

impl RouteConfig {
    /// Whether one of its names matches `model`, in any letter case. To Ollama's clients, `:latest` is no part of a name.
    pub fn takes(&self, model: &str) -> bool {
        self.models.iter().any(|pattern| {
            pattern == "*" || {
                let pattern = WildMatch::new_case_insensitive(pattern);
                pattern.matches(model) || pattern.matches(model.trim_end_matches(":latest"))
            }
        })
    }

    /// All that it may ask.
    pub fn backends(&self) -> impl Iterator<Item = usize> {
        self.to.iter().flatten().chain(&self.escalate_to).copied()
    }
}
