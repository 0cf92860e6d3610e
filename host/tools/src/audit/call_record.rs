//! A call's line in the audit log.

use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Instant;

use forgeguard_core::{Action, Call, Event, Fault, Output, PluginResult, Report, meter};
use forgeguard_sandbox::ToolSource;
use serde_json::{Value, json};

use crate::{Audit, Consent, Ids, Proposal};

/// What has been decided about a call and is not in a line yet.
#[derive(Default)]
pub(crate) struct AuditTrail(Mutex<Decisions>);

#[derive(Default)]
struct Decisions {
    /// What the validators did.
    events: Vec<Event>,
    approvals: Vec<Value>,
}

impl AuditTrail {
    pub(crate) fn add_events(&self, report: Report) {
        self.decisions().events.extend(report.events);
    }

    pub(crate) fn add_approval(&self, proposal: &Proposal, consent: Consent) {
        let subject = match proposal {
            Proposal::Call { .. } => "call",
            Proposal::Command { .. } => "command",
            Proposal::Permissions { .. } => "permissions",
            Proposal::Plugin { .. } => "plugin",
        };
        self.decisions().approvals.push(json!({"subject": subject, "consent": consent}));
    }

    fn decisions(&self) -> MutexGuard<'_, Decisions> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// A call's line in the audit log. It is written when dropped, so a cancelled call has one too.
pub(crate) struct CallRecord<'a> {
    audit: Option<&'a Audit>,
    ids: &'a Ids,
    trail: &'a AuditTrail,
    call: &'a Call,
    pub(crate) plugin: Option<&'a ToolSource>,
    start: Instant,
    report: Report,
    pub(crate) denials: Vec<String>,
    /// False if the call names no tool that there is.
    pub(crate) has_tool: bool,
    verdict: Option<String>,
    output: Option<Output>,
}

impl<'a> CallRecord<'a> {
    pub(crate) fn open(
        audit: Option<&'a Audit>,
        ids: &'a Ids,
        trail: &'a AuditTrail,
        call: &'a Call,
    ) -> Self {
        Self {
            audit,
            ids,
            trail,
            call,
            plugin: None,
            start: Instant::now(),
            report: Report::default(),
            denials: Vec::new(),
            has_tool: false,
            verdict: None,
            output: None,
        }
    }

    /// Records the notes or the fault of the plugin with this name.
    pub(crate) fn note_plugin_result(
        &mut self,
        name: &str,
        answer: Result<PluginResult<Output>, Fault>,
    ) -> Result<Output, Fault> {
        let PluginResult { value, notes } = answer.inspect_err(|fault| {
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
        self.verdict = Some(output.error_class().unwrap_or("ok").to_owned());
        self.output = self.audit.map(|_| output.clone());
        output
    }
}

impl Drop for CallRecord<'_> {
    fn drop(&mut self) {
        let verdict = self.verdict.as_deref().unwrap_or("cancelled");
        meter::tool_call(self.has_tool.then_some(&self.call.name), verdict);
        let Some(audit) = self.audit else { return };
        let Decisions { events, approvals } = std::mem::take(&mut *self.trail.decisions());
        self.report.events.splice(..0, events);
        let members = json!({
            "kind": "tool",
            "verdict": verdict,
            "tool": self.call.name,
            "call": self.call.id,
            "plugin": self.plugin.map(|plugin| &plugin.name),
            "sha256": self.plugin.map(ToolSource::digest),
            "denials": self.denials,
            "approvals": approvals,
        });
        let body = || -> Value { json!({"arguments": self.call.arguments, "output": self.output}) };
        audit.write(self.ids, members, &self.report, self.start.elapsed(), body);
    }
}
