//! Writes what the client gets, whole or as server-sent events.

use std::fmt::Display;
use std::sync::{Arc, OnceLock};

use forgeguard_core::{Call, Delivery, Text};
use serde_json::Value;

use super::decode::{Aside, Envelope};
use super::message::write_call;
use super::reasoning::ReasoningReplay;
use crate::ApiError;
use crate::object::Members;

/// What all chunks of a stream share, whichever attempt they come from.
#[derive(Default)]
pub(super) struct Head {
    pub(super) identity: OnceLock<Members>,
    pub(super) reasoning_keys: OnceLock<&'static [&'static str]>,
}

impl Head {
    fn completion(&self, object: &str) -> Members {
        self.identity.get().cloned().unwrap_or_default().value("object", object)
    }

    fn with_reasoning(&self, message: Members, text: &Text) -> Members {
        let keys = self.reasoning_keys.get().copied().unwrap_or(&["reasoning_content"]);
        let keys = keys.iter().filter(|_| !text.reasoning.is_empty());
        keys.fold(message, |message, key| message.value(key, &*text.reasoning))
    }
}

fn call_with_rest(call: &Call, envelope: &Envelope) -> Members {
    envelope.call_rests.get(&call.id).into_iter().fold(write_call(call), Members::and)
}

fn choice(key: &str, message: Members, finish_reason: Option<&str>) -> Members {
    Members::default().value("index", 0).raw(key, message).value("finish_reason", finish_reason)
}

pub(super) fn whole(
    head: &Head,
    envelope: &Envelope,
    usage: Option<Value>,
    delivery: &Delivery,
) -> String {
    let Delivery { text, calls, finish_reason } = delivery;
    let no_aside = Aside::default();
    let aside = envelope.asides.last().unwrap_or(&no_aside);
    let content = Some(&*text.prose).filter(|prose| !prose.is_empty() || calls.is_empty());
    let message = Members::default().value("role", "assistant").value("content", content);
    let mut message = head.with_reasoning(message, text).and(&aside.message);
    if !calls.is_empty() {
        message =
            message.list("tool_calls", calls.iter().map(|call| call_with_rest(call, envelope)));
    }
    let choice = choice("message", message, Some(finish_reason)).and(&aside.choice);
    let completion = head.completion("chat.completion").list("choices", [choice]);
    usage
        .into_iter()
        .fold(completion, |all, usage| all.raw("usage", usage))
        .and(&envelope.rest)
        .to_string()
}

/// Writes the events of one streamed answer.
pub struct EventWriter {
    pub(super) head: Arc<Head>,
    pub(super) include_usage: bool,
    pub(super) reasoning_replay: Option<ReasoningReplay>,
    pub(super) held_reasoning: String,
    pub(super) has_begun: bool,
}

impl EventWriter {
    /// The event for some words.
    pub fn text(&mut self, mut text: Text) -> String {
        self.reasoning_replay.inspect(|replay| replay.hold(&mut text, &mut self.held_reasoning));
        self.words(&text)
    }

    fn words(&mut self, text: &Text) -> String {
        let mut delta = self.head.with_reasoning(Members::default(), text);
        if !text.prose.is_empty() {
            delta = delta.value("content", &*text.prose);
        }
        if !std::mem::replace(&mut self.has_begun, true) {
            delta = Members::default().value("role", "assistant").and(&delta);
        }
        event(self.chunk([choice("delta", delta, None)]))
    }

    /// The event that ends a stream which has begun and cannot go on.
    pub fn error(error: &ApiError) -> String {
        event(error.body())
    }

    pub(super) fn end(
        &mut self,
        envelope: &Envelope,
        usage: Option<Value>,
        mut delivery: Delivery,
    ) -> String {
        delivery.text.reasoning.insert_str(0, &self.held_reasoning);
        self.reasoning_replay.inspect(|replay| replay.place(&mut delivery));
        let mut events = String::new();
        if !self.has_begun || !delivery.text.is_empty() {
            events += &self.words(&delivery.text);
        }
        for aside in &envelope.asides {
            events += &event(
                self.chunk([choice("delta", aside.message.clone(), None).and(&aside.choice)]),
            );
        }
        for (index, call) in delivery.calls.iter().enumerate() {
            let call =
                Members::default().value("index", index).and(&call_with_rest(call, envelope));
            let delta = Members::default().list("tool_calls", [call]);
            events += &event(self.chunk([choice("delta", delta, None)]));
        }
        let mut last =
            self.chunk([choice("delta", Members::default(), Some(&delivery.finish_reason))]);
        if let Some(usage) = usage {
            if self.include_usage {
                events += &event(std::mem::replace(&mut last, self.chunk([])));
            }
            last = last.raw("usage", usage);
        }
        events + &event(last.and(&envelope.rest)) + &event("[DONE]")
    }

    fn chunk<const N: usize>(&self, choices: [Members; N]) -> Members {
        self.head.completion("chat.completion.chunk").list("choices", choices)
    }
}

/// Members copied from a pretty-printed reply hold line breaks, which would end the event.
fn event(data: impl Display) -> String {
    format!("data: {}\n\n", data.to_string().replace(['\n', '\r'], " "))
}
