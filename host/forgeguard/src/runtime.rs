//! The library's entry point.

use std::path::PathBuf;
use std::sync::Arc;

use forgeguard_llm::{Routes, Routing};
use forgeguard_runner::{Backends, Runner};
use forgeguard_tools::Unattended;
use serde_json::Value;

use crate::config::Config;
use crate::options::Options;
use crate::plugins::{self, Loaded, Tools};
use crate::{Environment, Error, Guardrails, Run, ToolOutput, ToolSession, Workflow};

/// The loaded plugins, with their grants and a backend. Share one between all of your runs.
pub struct Runtime(pub(crate) Runner);

impl Runtime {
    /// Starts from nothing granted and no backend.
    pub fn builder() -> Builder {
        Builder { options: Options::default(), session: Arc::new(Unattended), error: None }
    }

    /// A run of `task`, which starts when it is awaited.
    pub fn run<'a>(&'a self, workflow: &'a Workflow, task: impl Into<String>) -> Run<'a> {
        Run::new(&self.0, workflow, Some(task.into()))
    }

    /// The rest of the task that `session` was left with. If it has ended, this gives its result.
    pub fn resume<'a>(&'a self, workflow: &'a Workflow, session: impl Into<String>) -> Run<'a> {
        Run::new(&self.0, workflow, None).session(session)
    }

    /// The tools for one conversation of your own loop.
    pub fn environment(&self) -> Environment {
        self.0.environment()
    }

    /// One call in an environment of its own, so a process that it starts ends with it.
    pub async fn call_tool(&self, name: &str, arguments: &Value) -> ToolOutput {
        self.environment().call_tool(name, arguments).await
    }

    /// The guardrails for one task of your own loop. `tools` is the list that you send to the model.
    pub fn guardrails(&self, tools: &Value) -> Result<Guardrails<'_>, Error> {
        Guardrails::new(&self.0, tools)
    }

    pub(crate) async fn assemble(
        config: &Config,
        loaded: &Loaded,
        routing: Option<Routing>,
        session: Arc<dyn ToolSession>,
    ) -> Result<Self, Error> {
        let backends = routing.map(|routing| backends(config, routing));
        let toolbox = config.toolbox(loaded).await?;
        let has_policy = loaded.registry.named("policy").any(|entry| entry.enabled);
        let sessions =
            config.runs.sessions.clone().filter(|path| !loaded.loader.grants.lets_change(path));
        Ok(Self(Runner::new(
            has_policy,
            toolbox,
            session,
            backends.transpose()?,
            config.backend.circuit_breaker,
            sessions,
        )))
    }
}

fn backends(config: &Config, mut routing: Routing) -> Result<Backends, Error> {
    // Runs take turns by their priority, and none is refused for a full queue.
    routing.backends.iter_mut().for_each(|backend| backend.max_queue = None);
    let routes = Routes::new(routing).map_err(Error::config)?;
    let find =
        |routes: &Routes, model| routes.find(model).map_err(|error| Error::config(error.message()));
    let main = find(&routes, None)?;
    let summary = match config.summary_backend(&main.first_backend().config) {
        Some(own) => find(&Routes::new(Routing::single(own)).map_err(Error::config)?, None)?,
        None => find(&routes, config.runs.summary_model.as_deref())?.without_escalation(),
    };
    let window =
        main.without_escalation().backends().filter_map(|backend| backend.config.window).min();
    // The rest is for the reply.
    Ok(Backends {
        budget_tokens: window.map(|tokens| (tokens - tokens / 8) as usize),
        main,
        summary,
    })
}

/// Each method is the flag of the same name. All other settings come from the config file.
#[must_use]
pub struct Builder {
    options: Options,
    session: Arc<dyn ToolSession>,
    error: Option<Error>,
}

impl Builder {
    /// Reads this file. The other methods override it, and add to its grants.
    pub fn config(mut self, path: impl Into<PathBuf>) -> Self {
        self.options.config = Some(path.into());
        self
    }

    /// The model server's root, with or without a final `/v1`.
    pub fn backend_url(mut self, url: &str) -> Self {
        self.options.backend_url = self.parse(url);
        self
    }

    /// Sent to the model server, and kept out of results and logs.
    pub fn backend_api_key(mut self, key: impl Into<String>) -> Self {
        self.options.backend_api_key = Some(key.into());
        self
    }

    /// The model to ask for. If the config has routes, it chooses one of them.
    pub fn model(mut self, name: impl Into<String>) -> Self {
        self.options.model = Some(name.into());
        self
    }

    /// Lets tools read this folder, and makes their relative paths start there.
    pub fn workspace(mut self, folder: impl Into<PathBuf>) -> Self {
        self.options.workspace = Some(folder.into());
        self
    }

    /// Lets tools read this folder.
    pub fn allow_read(mut self, folder: impl Into<PathBuf>) -> Self {
        self.options.allow_read.push(folder.into());
        self
    }

    /// Lets tools read and write this folder.
    pub fn allow_write(mut self, folder: impl Into<PathBuf>) -> Self {
        self.options.allow_write.push(folder.into());
        self
    }

    /// Takes the paths that match this glob out of every grant.
    pub fn deny(mut self, glob: impl Into<String>) -> Self {
        self.options.deny.push(glob.into());
        self
    }

    /// Lets tools reach this origin, such as `https://example.com`.
    pub fn allow_net(mut self, origin: &str) -> Self {
        let origin = self.parse(origin);
        self.options.allow_net.extend(origin);
        self
    }

    /// Lets tools run shell commands, confined to the granted folders.
    pub fn allow_run(mut self) -> Self {
        self.options.allow_run = true;
        self
    }

    /// The folder of drop-in plugins, in place of `./plugins`.
    pub fn plugins(mut self, folder: impl Into<PathBuf>) -> Self {
        self.options.plugins_dir = Some(folder.into());
        self
    }

    /// Loads no drop-in plugins.
    pub fn no_plugins(mut self) -> Self {
        self.options.no_plugins = true;
        self
    }

    /// Who the tools of all runs and environments work for. Without one, whatever needs a yes is denied.
    pub fn tool_session(self, session: impl ToolSession + 'static) -> Self {
        Self { session: Arc::new(session), ..self }
    }

    /// Loads the plugins, which takes some seconds the first time and is then cached.
    pub async fn build(self) -> Result<Runtime, Error> {
        let config = self.error.map_or_else(|| Config::load(self.options), Err)?;
        let loaded = plugins::load(&config, Tools::All).await?;
        loaded.announce();
        let plan = config.plan_for_runs()?;
        if plan.as_ref().is_some_and(|plan| !plan.launches.is_empty()) {
            return Err(Error::config("only the command starts a backend; set `backend_url`"));
        }
        Runtime::assemble(&config, &loaded, plan.map(|plan| plan.routing), self.session).await
    }

    fn parse<T: std::str::FromStr<Err = &'static str>>(&mut self, text: &str) -> Option<T> {
        text.parse()
            .map_err(|cause| self.error = Some(Error::config(format_args!("{text:?}: {cause}"))))
            .ok()
    }
}

impl std::fmt::Debug for Runtime {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Runtime").finish_non_exhaustive()
    }
}

impl std::fmt::Debug for Builder {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Builder").finish_non_exhaustive()
    }
}
