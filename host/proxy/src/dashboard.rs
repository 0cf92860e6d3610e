//! The latest guarded requests, for the page at `/forge/ui`. A caller sees only its own.

mod page;

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, SystemTime};

use forgeguard_core::{Action, Delivery, Outcome, Report, Request, Tokens};
use serde::Serialize;
use serde_json::{Value, json};

pub(crate) use self::page::page;
use crate::Pipeline;

const MAX_REQUESTS: usize = 200;
const MAX_STEPS: usize = 64;
/// Plugins choose them.
const MAX_CAUSES: usize = 32;
const MAX_TOOLS: usize = 8;
const MAX_NAME_CHARS: usize = 80;

/// The latest guarded requests, and totals since the start.
pub struct Dashboard {
    is_capturing: bool,
    records: Mutex<Records>,
}

#[derive(Default)]
struct Records {
    last_id: u64,
    /// By id.
    requests: VecDeque<RequestRecord>,
    /// By caller.
    totals: HashMap<Option<String>, Totals>,
}

#[derive(Default, Serialize)]
struct Totals {
    running: u64,
    outcomes: BTreeMap<&'static str, u64>,
    retries: u64,
    /// By plugin.
    faults: BTreeMap<String, u64>,
    /// The turns that went to a stronger model, by cause.
    escalations: BTreeMap<String, u64>,
    /// By backend.
    tokens: BTreeMap<Arc<str>, Tokens>,
}

#[derive(Serialize)]
struct RequestRecord {
    id: u64,
    #[serde(skip)]
    caller: Option<String>,
    unix_ms: u64,
    model: String,
    outcome: &'static str,
    #[serde(flatten)]
    end: Option<End>,
    #[serde(skip)]
    bodies: Option<Arc<Value>>,
}

#[derive(Serialize)]
struct End {
    attempts: u32,
    /// Of its error.
    status: Option<u16>,
    total_us: u64,
    added_us: Option<u64>,
    tools: Vec<String>,
    /// The last has answered.
    backends: Vec<(Arc<str>, Tokens)>,
    escalation: Option<String>,
    #[serde(skip)]
    steps: Vec<Step>,
}

/// It holds nothing of the conversation.
#[derive(Serialize)]
struct Step {
    attempt: u32,
    plugin: String,
    action: String,
}

/// A request in progress. If it is dropped unfinished, the client has hung up.
pub(crate) struct Ticket {
    dashboard: Arc<Dashboard>,
    pub(crate) id: u64,
    caller: Option<String>,
    outcome: &'static str,
    end: Option<End>,
    faults: Vec<String>,
}

impl Dashboard {
    /// With `is_capturing`, requests are to be given their bodies.
    pub fn new(is_capturing: bool) -> Self {
        Self { is_capturing, records: Mutex::default() }
    }

    /// Gives a request its redacted bodies, if it is still kept.
    pub fn attach(&self, id: u64, bodies: Value) {
        if let Some(request) = self.records().find(id) {
            request.bodies = Some(bodies.into());
        }
    }

    pub(crate) fn begin(self: &Arc<Self>, request: &Request) -> Ticket {
        let caller = request.facts.caller.as_ref().map(|caller| caller.name.clone());
        let (model, unix_ms) = (
            clipped(&request.facts.model),
            SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_millis() as u64,
        );
        let mut records = self.records();
        records.last_id += 1;
        let id = records.last_id;
        records.totals.entry(caller.clone()).or_default().running += 1;
        if records.requests.len() == MAX_REQUESTS {
            records.requests.pop_front();
        }
        records.requests.push_back(RequestRecord {
            id,
            caller: caller.clone(),
            unix_ms,
            model,
            outcome: "running",
            end: None,
            bodies: None,
        });
        Ticket {
            dashboard: Arc::clone(self),
            id,
            caller,
            outcome: "cancelled",
            end: None,
            faults: Vec::new(),
        }
    }

