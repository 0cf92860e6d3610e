//! All routes of a process, and the models that they offer.

use std::sync::Arc;

use futures_util::future::join_all;
use serde_json::{Value, json};

use super::Routing;
use super::route::{Route, Stronger};
use super::upstream::Upstream;
use crate::{ApiError, Backend, BackendError, ClientRequest, Credentials, Exchange, SetupError};

/// The backends, ready to be asked.
pub struct Routes {
    routing: Routing,
    routes: Vec<Arc<Route>>,
}

/// A route, as a request or a run has chosen it.
#[derive(Clone)]
pub struct Destination {
    pub(super) route: Arc<Route>,
    /// For a request that names none.
    pub(super) model: Option<String>,
    escalates: bool,
}

impl Routes {
    /// Makes no request, so the backends may start later.
    pub fn new(routing: Routing) -> Result<Self, SetupError> {
        let mut upstreams = Vec::<Arc<Upstream>>::new();
        for backend in &routing.backends {
            let mut upstream = Upstream::new(backend.clone(), routing.breaker)?;
            if let Some(index) = backend.server_of {
                upstream.turns.clone_from(&upstreams[index].turns);
            }
            upstreams.push(upstream.into());
        }
        let routes = routing.routes.iter().map(|route| Route::new(route, &upstreams).into());
        Ok(Self { routes: routes.collect(), routing })
    }

    /// What it was made from.
    pub fn routing(&self) -> &Routing {
        &self.routing
    }

    /// Where a request for `model` goes.
    pub fn find(&self, model: Option<&str>) -> Result<Destination, ApiError> {
        let route = Arc::clone(&self.routes[self.routing.find(model)?]);
        let default = self.routing.default_model.as_deref();
        Ok(Destination { route, model: model.or(default).map(str::to_owned), escalates: true })
    }

    /// A card for each model that can be asked for, as OpenAI lists them.
    pub async fn models(&self, credentials: &Credentials) -> Result<Vec<Value>, BackendError> {
        if !self.routing.names_models {
            return self.find(None)?.backend().model_cards(credentials).await;
        }
        let names = (0..self.routes.len()).map(|index| self.names_of(index, credentials));
        Ok(join_all(names).await.iter().flatten().map(|name| model_card(name)).collect())
    }

    /// A route's own names. A pattern is none, so its backend's models stand in for it, as far as they match.
    pub async fn names_of(&self, route: usize, credentials: &Credentials) -> Vec<String> {
        let own = self.routing.routes[route].models.iter().cloned();
        let (patterns, mut names): (Vec<_>, Vec<_>) = own.partition(|name| name.contains('*'));
        let backend = self.routes[route].serving();
        if !patterns.is_empty() {
            let served = match &backend.config.model {
                Some(model) => vec![model.clone()],
                // A client's key was not meant for all routes, so it goes only to the one for any model.
                None if patterns.contains(&"*".into()) => backend.listed(credentials).await,
                None => backend.listed(&Credentials::default()).await,
            };
            let unnamed: Vec<_> = served.into_iter().filter(|name| !names.contains(name)).collect();
            names.extend(unnamed);
        }
        names.retain(|name| self.routing.find(Some(name)).is_ok_and(|found| found == route));
        names
    }
}

/// How OpenAI describes a model.
pub fn model_card(name: &str) -> Value {
    json!({"id": name, "object": "model", "created": 0, "owned_by": "forgeguard"})
}

impl Route {
    /// One of the first replicas that is up, if any is.
    fn serving(&self) -> &Arc<Backend> {
        let replicas = self.first_group();
        &replicas.iter().find(|replica| replica.is_up()).unwrap_or(&replicas[0]).backend
    }
}

impl Destination {
    /// The backend to ask about the model.
    pub fn backend(&self) -> &Arc<Backend> {
        self.route.serving()
    }

    /// The one that the route names first.
    pub fn first_backend(&self) -> &Arc<Backend> {
        &self.route.first_group()[0].backend
    }

    /// The one that takes its hard turns.
    pub fn stronger_backend(&self) -> Option<&Arc<Backend>> {
        self.stronger().map(|stronger| &stronger.upstream.backend)
    }

    /// All that its turns may go to.
    pub fn backends(&self) -> impl Iterator<Item = &Arc<Backend>> {
        self.route.upstreams().map(|upstream| &upstream.backend).chain(self.stronger_backend())
    }

    /// The name that [`backend`](Self::backend) is sent for a request with this model.
    pub async fn served_model(&self, credentials: &Credentials) -> Result<String, BackendError> {
        let renamed = self.backend().model_override(self.model.as_deref(), credentials).await?;
        Ok(renamed.or(self.model.clone()).unwrap_or_default())
    }

    /// Binds a request that asks for no reply, and so takes no place in a queue.
    pub async fn bind(
        &self,
        client: ClientRequest,
        credentials: Credentials,
    ) -> Result<Exchange, BackendError> {
        Exchange::new(Arc::clone(self.backend()), client.into(), self.model.as_deref(), credentials)
            .await
    }

    /// The same destination, with no stronger model.
    pub fn without_escalation(&self) -> Self {
        Self { escalates: false, ..self.clone() }
    }

    pub(super) fn stronger(&self) -> Option<&Stronger> {
        self.route.stronger.as_ref().filter(|_| self.escalates)
    }
}
