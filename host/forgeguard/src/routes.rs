//! Turns the settings into routes. The flags give one backend and one route, and the config's tables give any number.

use forgeguard_llm::{BACKEND_KINDS, BackendConfig, RouteConfig, Routing, is_loopback};
use forgeguard_managed::{Launch, Server};
use forgeguard_tools::{Error, suggest};
use http::HeaderMap;

use crate::backend::BackendSettings;
use crate::config::{Config, variable};
use crate::options::tables::RouteTable;
use crate::options::values::Share;

const BACKEND_KEY: &str = "FORGE_BACKEND_API_KEY";
const ESCALATION_KEY: &str = "FORGE_ESCALATE_API_KEY";
/// For a stronger model that takes a key, and so may be paid for.
const PAID_SHARE: f64 = 0.33;
/// The keys at the top of a config that still mean something beside `[backends]`.
const SHARED_KEYS: [&str; 2] = ["model", "backend_timeout"];

/// The routes, and the servers to start for them.
pub(crate) struct Plan {
    pub(crate) routing: Routing,
    /// Each with the index of its backend.
    pub(crate) launches: Vec<(usize, Launch)>,
}

impl Plan {
    /// Starts no server but those that these models may go to.
    pub(crate) fn only_for(mut self, models: &[Option<&str>]) -> Result<Self, Error> {
        let mut needed = Vec::new();
        for &model in models {
            let route = self.routing.find(model).map_err(|error| Error::config(error.message()))?;
            needed.extend(self.routing.routes[route].backends());
        }
        self.launches.retain(|(backend, _)| needed.contains(backend));
        Ok(self)
    }
}

impl Config {
    /// `None` if no backend is set. Nothing is contacted.
    pub(crate) fn plan(&self) -> Result<Option<Plan>, Error> {
        let Some(mut plan) =
            (if self.has_routes() { Some(self.named_plan()?) } else { self.flag_plan()? })
        else {
            return Ok(None);
        };
        let mut tables = self.backend.named.values().chain([&self.backend.main]);
        if !self.backend.sampling.is_empty() && !tables.any(|table| table.recommended_sampling) {
            let message = "`sampling` does not apply without `recommended_sampling`";
            return Err(self.source.error_at(&["sampling"], message));
        }
        plan.routing.breaker = self.backend.circuit_breaker;
        Ok(Some(plan))
    }

    /// The same for a workflow, which asks one model, and perhaps another for summaries.
    pub(crate) fn plan_for_runs(&self) -> Result<Option<Plan>, Error> {
        let summary =
            self.runs.summary_model.as_deref().filter(|_| self.runs.summary_url.is_none());
        self.plan()?.map(|plan| plan.only_for(&[None, summary])).transpose()
    }

    pub(crate) fn has_routes(&self) -> bool {
        !self.backend.named.is_empty() || !self.backend.routes.is_empty()
    }

    /// The environment variables that may hold a backend's key.
    pub(crate) fn backend_key_variables(&self) -> impl Iterator<Item = &str> {
        let named = self.backend.named.values().filter_map(|table| table.api_key_env.as_deref());
        named.chain([BACKEND_KEY, ESCALATION_KEY])
    }

    /// The backend that sums up old steps, unless a route leads to it. One at another URL is sent no API key.
    pub(crate) fn summary_backend(&self, main: &BackendConfig) -> Option<BackendConfig> {
        let model = self.runs.summary_model.clone().or(main.model.clone());
        let same = BackendConfig { model, prompted: false, ..main.clone() };
        match self.runs.summary_url.clone() {
            Some(url) => {
                let (name, kind) = ("summary".into(), &BACKEND_KINDS[0]);
                Some(BackendConfig {
                    name,
                    url,
                    kind,
                    api_key: None,
                    headers: HeaderMap::new(),
                    is_api_base: false,
                    ..same
                })
            }
            None => (!self.has_routes()).then_some(same),
        }
    }

    fn flag_plan(&self) -> Result<Option<Plan>, Error> {
        let settings = BackendSettings { config: self, name: None, table: &self.backend.main };
        let Some((main, launch)) = settings.plan()? else { return Ok(None) };
        let stronger = match (self.backend.escalate_url.clone(), &self.backend.escalate_model) {
            (Some(url), _) => Some(BackendConfig {
                api_key: variable(ESCALATION_KEY),
                ..BackendConfig::at(url, main.timeout)
            }),
            (None, Some(_)) if launch.as_ref().is_some_and(starts_process) => {
                let message =
                    "this backend serves one model, so `escalate_model` needs `escalate_url`";
                return Err(settings.wrong("escalate_model", message));
            }
            (None, Some(_)) => Some(BackendConfig { server_of: Some(0), ..main.clone() }),
            (None, None) if self.backend.escalate_share.is_some() => {
                let message = "`escalate_share` needs `escalate_url` or `escalate_model`";
                return Err(settings.wrong("escalate_share", message));
            }
            (None, None) => None,
        };
        let mut routing = Routing::single(main);
        if let Some(stronger) = stronger {
            let (name, model) = ("escalation".into(), self.backend.escalate_model.clone());
            routing.routes[0].escalate_to = Some(1);
            routing.routes[0].escalate_share = share(self.backend.escalate_share, &stronger);
            routing.backends.push(BackendConfig {
                name,
                is_named: true,
                pins_model: model.is_some(),
                model,
                ..stronger
            });
        }
        Ok(Some(Plan { routing, launches: launch.map(|launch| (0, launch)).into_iter().collect() }))
    }

