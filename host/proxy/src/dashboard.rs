//! What the page at `/forge/ui` shows.
//!
//! Each caller has a [`Ledger`] of its own, with its own ids and its own lock, so none can learn of another's requests or
//! push them out. Nothing in it quotes a conversation, except the bodies that a capture attaches.

mod ledger;
mod page;
mod record;
mod totals;

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::SystemTime;

use forgeguard_core::{Caller, Report, Request};
use serde::Serialize;
use serde_json::Value;

use self::ledger::Ledger;
pub(crate) use self::page::page;
pub(crate) use self::record::{End, Ending, reason};
use crate::Pipeline;

const MAX_NAME_BYTES: usize = 80;

/// The latest guarded requests of each caller, and their totals since the start.
pub struct Dashboard {
    is_capturing: bool,
    /// Tells the page that the ids have started anew.
    started_ms: u64,
    /// By caller, of which the config names all.
    ledgers: Mutex<HashMap<String, Arc<Mutex<Ledger>>>>,
}

/// A request's place on the dashboard.
#[derive(Clone)]
pub struct Ticket {
    ledger: Arc<Mutex<Ledger>>,
    id: u64,
}

#[derive(Serialize)]
struct State<'a> {
    capturing: bool,
    observing: bool,
    caller: Option<&'a str>,
    started_ms: u64,
    now_ms: u64,
    plugins: &'a Value,
    #[serde(flatten)]
    ledger: &'a Ledger,
}

impl Dashboard {
    /// With `is_capturing`, requests are to be given their bodies.
    pub fn new(is_capturing: bool) -> Self {
        Self { is_capturing, started_ms: unix_ms(), ledgers: Mutex::default() }
    }

    pub(crate) fn begin(&self, request: &Request) -> Ticket {
        let ledger = self.ledger(request.facts.caller.as_ref());
        let id = lock(&ledger).begin(&request.facts.model);
        Ticket { ledger, id }
    }

    /// For work of the plugins that is not listed as a request.
    pub(crate) fn count_faults(&self, request: &Request, report: &Report) {
        for plugin in totals::faulty_plugins(report) {
            lock(&self.ledger(request.facts.caller.as_ref())).totals.count_fault(plugin);
        }
    }

    /// As JSON.
    pub(crate) fn state(&self, caller: Option<&Caller>, pipeline: &Pipeline) -> Option<String> {
        let ledger = self.ledger(caller);
        let state = State {
            capturing: self.is_capturing,
            observing: pipeline.shadow.is_some(),
            caller: caller.map(|caller| &*caller.name),
            started_ms: self.started_ms,
            now_ms: unix_ms(),
            plugins: &pipeline.plugins,
            ledger: &lock(&ledger),
        };
        serde_json::to_string(&state).ok()
    }

    /// As JSON, if the request is still kept.
    pub(crate) fn detail(&self, caller: Option<&Caller>, id: u64) -> Option<String> {
        serde_json::to_string(&lock(&self.ledger(caller)).find(id)?.detail()).ok()
    }

    /// A proxy that has callers serves nobody else, so the empty name is free.
    fn ledger(&self, caller: Option<&Caller>) -> Arc<Mutex<Ledger>> {
        let (name, mut ledgers) = (caller.map_or("", |caller| &caller.name), lock(&self.ledgers));
        match ledgers.get(name) {
            Some(ledger) => Arc::clone(ledger),
            None => Arc::clone(ledgers.entry(name.to_owned()).or_default()),
        }
    }
}

impl Ticket {
    /// Gives the request its redacted bodies, if it is still kept.
    pub fn attach(&self, bodies: Value) {
        if let Some(request) = lock(&self.ledger).find(self.id) {
            request.bodies = Some(bodies);
        }
    }

    /// Counts a fault that a plugin has had with the request after its end.
    pub fn count_fault(&self, plugin: &str) {
        lock(&self.ledger).totals.count_fault(plugin);
    }

    pub(crate) fn finish(&self, end: &End<'_>) {
        let summary = end.summary();
        lock(&self.ledger).finish(self.id, end, summary);
    }
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

fn unix_ms() -> u64 {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_millis() as u64
}

/// Clients, models and plugins choose names, and so their length.
fn clipped(name: &str) -> &str {
    &name[..name.floor_char_boundary(MAX_NAME_BYTES)]
}
