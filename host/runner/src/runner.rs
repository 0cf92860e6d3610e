//! What all runs share.

use std::path::PathBuf;
use std::sync::Arc;

use forgeguard_core::{Call, Facts, Guard, Output, ToolSet, Turn};
use forgeguard_llm::Backend;
use serde_json::Value;

use crate::backoff::Breaker;
use crate::ledger::Ledger;
use crate::slot::Slot;
use crate::{BreakerSettings, Error, Guardrails, Ids, Run, Toolbox, Workflow};

/// The models that runs ask.
pub struct Backends {
    /// Does the work.
    pub main: Arc<Backend>,
    /// Sums up old steps.
    pub summary: Arc<Backend>,
    /// Whether the tools go in the prompt.
    pub prompted: bool,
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
    pub(crate) guard: Guard,
    pub(crate) toolbox: Toolbox,
    pub(crate) backends: Option<Backends>,
    pub(crate) sessions: Option<PathBuf>,
    /// Whether some validator keeps a workflow's rules.
    pub(crate) has_policy: bool,
    pub(crate) breaker: Breaker,
    pub(crate) slot: Slot,
    all_tools: Arc<ToolSet>,
}

impl Runner {
    /// Without `backends` it only calls tools and checks replies. `sessions` is the database's path.
    pub fn new(
        guard: Guard,
        has_policy: bool,
        toolbox: Toolbox,
        backends: Option<Backends>,
        breaker: BreakerSettings,
        sessions: Option<PathBuf>,
    ) -> Self {
        let all_tools = Arc::new(ToolSet::new(toolbox.tools.iter().map(|(spec, _)| spec.clone())));
        Self {
            guard,
            toolbox,
            backends,
            sessions,
            has_policy,
            breaker: Breaker::new(breaker),
            slot: Slot::default(),
            all_tools,
        }
    }

    /// A run that starts when it is awaited.
    pub fn run<'a>(&'a self, workflow: &'a Workflow, task: Option<String>) -> Run<'a> {
        Run::new(self, workflow, task)
    }

    /// Guardrails for one task of a caller's own loop.
    pub fn guardrails(&self, tools: &Value) -> Result<Guardrails<'_>, Error> {
        Guardrails::new(self, tools)
    }

    /// Validates, approves and executes one call to a plugin's tool.
    pub async fn call_tool(&self, name: &str, arguments: &str) -> Output {
        let facts = Facts { attempt: 1, after_user: true, ..Facts::default() };
        let turn = Arc::new(Turn {
            tools: Arc::clone(&self.all_tools),
            history: Arc::new(Ledger::default()),
            facts,
        });
        let (written, ids) = (
            Call { name: name.into(), arguments: arguments.into(), ..Call::default() },
            Ids::fresh(None),
        );
        let call = match self.vet(&written, &turn, &ids).await {
            Ok(call) => call,
            Err(refusal) => return refusal,
        };
        let Some((_, callee)) = self.toolbox.tools.iter().find(|(spec, _)| spec.name == call.name)
        else {
            return Output::error("invalid", format!("There is no tool named `{}`.", call.name));
        };
        match self.toolbox.refusal(&call, callee, &ids).await {
            Some(refusal) => refusal,
            None => self.toolbox.execute(&call, callee, &turn, &ids).await,
        }
    }

    /// Has the validators judge a call that did not just come from a model.
    pub(crate) async fn vet(
        &self,
        written: &Call,
        turn: &Arc<Turn>,
        ids: &Ids,
    ) -> Result<Call, Output> {
        let (mut calls, mut report) = (vec![written.clone()], Default::default());
        let (class, cause) = match self.guard.vet(&mut calls, turn, &mut report).await {
            Ok(problems) if !problems.is_empty() => (
                "invalid",
                problems.iter().map(|problem| &*problem.message).collect::<Vec<_>>().join("\n"),
            ),
            Ok(_) if calls.len() == 1 => return Ok(calls.remove(0)),
            Ok(_) => ("invalid", "The arguments are those of several calls.".to_owned()),
            Err(fault) => {
                ("fault", format!("The call was not run: validator `{}` failed.", fault.plugin))
            }
        };
        let mut entry = self.toolbox.open(written, None, ids);
        entry.report = report;
        Err(entry.close(Output::error(class, cause)))
    }
}
