//! What the dashboard keeps of one request.

use std::sync::Arc;
use std::time::Duration;

use forgeguard_core::{
    Action, Call, Event, Fault, GuardError, Outcome, PrepareError, Report, Request, Tokens,
};
use forgeguard_llm::BackendError;
use serde::Serialize;
use serde_json::Value;

use super::{clipped, unix_ms};

const MAX_STEPS: usize = 64;
const MAX_TOOLS: usize = 8;

/// A request that has just ended.
pub(crate) struct End<'a> {
    pub(crate) request: &'a Request,
    pub(crate) report: &'a Report,
    pub(crate) ending: Ending<'a>,
    pub(crate) total: Duration,
    /// The time that it would not have taken without the proxy.
    pub(crate) added: Option<Duration>,
}

#[derive(Clone, Copy)]
pub(crate) enum Ending<'a> {
    Delivered(&'a [Call]),
    /// With this status, and for this [`reason`].
    Failed(u16, &'a str),
    /// The client has hung up.
    Cancelled,
}

/// As JSON, it is a row of the list.
#[derive(Serialize)]
pub(super) struct Record {
    pub(super) id: u64,
    unix_ms: u64,
    model: String,
    pub(super) outcome: &'static str,
    #[serde(flatten)]
    pub(super) summary: Option<Summary>,
    #[serde(skip)]
    pub(super) bodies: Option<Value>,
}

#[derive(Serialize)]
pub(super) struct Summary {
    attempts: u32,
    status: Option<u16>,
    reason: Option<String>,
    total_us: u64,
    added_us: Option<u64>,
    /// Of the delivered calls.
    tools: Vec<String>,
    /// The last has answered.
    backends: Vec<(Arc<str>, Tokens)>,
    #[serde(skip)]
    steps: Vec<Step>,
}

#[derive(Serialize)]
struct Step {
    attempt: u32,
    plugin: String,
    action: String,
}

#[derive(Serialize)]
pub(super) struct Detail<'a> {
    #[serde(flatten)]
    record: &'a Record,
    steps: &'a [Step],
    bodies: Option<&'a Value>,
}

impl Record {
    pub(super) fn running(id: u64, model: &str) -> Self {
        let model = clipped(model).to_owned();
        Self { id, unix_ms: unix_ms(), model, outcome: "running", summary: None, bodies: None }
    }

    pub(super) fn detail(&self) -> Detail<'_> {
        let steps = self.summary.as_ref().map_or(&[][..], |summary| &summary.steps);
        Detail { record: self, steps, bodies: self.bodies.as_ref() }
    }
}

impl End<'_> {
    pub(super) fn outcome(&self) -> &'static str {
        match self.ending {
            Ending::Cancelled => "cancelled",
            Ending::Failed(..) if self.report.outcome != Outcome::Exhausted => "error",
            _ => self.report.outcome.name(),
        }
    }

    pub(super) fn delivered_tools(&self) -> impl Iterator<Item = &str> {
        let calls = if let Ending::Delivered(calls) = self.ending { calls } else { &[] };
        calls.iter().map(|call| call.name.as_str())
    }

    pub(super) fn summary(&self) -> Summary {
        let (status, reason) = match self.ending {
            Ending::Failed(status, reason) => (Some(status), Some(reason.to_owned())),
            _ => (None, None),
        };
        let tools = self.delivered_tools().take(MAX_TOOLS);
        Summary {
            attempts: self.report.attempts,
            status,
            reason,
            total_us: self.total.as_micros() as u64,
            added_us: self.added.map(|added| added.as_micros() as u64),
            tools: tools.map(|name| clipped(name).to_owned()).collect(),
            backends: self.report.backends.clone(),
            steps: self.report.events.iter().take(MAX_STEPS).map(Step::of).collect(),
        }
    }
}

impl Step {
    fn of(Event { attempt, plugin, action }: &Event) -> Self {
        let action = match action {
            Action::Faulted(fault) => format!("failed: it {}", kind_of(fault)),
            _ => clipped(&action.to_string()).to_owned(),
        };
        Self { attempt: *attempt, plugin: plugin.clone(), action }
    }
}

/// Why a request has failed. It leaves out the words of backends and plugins, which may quote the conversation or a key.
pub(crate) fn reason(error: &GuardError<BackendError>) -> String {
    match error {
        GuardError::Model(BackendError::Refused(refusal)) if refusal.is_context_full() => {
            "the conversation is longer than the model's context".to_owned()
        }
        GuardError::Model(BackendError::Malformed(_)) => {
            "the backend's reply is not a whole chat completion".to_owned()
        }
        GuardError::Validator(failure) => {
            format!("validator `{}` {}", failure.plugin, kind_of(&failure.fault))
        }
        GuardError::Prepare(PrepareError::Preparer { plugin, fault }) => {
            format!("preparer `{plugin}` {}", kind_of(fault))
        }
        GuardError::Model(_) | GuardError::Prepare(_) | GuardError::Exhausted(_) => {
            error.to_string()
        }
    }
}

fn kind_of(fault: &Fault) -> String {
    match fault {
        Fault::Trap(_) => "trapped".to_owned(),
        Fault::Nonsense(_) => "returned nonsense".to_owned(),
        Fault::Deadline(_) | Fault::Memory(_) => fault.to_string(),
    }
}