    fn named_plan(&self) -> Result<Plan, Error> {
        self.refuse_flags_beside_routes()?;
        let (mut backends, mut launches) = (Vec::new(), Vec::<(usize, Launch)>::new());
        for (name, table) in &self.backend.named {
            let settings = BackendSettings { config: self, name: Some(name), table };
            if name.is_empty()
                || !name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"._-".contains(&byte))
            {
                return Err(settings.wrong(
                    "",
                    "a backend's name takes only ASCII letters, digits, `.`, `_` and `-`",
                ));
            }
            let unreachable = || settings.wrong("backend", "this backend needs `backend_url`");
            let (backend, launch) = settings.plan()?.ok_or_else(unreachable)?;
            let clashes = |own: &Launch| {
                launches.iter().any(|(_, other)| {
                    other.port == own.port && (starts_process(own) || starts_process(other))
                })
            };
            if launch.as_ref().is_some_and(clashes) {
                return Err(settings.wrong(
                    "backend_port",
                    "another backend is started on this port; give each its own `backend_port`",
                ));
            }
            launches.extend(launch.map(|launch| (backends.len(), launch)));
            backends.push(backend);
        }
        let mut routes = Vec::new();
        for table in &self.backend.routes {
            routes.push(self.route(table, &routes, &backends)?);
        }
        let is_used = |index| routes.iter().any(|route| route.backends().any(|own| own == index));
        if let Some(BackendConfig { name, .. }) =
            (0..backends.len()).find(|&index| !is_used(index)).map(|index| &backends[index])
        {
            let error = self
                .source
                .error_at(&["backends", name], format_args!("no route uses the backend `{name}`"));
            return Err(error.help(format_args!(
                "add [[routes]] with `models = [\"*\"]` and `to = [\"{name}\"]`"
            )));
        }
        let default_model = self.backend.main.model.clone();
        let routing = Routing {
            backends,
            routes,
            names_models: true,
            default_model,
            breaker: Default::default(),
        };
        routing.find(None).map_err(|error| self.source.error_at(&["model"], error.message()))?;
        Ok(Plan { routing, launches })
    }

    fn refuse_flags_beside_routes(&self) -> Result<(), Error> {
        let group = &self.backend;
        let escalation = [
            ("escalate_url", group.escalate_url.is_some()),
            ("escalate_model", group.escalate_model.is_some()),
            ("escalate_share", group.escalate_share.is_some()),
        ];
        let escalation = escalation.into_iter().filter(|(_, is_set)| *is_set).map(|(key, _)| key);
        if let Some(key) =
            group.main.keys().chain(escalation).find(|key| !SHARED_KEYS.contains(key))
        {
            let error = self
                .source
                .error_at(&[key], format_args!("`{key}` does not apply beside [[routes]]"));
            return Err(error
                .help("describe each server in a table [backends.NAME], and name it in a route"));
        }
        if group.api_key.is_some()
            && !group.named.values().any(|table| table.api_key_env.as_deref() == Some(BACKEND_KEY))
        {
            tracing::warn!(
                "{BACKEND_KEY} is sent to no backend; each of [backends] names its own `api_key_env`"
            );
        }
        Ok(())
    }

    fn route(
        &self,
        table: &RouteTable,
        earlier: &[RouteConfig],
        backends: &[BackendConfig],
    ) -> Result<RouteConfig, Error> {
        let place = earlier.len().to_string();
        let wrong = |key: &str, message: &dyn std::fmt::Display| {
            self.source.error_at(&["routes", &place, key], message)
        };
        let models: Vec<_> = table.models.iter().map(|model| model.trim().to_owned()).collect();
        if models.iter().all(|model| model.is_empty()) {
            return Err(wrong("models", &"no model can reach this route, since it names none"));
        }
        // A pattern that matches another, star and all, matches whatever that one does.
        if models.iter().all(|model| earlier.iter().any(|route| route.takes(model))) {
            let error =
                wrong("models", &"no model can reach this route, since earlier ones take them all");
            return Err(error.help("the first route that matches is used, so put `*` last"));
        }
        let mut named = Vec::new();
        let mut index = |key: &str, name: &String| {
            let error = |message| self.source.error_at(&["routes", &place, key, name], message);
            let Some(index) = backends.iter().position(|backend| *backend.name == **name) else {
                let known = backends.iter().map(|backend| &*backend.name);
                return Err(suggest(
                    error(format!("there is no backend `{}`", name.escape_debug())),
                    name,
                    known,
                ));
            };
            // The stronger model may also be the spare.
            if named.contains(&index) && (key == "to" || named.len() == 1) {
                return Err(error(format!("this route names `{name}` twice")));
            }
            named.push(index);
            Ok(index)
        };
        let to = table
            .to
            .iter()
            .map(|replicas| replicas.names().iter().map(|name| index("to", name)).collect());
        let to: Vec<Vec<_>> = to.collect::<Result<_, Error>>()?;
        if to.is_empty() || to.iter().any(Vec::is_empty) {
            return Err(wrong("to", &"`to` has an empty list"));
        }
        let escalate_to =
            table.escalate_to.as_ref().map(|name| index("escalate_to", name)).transpose()?;
        if escalate_to.is_none() && table.escalate_share.is_some() {
            return Err(wrong("escalate_share", &"`escalate_share` needs `escalate_to`"));
        }
        let escalate_share =
            escalate_to.map_or(1.0, |index| share(table.escalate_share, &backends[index]));
        Ok(RouteConfig { models, to, escalate_to, escalate_share })
    }
}

/// One Ollama serves many models, and is running already.
fn starts_process(launch: &Launch) -> bool {
    !matches!(launch.server, Server::Ollama)
}

fn share(set: Option<Share>, stronger: &BackendConfig) -> f64 {
    let takes_clients_key = stronger.server_of.is_some() && !is_loopback(&stronger.url);
    set.map_or(
        if stronger.api_key.is_some() || takes_clients_key { PAID_SHARE } else { 1.0 },
        |share| share.0,
    )
}
