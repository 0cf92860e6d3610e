//! The one way in which a call is executed: validators, approval, tool, filters, audit.

mod authority_tools;
mod remote;
mod services;

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use forgeguard_core::{Call, Conversation, Facts, Fault, Output, Plugin, Request, ToolSpec, meter};
use forgeguard_nats::Channel;
use forgeguard_sandbox::{Environment, Execution, PluginState, ToolSource};

use self::services::ToolServices;
use crate::audit::call_record::{AuditTrail, CallRecord};
use crate::index::Executor;
use crate::{
    Approval, Consent, Ids, Proposal, ToolCall, ToolEntry, ToolIndex, ToolSession, Toolbox,
    name_matches,
};

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(30);
/// The most that a tool may ask for itself.
const MAX_OWN_TIMEOUT: Duration = Duration::from_secs(900);

/// What an environment keeps from one call to the next.
#[derive(Default)]
pub struct EnvironmentState {
    /// The processes, stored values and added grants of the plugins.
    pub plugin_state: Arc<PluginState>,
    /// The connection to the worker that has its processes.
    pub(crate) channel: tokio::sync::Mutex<Option<Channel>>,
    installed: Mutex<Vec<ToolEntry>>,
}

impl EnvironmentState {
    /// The tools that were installed here, and that its run has not taken up yet.
    pub fn installed(&self) -> MutexGuard<'_, Vec<ToolEntry>> {
        self.installed.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// The context in which calls are executed: the tools, the request and whoever approves.
#[derive(Clone)]
pub struct CallScope {
    pub(crate) toolbox: Arc<Toolbox>,
    /// What may be called.
    pub(crate) index: Arc<ToolIndex>,
    pub(crate) state: Arc<EnvironmentState>,
    pub(crate) session: Arc<dyn ToolSession>,
    pub(crate) request: Arc<Request>,
    pub(crate) ids: Ids,
    /// On a worker, the timeout that the caller has set.
    pub(crate) timeout: Option<Duration>,
    /// The decisions about the current call, for the audit log.
    pub(crate) trail: Arc<AuditTrail>,
}

impl CallScope {
    /// A scope in which the tools of `index` may be called.
    pub fn new(
        toolbox: Arc<Toolbox>,
        index: Arc<ToolIndex>,
        state: Arc<EnvironmentState>,
        session: Arc<dyn ToolSession>,
        request: Request,
        ids: Ids,
    ) -> Self {
        Self {
            toolbox,
            index,
            state,
            session,
            request: Arc::new(request),
            ids,
            timeout: None,
            trail: Arc::default(),
        }
    }

    /// The same scope with an empty audit trail, for one call.
    #[must_use]
    pub fn for_call(&self) -> Self {
        Self { trail: Arc::default(), ..self.clone() }
    }

    /// The request behind calls that come from a program, and not from a model in a conversation.
    pub(crate) fn direct_request(index: &ToolIndex, conversation: Conversation) -> Request {
        let facts = Facts { attempt: 1, after_user: true, ..Facts::default() };
        Request { conversation, tools: Arc::clone(&index.set), facts, ..Request::default() }
    }

    /// Makes a call that is not the model's, and so may be to a tool that the model is not offered.
    pub async fn call_for_operator(&self, name: &str, arguments: &str) -> Output {
        let index = self.toolbox.index();
        let request = Self::direct_request(&index, self.request.conversation.clone()).into();
        Self { index, request, ..self.clone() }.call(name, arguments).await.1
    }

    /// Calls a tool as the next step of `conversation`, and adds the call to its log.
    pub(crate) async fn call_and_log(
        &self,
        name: &str,
        arguments: &str,
        conversation: &Mutex<Conversation>,
    ) -> Output {
        let lock = || conversation.lock().unwrap_or_else(PoisonError::into_inner);
        let request = Request { conversation: lock().clone(), ..Request::clone(&self.request) };
        let done = [Self { request: request.into(), ..self.clone() }.call(name, arguments).await];
        lock().log_step(true, &done);
        let [(_, output)] = done;
        output
    }

