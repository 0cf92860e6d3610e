//! The one way in which a validated call is executed: approval, tool, filters, audit.

use std::collections::BTreeMap;
use std::num::NonZeroU32;
use std::sync::Arc;
use std::time::{Duration, Instant};

use forgeguard_core::{
    Action, Answer, Call, Fault, Output, Plugin, Report, Role, ToolSpec, Turn, meter,
};
use forgeguard_sandbox::{Execution, Registry, WasmPlugin};
use futures_util::future::BoxFuture;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::{Audit, Ids, Tool, ToolCall};

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(30);

/// Whether a tool's calls run.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Approval {
    /// They do.
    #[default]
    Allow,
    /// Each does if the approver says yes.
    Ask,
    /// None does.
    Deny,
}

/// `[tools.NAME]`.
#[derive(Debug, Clone, Copy, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct ToolRules {
    approval: Option<Approval>,
    timeout_ms: Option<NonZeroU32>,
}

/// Says whether a call may run.
pub type Approver = Box<dyn Fn(ToolCall) -> BoxFuture<'static, bool> + Send + Sync>;

/// Where a tool runs.
#[derive(Clone)]
pub(crate) enum Callee {
    Plugin(Arc<WasmPlugin>),
    Native(Tool),
}

/// The plugins' tools and filters, under the operator's rules.
pub struct Toolbox {
    pub(crate) tools: Vec<(ToolSpec, Callee)>,
    filters: Vec<Arc<WasmPlugin>>,
    pub(crate) rules: BTreeMap<String, ToolRules>,
    approval: Approval,
    approver: Option<Approver>,
    pub(crate) audit: Option<Audit>,
}

impl Toolbox {
    /// `approval` is for the tools whose `rules` have none, except one for answering.
    /// With no `approver`, to ask is to deny.
    pub fn new(
        registry: &Registry,
        rules: BTreeMap<String, ToolRules>,
        approval: Approval,
        approver: Option<Approver>,
        audit: Option<Audit>,
    ) -> Self {
        let mut toolbox =
            Self { tools: Vec::new(), filters: Vec::new(), rules, approval, approver, audit };
        for entry in registry.enabled() {
            let callee = Callee::Plugin(Arc::clone(&entry.plugin));
            toolbox.tools.extend(entry.tools.iter().map(|spec| (spec.clone(), callee.clone())));
            if entry.plugin.about().roles.contains(&Role::Filter) {
                toolbox.filters.push(Arc::clone(&entry.plugin));
            }
        }
        toolbox
    }

