//! Writes a Chat Completions answer.

use std::fmt::Display;
use std::sync::{Arc, OnceLock};

use forgeguard_core::{Call, Delivery, Text};

use super::decode::{Aside, Envelope};
use super::message::write_call;
use crate::answer::{Ending, Format};
use crate::object::Members;
use crate::{ApiError, Protocol};

/// What all chunks of a stream share, whichever attempt they come from.
#[derive(Default)]
pub(crate) struct Head {
    identity: OnceLock<Members>,
    reasoning_keys: OnceLock<&'static [&'static str]>,
}

impl Head {
    pub(crate) fn learn(&self, envelope: &Envelope) {
        if let Some(identity) = &envelope.identity {
            self.identity.get_or_init(|| identity.clone());
        }
        if !envelope.reasoning_keys.is_empty() {
            self.reasoning_keys.get_or_init(|| envelope.reasoning_keys);
        }
    }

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

pub(crate) struct Answer {
    head: Arc<Head>,
    include_usage: bool,
    has_begun: bool,
}

impl Answer {
    pub(crate) fn new(head: Arc<Head>, include_usage: bool) -> Self {
        Self { head, include_usage, has_begun: false }
    }

    fn chunk<const N: usize>(&self, choices: [Members; N]) -> Members {
        self.head.completion("chat.completion.chunk").list("choices", choices)
    }
}

impl Format for Answer {
    fn whole(&mut self, Ending { delivery, envelope, usage, .. }: &Ending<'_>) -> String {
        let Delivery { text, calls, finish_reason } = delivery;
        let no_aside = Aside::default();
        let aside = envelope.asides.last().unwrap_or(&no_aside);
        let content = Some(&*text.prose).filter(|prose| !prose.is_empty() || calls.is_empty());
        let message = Members::default().value("role", "assistant").value("content", content);
        let mut message = self.head.with_reasoning(message, text).and(&aside.message);
        if !calls.is_empty() {
            message =
                message.list("tool_calls", calls.iter().map(|call| call_with_rest(call, envelope)));
        }
        let choice = choice("message", message, Some(finish_reason)).and(&aside.choice);
        let completion = self.head.completion("chat.completion").list("choices", [choice]);
        usage
            .iter()
            .fold(completion, |all, usage| all.raw("usage", usage))
            .and(&envelope.rest)
            .to_string()
    }

    fn text(&mut self, text: &Text) -> String {
        let mut delta = self.head.with_reasoning(Members::default(), text);
        if !text.prose.is_empty() {
            delta = delta.value("content", &*text.prose);
        }
        if !std::mem::replace(&mut self.has_begun, true) {
            delta = Members::default().value("role", "assistant").and(&delta);
        }
        event(self.chunk([choice("delta", delta, None)]))
    }

    fn end(&mut self, Ending { delivery, envelope, usage, .. }: &Ending<'_>) -> String {
        let mut events = String::new();
        if !self.has_begun || !delivery.text.is_empty() {
            events += &self.text(&delivery.text);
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

    fn error(&mut self, error: &ApiError) -> String {
        event(error.body(Protocol::Chat))
    }

    fn keep_alive(&mut self) -> String {
        ": waiting\n\n".to_owned()
    }
}

/// Members copied from a pretty-printed reply hold line breaks, which would end the event.
fn event(data: impl Display) -> String {
    format!("data: {}\n\n", data.to_string().replace(['\n', '\r'], " "))
}