    /// Validates, approves and executes a call that no guard loop has seen. Returns it as it was repaired.
    pub(crate) async fn call(&self, name: &str, arguments: &str) -> (Call, Output) {
        let written = Call { name: name.into(), arguments: arguments.into(), ..Call::default() };
        let is_withheld = |tool: &&ToolEntry| {
            !tool.is_offered() && !name.ends_with('*') && name_matches(name, &tool.spec.name)
        };
        if let Some(ToolEntry { spec, lack: Some(lack), .. }) =
            self.index.tools.iter().find(is_withheld)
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

    /// The call as the validators have repaired it, or the result that refuses it.
    pub async fn vet(&self, written: &Call) -> Result<Call, Output> {
        let (mut calls, mut report) = (vec![written.clone()], Default::default());
        let problems = self.toolbox.guard.vet(&mut calls, &self.request, &mut report).await;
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
        Err(self.record(written, None).close(Output::error(class, cause)))
    }

    /// The result of a call that is not run.
    pub fn skip(&self, call: &Call, cause: &str) -> Output {
        let message = format!("Not run, because {cause}. Send it again if you still need it.");
        self.record(call, None).close(Output::error("skipped", message).without_effect())
    }

    /// Asks the session to approve a call or a command.
    pub(crate) async fn approve(&self, proposal: &Proposal) -> Consent {
        let consent = self.session.approve(proposal).await;
        self.trail.add_approval(proposal, consent);
        consent
    }

    /// The call's tool, if it may run.
    pub async fn approved(&self, call: &Call) -> Result<&ToolEntry, Output> {
        let name = &call.name;
        let tool = self
            .index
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
                self.require_approval(
                    &Proposal::Call {
                        call: ToolCall::of(call),
                        diff: self.preview(call, tool).await,
                    },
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

    async fn require_approval(&self, proposal: &Proposal, what: &str) -> Result<(), String> {
        match self.approve(proposal).await {
            Consent::Given => Ok(()),
            Consent::Refused => Err(format!("The user did not approve {what}.")),
            Consent::Unasked => Err(format!(
                "There is nobody to ask for approval of {what}. To allow it, the user must pass --yes."
            )),
        }
    }

    fn deny(&self, call: &Call, tool: Option<&ToolEntry>, denial: String) -> Output {
        let mut record = self.record(call, tool);
        record.denials.push(denial.clone());
        record.close(Output::error("denied", denial))
    }

    fn record<'a>(&'a self, call: &'a Call, tool: Option<&'a ToolEntry>) -> CallRecord<'a> {
        let mut record =
            CallRecord::open(self.toolbox.audit.as_ref(), &self.ids, &self.trail, call);
        record.has_tool = self.index.get(&call.name).is_some();
        record.plugin = tool.and_then(ToolEntry::plugin);
        record
    }

    /// Runs an approved call once. Whatever goes wrong is a result that the model can read.
    pub async fn execute(&self, call: &Call, tool: &ToolEntry) -> Output {
        let mut record = self.record(call, Some(tool));
        let _timer = meter::StepTimer::start("tool");
        let set = self.toolbox.rules.timeout(&call.name);
        let answer = match &tool.executor {
            Executor::Plugin(plugin) => {
                let own = set.unwrap_or_else(|| own_timeout(&tool.spec));
                self.run_plugin(
                    call,
                    plugin,
                    self.timeout.map_or(own, |callers| callers.min(own)),
                    &mut record,
                )
                .await
            }
            Executor::Native(tool) => {
                let timeout = set.or(tool.timeout).unwrap_or(DEFAULT_TIMEOUT);
                let ended = tokio::time::timeout(timeout, tool.run(call))
                    .await
                    .map_err(|_| Fault::Deadline(timeout));
                ended.and_then(|output| output.ok_or_else(|| Fault::Trap("it panicked".to_owned())))
            }
            Executor::Host(tool) => Ok(authority_tools::run(*tool, call, self).await),
            Executor::Server(server) => Ok(self.toolbox.servers.call(server, call, set).await),
            Executor::Worker(pool) => Ok(remote::call(pool, call, &tool.spec, set, self).await),
        };
        let has_answered = answer.is_ok();
        let mut output = answer.unwrap_or_else(|fault| {
            let class = if matches!(fault, Fault::Deadline(_)) { "timeout" } else { "fault" };
            Output::error(
                class,
                format!("`{}` {fault}. It may have done part of its work.", call.name),
            )
        });
        for denial in record.denials.iter().filter(|_| output.is_error) {
            if has_answered {
                output.meta.insert("error".to_owned(), "denied".into());
            }
            if !output.content.contains(denial) {
                output.content += &format!("\n{denial}");
            }
        }
        for filter in &self.toolbox.filters {
            let (name, answer) =
                (&filter.about().name, filter.filter(call, output, &self.request).await);
            let Ok(filtered) = record.note_plugin_result(name, answer) else {
                let message = format!(
                    "`{}` has run, but its result is withheld: filter `{name}` failed.",
                    call.name
                );
                return record.close(Output::error("fault", message));
            };
            output = filtered;
        }
        self.state.plugin_state.remembered().learn(&output);
        record.close(output)
    }

    fn environment(&self) -> Environment {
        Environment {
            plugin_state: Arc::clone(&self.state.plugin_state),
            services: Arc::new(ToolServices::new(self.clone())),
        }
    }

    async fn preview(&self, call: &Call, tool: &ToolEntry) -> Option<String> {
        let plugin = tool.plugin().filter(|_| tool.spec.is("previews"))?.plugin().await.ok()?;
        plugin.preview_tool(call, &self.request, self.environment(), DEFAULT_TIMEOUT).await
    }

    async fn run_plugin(
        &self,
        call: &Call,
        source: &ToolSource,
        timeout: Duration,
        record: &mut CallRecord<'_>,
    ) -> Result<Output, Fault> {
        let plugin = match source.plugin().await {
            Ok(plugin) => plugin,
            Err(cause) => {
                return Ok(Output::error("fault", format!("plugin `{}` {cause}", source.name))
                    .without_effect());
            }
        };
        let Execution { answer, denials } =
            plugin.run_tool(call, &self.request, self.environment(), timeout).await;
        record.denials = denials;
        record.note_plugin_result(&source.name, answer)
    }
}

fn own_timeout(spec: &ToolSpec) -> Duration {
    let asked = spec.meta("timeout-ms").and_then(|ms| ms.as_u64()).map(Duration::from_millis);
    asked.unwrap_or(DEFAULT_TIMEOUT).min(MAX_OWN_TIMEOUT)
}
