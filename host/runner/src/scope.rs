//! The one way in which a call is executed: validators, approval, tool, filters, audit.

mod services;

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use forgeguard_core::{Call, Fault, Output, Plugin, ToolSpec, Turn, meter};
use forgeguard_nats::Line;
use forgeguard_sandbox::{Environment, Execution, Holdings, ToolSource};

use self::services::Serving;
use crate::toolbox::{Callee, Entry, Shelf, Stocked, Trail, means};
use crate::{Approval, Consent, Ids, Proposal, ToolCall, ToolSession, Toolbox};

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(30);
/// The most that a tool may ask for itself.
const MAX_OWN_TIMEOUT: Duration = Duration::from_secs(900);

/// What an environment keeps from one call to the next.
#[derive(Default)]
pub(crate) struct Held {
    pub(crate) holdings: Arc<Holdings>,
    /// To the worker that has its processes.
    pub(crate) line: tokio::sync::Mutex<Option<Line>>,
    installed: Mutex<Vec<Stocked>>,
}

impl Held {
    /// The tools that were installed here, and that its run has not taken up yet.
    pub(crate) fn installed(&self) -> MutexGuard<'_, Vec<Stocked>> {
        self.installed.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// All that a call is made in.
#[derive(Clone)]
pub(crate) struct Scope {
    pub(crate) toolbox: Arc<Toolbox>,
    /// What may be called.
    pub(crate) shelf: Arc<Shelf>,
    pub(crate) held: Arc<Held>,
    pub(crate) session: Arc<dyn ToolSession>,
    pub(crate) turn: Arc<Turn>,
    pub(crate) ids: Ids,
    /// On a worker, the caller's.
    pub(crate) timeout: Option<Duration>,
    /// Of the call at hand.
    pub(crate) trail: Arc<Trail>,
}

impl Scope {
    /// The same scope, for one call whose way the audit log is to tell.
    pub(crate) fn for_call(&self) -> Self {
        Self { trail: Arc::default(), ..self.clone() }
    }

    /// The whole way, for a call that did not just come from a model. Returns it as it was repaired.
    pub(crate) async fn call(&self, name: &str, arguments: &str) -> (Call, Output) {
        let written = Call { name: name.into(), arguments: arguments.into(), ..Call::default() };
        let is_withheld = |tool: &&Stocked| {
            !tool.is_offered() && !name.ends_with('*') && means(name, &tool.spec.name)
        };
        if let Some(Stocked { spec, lack: Some(lack), .. }) =
            self.shelf.tools.iter().find(is_withheld)
        {
            let output =
                self.deny(&written, None, format!("`{}` is not available: it {lack}.", spec.name));
            return (written, output);
        }
        let scope = self.for_call();
        let call = match scope.vet(&written).await {
            Ok(call) => call,
            Err(refusal) => return (written, refusal),
        };
        let output = match scope.approved(&call).await {
            Ok(tool) => scope.execute(&call, tool).await,
            Err(refusal) => refusal,
        };
        (call, output)
    }

    pub(crate) async fn vet(&self, written: &Call) -> Result<Call, Output> {
        let (mut calls, mut report) = (vec![written.clone()], Default::default());
        let problems = self.toolbox.guard.vet(&mut calls, &self.turn, &mut report).await;
        self.trail.add_events(report);
        let (class, cause) = match problems {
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
        Err(self.entry(written, None).close(Output::error(class, cause)))
    }

    /// The result of a call that is not run.
    pub(crate) fn skip(&self, call: &Call, cause: &str) -> Output {
        let message = format!("Not run, because {cause}. Send it again if you still need it.");
        self.entry(call, None).close(Output::error("skipped", message).without_effect())
    }

    /// Puts a call or a command to whoever the tools work for.
    pub(crate) async fn approve(&self, proposal: &Proposal) -> Consent {
        let consent = self.session.approve(proposal).await;
        self.trail.add_approval(proposal, consent);
        consent
    }

    /// The call's tool, if it may run.
    pub(crate) async fn approved(&self, call: &Call) -> Result<&Stocked, Output> {
        let name = &call.name;
        let tool = self
            .shelf
            .get(name)
            .ok_or_else(|| Output::error("invalid", format!("There is no tool named `{name}`.")))?;
        let general = if tool.spec.answer_argument().is_some() {
            Approval::Allow
        } else {
            self.toolbox.approval
        };
        let verdict = match self.toolbox.rules.approval(name).unwrap_or(general) {
            Approval::Allow => Ok(()),
            Approval::Ask => {
                self.seek(
                    &Proposal::Call { call: ToolCall::of(call) },
                    &format!("this call to `{name}`"),
                )
                .await
            }
            Approval::Deny => Err(format!(
                "`{name}` is not allowed. To allow it, the user must set `approval = \"allow\"` under [tools.{name:?}]."
            )),
        };
        verdict.map(|()| tool).map_err(|denial| self.deny(call, Some(tool), denial))
    }

    async fn seek(&self, proposal: &Proposal, what: &str) -> Result<(), String> {
        match self.approve(proposal).await {
            Consent::Given => Ok(()),
            Consent::Refused => Err(format!("The user did not approve {what}.")),
            Consent::Unasked => Err(format!(
                "There is nobody to ask for approval of {what}. To allow it, the user must pass --yes."
            )),
        }
    }

    fn deny(&self, call: &Call, tool: Option<&Stocked>, denial: String) -> Output {
        let mut entry = self.entry(call, tool);
        entry.denials.push(denial.clone());
        entry.close(Output::error("denied", denial))
    }

    fn entry<'a>(&'a self, call: &'a Call, tool: Option<&'a Stocked>) -> Entry<'a> {
        let mut entry = Entry::open(self.toolbox.audit.as_ref(), &self.ids, &self.trail, call);
        entry.plugin = tool.and_then(Stocked::plugin);
        entry
    }

