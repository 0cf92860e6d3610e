//! Writes a Chat Completions answer.

use std::fmt::Display;
use std::sync::Arc;

use forgeguard_core::{Call, Delivery, Text, ToolSet};

use super::Chat;
use crate::answer::{AnswerFormat, FinalAnswer, Passthrough};
use crate::chat::decode::{ChoiceExtras, Envelope};
use crate::chat::message::write_call;
use crate::object::JsonObject;
use crate::{ApiError, Protocol};

impl Passthrough {
    fn completion(&self, object: &str) -> JsonObject {
        self.identity.get().cloned().unwrap_or_default().value("object", object)
    }

    fn with_reasoning(&self, message: JsonObject, text: &Text) -> JsonObject {
        let keys = self.reasoning_keys.get().copied().unwrap_or(&["reasoning_content"]);
        let keys = keys.iter().filter(|_| !text.reasoning.is_empty());
        keys.fold(message, |message, key| message.value(key, &*text.reasoning))
    }
}

fn choice(key: &str, message: JsonObject, finish_reason: Option<&str>) -> JsonObject {
    JsonObject::default().value("index", 0).raw(key, message).value("finish_reason", finish_reason)
}

pub(crate) struct Answer {
    passthrough: Arc<Passthrough>,
    tools: Arc<ToolSet>,
    include_usage: bool,
    has_begun: bool,
}

impl Answer {
    pub(crate) fn new(
        passthrough: Arc<Passthrough>,
        tools: Arc<ToolSet>,
        include_usage: bool,
    ) -> Self {
        Self { passthrough, tools, include_usage, has_begun: false }
    }

    fn call(&self, call: &Call, envelope: &Envelope) -> JsonObject {
        let is_custom = self.tools.get(&call.name).is_some_and(|tool| tool.is("custom"));
        envelope
            .call_extras
            .get(&call.id)
            .into_iter()
            .fold(write_call(call, is_custom), JsonObject::and)
    }

    fn chunk<const N: usize>(&self, choices: [JsonObject; N]) -> JsonObject {
        self.passthrough.completion("chat.completion.chunk").list("choices", choices)
    }
}

impl AnswerFormat for Answer {
    fn follow(&mut self, passthrough: Arc<Passthrough>) {
        if !self.has_begun {
            self.passthrough = passthrough;
        }
    }

    fn whole(&mut self, FinalAnswer { delivery, envelope, usage, .. }: &FinalAnswer<'_>) -> String {
        let Delivery { text, calls, finish_reason, .. } = delivery;
        let no_extras = ChoiceExtras::default();
        let extras = envelope.choice_extras.last().unwrap_or(&no_extras);
        let content = Some(&*text.prose).filter(|prose| !prose.is_empty() || calls.is_empty());
        let message = JsonObject::default().value("role", "assistant").value("content", content);
        let mut message = self.passthrough.with_reasoning(message, text).and(&extras.message);
        if !calls.is_empty() {
            message =
                message.list("tool_calls", calls.iter().map(|call| self.call(call, envelope)));
        }
        let choice = choice("message", message, Some(finish_reason)).and(&extras.choice);
        let completion = self.passthrough.completion("chat.completion").list("choices", [choice]);
        usage
            .iter()
            .fold(completion, |all, usage| all.raw("usage", usage))
            .and(&envelope.rest)
            .to_string()
    }

    fn text(&mut self, text: &Text) -> String {
        let mut delta = self.passthrough.with_reasoning(JsonObject::default(), text);
        if !text.prose.is_empty() {
            delta = delta.value("content", &*text.prose);
        }
        if !std::mem::replace(&mut self.has_begun, true) {
            delta = JsonObject::default().value("role", "assistant").and(&delta);
        }
        event(self.chunk([choice("delta", delta, None)]))
    }

    fn end(&mut self, FinalAnswer { delivery, envelope, usage, .. }: &FinalAnswer<'_>) -> String {
        let mut events = String::new();
        if !self.has_begun || !delivery.text.is_empty() {
            events += &self.text(&delivery.text);
        }
        for extras in &envelope.choice_extras {
            events += &event(
                self.chunk([choice("delta", extras.message.clone(), None).and(&extras.choice)]),
            );
        }
        for (index, call) in delivery.calls.iter().enumerate() {
            let call = JsonObject::default().value("index", index).and(&self.call(call, envelope));
            let delta = JsonObject::default().list("tool_calls", [call]);
            events += &event(self.chunk([choice("delta", delta, None)]));
        }
        let mut last =
            self.chunk([choice("delta", JsonObject::default(), Some(&delivery.finish_reason))]);
        if let Some(usage) = usage {
            if self.include_usage {
                events += &event(std::mem::replace(&mut last, self.chunk([])));
            }
            last = last.raw("usage", usage);
        }
        events + &event(last.and(&envelope.rest)) + &event("[DONE]")
    }

    fn error(&mut self, error: &ApiError) -> String {
        event(Chat.error_body(error))
    }

    fn keep_alive(&mut self) -> String {
        ": waiting\n\n".to_owned()
    }
}

/// Members copied from a pretty-printed reply hold line breaks, which would end the event.
fn event(data: impl Display) -> String {
    let mut event = format!("data: {data}");
    if memchr::memchr2(b'\n', b'\r', event.as_bytes()).is_some() {
        event = event.replace(['\n', '\r'], " ");
    }
    event + "\n\n"
}
