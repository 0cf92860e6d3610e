//! The audit log: one JSON line for each guarded reply and each tool call, only ever appended.

pub(crate) mod call_record;
mod file;

use std::collections::HashMap;
use std::io;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use forgeguard_core::{Action, Event, Outcome, Plugin, Report};
use forgeguard_sandbox::{Registry, Secrets};
use serde_json::{Value, json};

use self::file::LogFile;

const FORMAT_VERSION: u32 = 1;

/// What ties records together.
#[derive(Debug, Clone)]
pub struct Ids {
    /// A request to the proxy, or a step of a run.
    pub request: String,
    /// The client's session, or the run's.
    pub session: Option<String>,
    /// The name of the caller's key.
    pub caller: Option<String>,
    /// The client's W3C trace context.
    pub traceparent: Option<String>,
}

impl Ids {
    /// The ids of a new request in `session`.
    pub fn fresh(session: Option<&str>) -> Self {
        Self {
            request: random_id(),
            session: session.map(str::to_owned),
            caller: None,
            traceparent: None,
        }
    }
}

/// An id for a request or a session.
pub fn random_id() -> String {
    format!("{:016x}", fastrand::u64(..))
}

/// An open audit log. Several processes may share the file.
#[derive(Clone)]
pub struct Audit {
    file: Arc<LogFile>,
    has_bodies: bool,
    secrets: Arc<Secrets>,
    digests: HashMap<String, String>,
}

impl Audit {
    /// Creates the file if need be, for its owner's eyes alone.
    pub fn open(
        path: &Path,
        max_bytes: Option<u64>,
        has_bodies: bool,
        registry: &Registry,
        secrets: Arc<Secrets>,
    ) -> io::Result<Self> {
        Ok(Self {
            file: LogFile::open(path, max_bytes)?.into(),
            has_bodies,
            secrets,
            digests: digests(registry),
        })
    }

    /// The same log, for what another set of plugins does.
    #[must_use]
    pub fn of_plugins(&self, registry: &Registry) -> Self {
        Self { digests: digests(registry), ..self.clone() }
    }

    /// Records a guarded reply. `error` is a code, and holds nothing of the conversation.
    pub fn reply(
        &self,
        ids: &Ids,
        report: &Report,
        duration: Duration,
        usage: Option<Value>,
        error: Option<String>,
        body: impl FnOnce() -> Value,
    ) {
        let verdict = if error.is_some() && report.outcome != Outcome::Exhausted {
            "error"
        } else {
            report.outcome.name()
        };
        let tokens: Value =
            report.backends.iter().map(|(name, tokens)| (&**name, json!(tokens))).collect();
        let members = json!({
            "kind": "reply", "verdict": verdict, "observed": report.is_observed, "error": error,
            "attempts": report.attempts, "usage": usage, "backend": report.backend().map(|name| &**name),
            "tokens": tokens, "escalation": report.escalation(), "traceparent": ids.traceparent,
        });
        self.write(ids, members, report, duration, body);
    }

    pub(crate) fn digest(&self, plugin: &str) -> Option<&str> {
        self.digests.get(plugin).map(String::as_str)
    }

    pub(crate) fn write(
        &self,
        ids: &Ids,
        members: Value,
        report: &Report,
        duration: Duration,
        body: impl FnOnce() -> Value,
    ) {
        let time = format!("{:.3}", jiff::Timestamp::now());
        let mut record = json!({"version": FORMAT_VERSION, "time": time, "request": ids.request, "session": ids.session});
        for (key, value) in members.as_object().into_iter().flatten() {
            record[key] = value.clone();
        }
        record["caller"] = json!(ids.caller);
        record["duration_ms"] = (duration.as_micros() as f64 / 1000.0).into();
        record["actions"] = report.events.iter().map(|event| self.action(event)).collect();
        if self.has_bodies {
            record["body"] = body();
        }
        let mut line = format!("{record}\n").into_bytes();
        self.secrets.mask_for_log(&mut line);
        self.file.append(&line);
    }

    fn action(&self, Event { attempt, plugin, action }: &Event) -> Value {
        let (name, code, detail) = match action {
            Action::Prepared { .. } => ("prepared", None, None),
            Action::Resent => ("resent", None, None),
            Action::FailedOver => ("failed-over", None, None),
            Action::Escalated { cause } => ("escalated", Some(cause), None),
            Action::SteppedBack => ("stepped-back", None, None),
            Action::Rescued(_) => ("rescued", None, None),
            Action::Shielded => ("shielded", None, None),
            Action::Rewrote => ("rewrote", None, None),
            Action::Noted(note) => ("noted", Some(&note.code), Some(note.message.clone())),
            Action::Rejected(problem) => {
                ("rejected", Some(&problem.code), Some(problem.message.clone()))
            }
            Action::Nudged(text) => ("nudged", None, Some(text.clone())),
            Action::Constrained => ("constrained", None, None),
            Action::DroppedRepeat => ("dropped-repeat", None, None),
            Action::DeliveredDespiteDoubt => ("overruled", None, None),
            Action::Faulted(fault) => ("faulted", None, Some(fault.to_string())),
        };
        // The detail may quote the conversation.
        let detail = detail.filter(|_| self.has_bodies);
        json!({"attempt": attempt, "plugin": plugin, "sha256": self.digest(plugin), "action": name, "code": code, "detail": detail})
    }
}

fn digests(registry: &Registry) -> HashMap<String, String> {
    registry
        .enabled()
        .map(|entry| (entry.plugin.about().name.clone(), entry.digest.clone()))
        .collect()
}