    /// Runs an approved call once. Whatever goes wrong is a result that the model can read.
    pub(crate) async fn execute(&self, call: &Call, tool: &Stocked) -> Output {
        let mut entry = self.entry(call, Some(tool));
        let _timer = meter::Step::start("tool");
        let set = self.toolbox.rules.timeout(&call.name);
        let answer = match &tool.callee {
            Callee::Plugin(plugin) => {
                let own = set.unwrap_or_else(|| own_timeout(&tool.spec));
                self.run_plugin(
                    call,
                    plugin,
                    self.timeout.map_or(own, |callers| callers.min(own)),
                    &mut entry,
                )
                .await
            }
            Callee::Native(tool) => {
                let timeout = set.or(tool.timeout).unwrap_or(DEFAULT_TIMEOUT);
                let ended = tokio::time::timeout(timeout, tool.run(call))
                    .await
                    .map_err(|_| Fault::Deadline(timeout));
                ended.and_then(|output| output.ok_or_else(|| Fault::Trap("it panicked".to_owned())))
            }
            Callee::Host(widening) => Ok(widening.run(call, self).await),
            Callee::Server(server) => Ok(self.toolbox.servers.call(server, call, set).await),
            Callee::Worker(workers) => Ok(workers.call(call, &tool.spec, set, self).await),
        };
        let has_answered = answer.is_ok();
        let mut output = answer.unwrap_or_else(|fault| {
            let class = if matches!(fault, Fault::Deadline(_)) { "timeout" } else { "fault" };
            Output::error(
                class,
                format!("`{}` {fault}. It may have done part of its work.", call.name),
            )
        });
        for denial in entry.denials.iter().filter(|_| output.is_error) {
            if has_answered {
                output.meta.insert("error".to_owned(), "denied".into());
            }
            if !output.content.contains(denial) {
                output.content += &format!("\n{denial}");
            }
        }
        for filter in &self.toolbox.filters {
            let (name, answer) =
                (&filter.about().name, filter.filter(call, output, &self.turn).await);
            let Ok(filtered) = entry.heed(name, answer) else {
                let message = format!(
                    "`{}` has run, but its result is withheld: filter `{name}` failed.",
                    call.name
                );
                return entry.close(Output::error("fault", message));
            };
            output = filtered;
        }
        self.held.holdings.remembered().learn(&output);
        entry.close(output)
    }

    async fn run_plugin(
        &self,
        call: &Call,
        source: &ToolSource,
        timeout: Duration,
        entry: &mut Entry<'_>,
    ) -> Result<Output, Fault> {
        let plugin = match source.plugin().await {
            Ok(plugin) => plugin,
            Err(cause) => {
                return Ok(Output::error("fault", format!("plugin `{}` {cause}", source.name))
                    .without_effect());
            }
        };
        let environment = Environment {
            holdings: Arc::clone(&self.held.holdings),
            services: Arc::new(Serving::new(self.clone())),
        };
        let Execution { answer, denials } =
            plugin.run_tool(call, &self.turn, environment, timeout).await;
        entry.denials = denials;
        entry.heed(&source.name, answer)
    }
}

fn own_timeout(spec: &ToolSpec) -> Duration {
    let asked = spec.meta("timeout-ms").and_then(|ms| ms.as_u64()).map(Duration::from_millis);
    asked.unwrap_or(DEFAULT_TIMEOUT).min(MAX_OWN_TIMEOUT)
}
