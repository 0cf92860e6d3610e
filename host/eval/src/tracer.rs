//! Fills in the trace of a workflow's run.

use std::sync::{Mutex, MutexGuard, PoisonError};

use async_trait::async_trait;
use forgeguard_core::{Message, Problem, Reply, Source};
use forgeguard_runner::{Event, Hooks};
use forgeguard_scenario::Scenario;
use serde_json::{Value, json};

use crate::trace::Trace;
use crate::transcript::written;

pub(crate) struct Tracer<'a> {
    scenario: &'a Scenario,
    trace: Mutex<&'a mut Trace>,
}

impl<'a> Tracer<'a> {
    pub(crate) fn new(scenario: &'a Scenario, trace: &'a mut Trace) -> Self {
        Self { scenario, trace: Mutex::new(trace) }
    }

    pub(crate) fn observe(&self, event: &Event) {
        let mut trace = self.trace();
        match event {
            Event::Asking { .. } => trace.inferences += 1,
            Event::Guarded { plugin, action, .. } => trace.transcript.add_action(plugin, action),
            Event::Compacted { .. } => {
                trace.compactions += 1;
                trace.transcript.add_action("guard", "compacted the conversation");
            }
            Event::Routed { escalation, tokens, .. } => {
                trace.routing.get_or_insert_default().add_turn(escalation.as_deref(), tokens)
            }
            Event::ToolFinished { call, output, .. } => {
                trace.transcript.add_result(written(&call.name, &call.arguments), output);
                trace.add_call(self.scenario, &call.name, call.arguments.as_object(), output);
            }
            _ => {}
        }
        tracing::debug!("{}", json!(event));
    }

    fn trace(&self) -> MutexGuard<'_, &'a mut Trace> {
        self.trace.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// Events tell neither the raw replies nor what the model is told about them.
#[async_trait]
impl Hooks for Tracer<'_> {
    fn recorded(&self, record: &dyn Fn() -> Value) {
        if let Some(text) = record()["notice"]["text"].as_str() {
            self.trace().transcript.add_notice(text);
        }
    }

    fn replying(&self, reply: &Reply, is_whole: bool) {
        if is_whole {
            self.trace().transcript.add_reply(reply);
        }
    }

    async fn refused(&self, messages: &mut [Message], _: &[&Problem]) {
        for nudge in messages.iter().filter(|message| message.source == Source::Guard) {
            self.trace().transcript.add_notice(&nudge.text);
        }
    }
}