    /// The record of a call that is about to be judged or run.
    pub(crate) fn open<'a>(
        &'a self,
        call: &'a Call,
        callee: Option<&'a Callee>,
        ids: &'a Ids,
    ) -> Entry<'a> {
        let plugin = match callee {
            Some(Callee::Plugin(plugin)) => Some(plugin.about().name.as_str()),
            _ => None,
        };
        Entry {
            audit: self.audit.as_ref(),
            ids,
            call,
            plugin,
            start: Instant::now(),
            report: Report::default(),
            denials: Vec::new(),
            output: None,
        }
    }

    /// The result for the model, if the call may not run.
    pub(crate) async fn refusal(&self, call: &Call, callee: &Callee, ids: &Ids) -> Option<Output> {
        let name = &call.name;
        let is_answer = || {
            self.tools
                .iter()
                .any(|(spec, _)| spec.name == *name && spec.answer_argument().is_some())
        };
        let general = || if is_answer() { Approval::Allow } else { self.approval };
        let denial = match (
            self.rules.get(name).and_then(|rules| rules.approval).unwrap_or_else(general),
            &self.approver,
        ) {
            (Approval::Allow, _) => return None,
            (Approval::Ask, Some(approver)) if approver(ToolCall::of(call)).await => return None,
            (Approval::Ask, Some(_)) => format!("The user did not approve this call to `{name}`."),
            (Approval::Ask, None) => format!(
                "`{name}` needs approval, and there is nobody to ask. To allow it, the user must pass --yes."
            ),
            (Approval::Deny, _) => format!(
                "`{name}` is not allowed. To allow it, the user must set `approval = \"allow\"` under [tools.{name:?}]."
            ),
        };
        let mut entry = self.open(call, Some(callee), ids);
        entry.denials.push(denial.clone());
        Some(entry.close(Output::error("denied", denial)))
    }

    /// Runs an approved call once. Whatever goes wrong is a result that the model can read.
    pub(crate) async fn execute(
        &self,
        call: &Call,
        callee: &Callee,
        turn: &Arc<Turn>,
        ids: &Ids,
    ) -> Output {
        let mut entry = self.open(call, Some(callee), ids);
        let _timer = meter::Step::start("tool");
        let set = self
            .rules
            .get(&call.name)
            .and_then(|rules| rules.timeout_ms)
            .map(|ms| Duration::from_millis(ms.get().into()));
        let answer = match callee {
            Callee::Plugin(plugin) => {
                let Execution { answer, denials } =
                    plugin.run_tool(call, turn, set.unwrap_or(DEFAULT_TIMEOUT)).await;
                entry.denials = denials;
                entry.heed(plugin, answer)
            }
            Callee::Native(tool) => {
                let timeout = set.or(tool.timeout).unwrap_or(DEFAULT_TIMEOUT);
                let ended = tokio::time::timeout(timeout, tool.run(call))
                    .await
                    .map_err(|_| Fault::Deadline(timeout));
                ended.and_then(|output| output.ok_or_else(|| Fault::Trap("it panicked".to_owned())))
            }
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
        for filter in &self.filters {
            let answer = filter.filter(call, output, turn).await;
            let Ok(filtered) = entry.heed(filter, answer) else {
                let message = format!(
                    "`{}` has run, but its result is withheld: filter `{}` failed.",
                    call.name,
                    filter.about().name
                );
                return entry.close(Output::error("fault", message));
            };
            output = filtered;
        }
        entry.close(output)
    }
}

/// A call's line in the audit log. It is written when dropped, so a cancelled call has one too.
pub(crate) struct Entry<'a> {
    audit: Option<&'a Audit>,
    ids: &'a Ids,
    call: &'a Call,
    plugin: Option<&'a str>,
    start: Instant,
    pub(crate) report: Report,
    denials: Vec<String>,
    output: Option<Output>,
}

impl Entry<'_> {
    fn heed(
        &mut self,
        plugin: &WasmPlugin,
        answer: Result<Answer<Output>, Fault>,
    ) -> Result<Output, Fault> {
        let name = &plugin.about().name;
        let Answer { value, notes } = answer.inspect_err(|fault| {
            // What a guest printed has passed no filter.
            tracing::warn!("plugin `{name}` failed on a call to `{}`", self.call.name);
            tracing::debug!("plugin `{name}` {fault}");
            let action = Action::Faulted(fault.clone());
            meter::action(name, &action);
            self.report.record(name, action);
        })?;
        notes.into_iter().for_each(|note| self.report.record(name, Action::Noted(note)));
        Ok(value)
    }

    pub(crate) fn close(mut self, output: Output) -> Output {
        self.output = self.audit.map(|_| output.clone());
        output
    }
}

impl Drop for Entry<'_> {
    fn drop(&mut self) {
        let Some(audit) = self.audit else { return };
        let verdict =
            self.output.as_ref().map_or("cancelled", |output| output.error_class().unwrap_or("ok"));
        let members = json!({
            "kind": "tool",
            "verdict": verdict,
            "tool": self.call.name,
            "call": self.call.id,
            "plugin": self.plugin,
            "sha256": self.plugin.and_then(|plugin| audit.digest(plugin)),
            "denials": self.denials,
        });
        let body = || -> Value { json!({"arguments": self.call.arguments, "output": self.output}) };
        audit.write(self.ids, members, &self.report, self.start.elapsed(), body);
    }
}