    pub(crate) fn state(&self, caller: Option<&str>, pipeline: &Pipeline) -> Value {
        let records = self.records();
        let requests: Vec<_> = records
            .requests
            .iter()
            .rev()
            .filter(|request| request.caller.as_deref() == caller)
            .collect();
        let none = Totals::default();
        let totals = records.totals.get(&caller.map(str::to_owned)).unwrap_or(&none);
        json!({
            "capturing": self.is_capturing, "observing": pipeline.shadow.is_some(), "caller": caller, "totals": totals,
            "requests": requests, "plugins": pipeline.plugins,
        })
    }

    pub(crate) fn detail(&self, caller: Option<&str>, id: u64) -> Option<Value> {
        let mut records = self.records();
        let request = records.find(id).filter(|request| request.caller.as_deref() == caller)?;
        let (mut detail, bodies) = (json!(request), request.bodies.clone());
        detail["steps"] = json!(request.end.as_ref().map_or(&[][..], |end| &end.steps));
        drop(records);
        detail["bodies"] = json!(bodies.as_deref());
        Some(detail)
    }

    fn records(&self) -> MutexGuard<'_, Records> {
        self.records.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Totals {
    fn add(&mut self, end: &End) {
        self.retries += u64::from(end.attempts.saturating_sub(1));
        for (backend, tokens) in &end.backends {
            *self.tokens.entry(Arc::clone(backend)).or_default() += *tokens;
        }
        if let Some(cause) = &end.escalation {
            let has_room =
                self.escalations.len() < MAX_CAUSES || self.escalations.contains_key(cause);
            *self
                .escalations
                .entry(if has_room { cause.clone() } else { "other".into() })
                .or_default() += 1;
        }
    }
}

impl Records {
    fn find(&mut self, id: u64) -> Option<&mut RequestRecord> {
        let at = id.checked_sub(self.requests.front()?.id)?;
        self.requests.get_mut(at.try_into().ok()?)
    }
}

/// A client or a model chooses these, and so their length.
fn clipped(name: &str) -> String {
    format!("{name:.MAX_NAME_CHARS$}")
}

impl Ticket {
    /// `added` is the time that the request would not have taken without the proxy.
    pub(crate) fn finish(
        mut self,
        report: &Report,
        result: Result<&Delivery, u16>,
        total: Duration,
        added: Option<Duration>,
    ) {
        let step = |event: &forgeguard_core::Event| Step {
            attempt: event.attempt,
            plugin: event.plugin.clone(),
            action: clipped(&event.action.to_string()),
        };
        let faults =
            report.events.iter().filter(|event| matches!(event.action, Action::Faulted(_)));
        self.faults = faults.map(|event| event.plugin.clone()).collect();
        self.outcome = if result.is_ok() || report.outcome == Outcome::Exhausted {
            report.outcome.name()
        } else {
            "error"
        };
        self.end = Some(End {
            attempts: report.attempts,
            status: result.err(),
            total_us: total.as_micros() as u64,
            added_us: added.map(|added| added.as_micros() as u64),
            tools: result
                .iter()
                .flat_map(|delivery| &delivery.calls)
                .take(MAX_TOOLS)
                .map(|call| clipped(&call.name))
                .collect(),
            backends: report.backends.clone(),
            escalation: report.escalation().map(clipped),
            steps: report.events.iter().take(MAX_STEPS).map(step).collect(),
        });
    }
}

impl Drop for Ticket {
    fn drop(&mut self) {
        let mut records = self.dashboard.records();
        let totals = records.totals.entry(self.caller.take()).or_default();
        totals.running -= 1;
        *totals.outcomes.entry(self.outcome).or_default() += 1;
        self.end.iter().for_each(|end| totals.add(end));
        self.faults.drain(..).for_each(|plugin| *totals.faults.entry(plugin).or_default() += 1);
        if let Some(request) = records.find(self.id) {
            (request.outcome, request.end) = (self.outcome, self.end.take());
        }
    }
}
