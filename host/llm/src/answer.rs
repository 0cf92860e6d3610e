//! Writes the client's answer in the client's protocol.

use std::fmt::Display;

use forgeguard_core::{Delivery, Text};
use serde_json::Value;

use crate::chat::ReasoningReplay;
use crate::chat::decode::Envelope;
use crate::{ApiError, Exchange};

/// How a request has ended.
pub(crate) struct Ending<'a> {
    pub(crate) delivery: Delivery,
    pub(crate) envelope: &'a Envelope,
    /// In the form of Chat Completions.
    pub(crate) usage: Option<Value>,
    /// The last reply as it came, if the backend speaks the client's protocol and that is Messages.
    pub(crate) native: Option<&'a Value>,
}

/// One protocol's forms. All but `whole` return server-sent events.
pub(crate) trait Format: Send {
    fn whole(&mut self, ending: &Ending<'_>) -> String;
    fn text(&mut self, text: &Text) -> String;
    fn end(&mut self, ending: &Ending<'_>) -> String;
    fn error(&mut self, error: &ApiError) -> String;
    fn keep_alive(&mut self) -> String;
}

/// Writes one answer, whole or as events.
pub struct Writer {
    pub(crate) format: Box<dyn Format>,
    pub(crate) reasoning_replay: Option<ReasoningReplay>,
    pub(crate) held_reasoning: String,
}

impl Writer {
    /// The body of an answer that is not streamed.
    pub fn whole(mut self, exchange: &Exchange, delivery: Delivery) -> String {
        let ending = self.ending(exchange, delivery);
        self.format.whole(&ending)
    }

    /// The events for some words.
    pub fn text(&mut self, mut text: Text) -> String {
        self.reasoning_replay.inspect(|replay| replay.hold(&mut text, &mut self.held_reasoning));
        self.format.text(&text)
    }

    /// The last events.
    pub fn end(&mut self, exchange: &Exchange, delivery: Delivery) -> String {
        let ending = self.ending(exchange, delivery);
        self.format.end(&ending)
    }

    /// The events that end a stream which has begun and cannot go on.
    pub fn error(&mut self, error: &ApiError) -> String {
        self.format.error(error)
    }

    /// Says nothing, in a way that resets the client's idle timer.
    pub fn keep_alive(&mut self) -> String {
        self.format.keep_alive()
    }

    fn ending<'a>(&self, exchange: &'a Exchange, mut delivery: Delivery) -> Ending<'a> {
        delivery.text.reasoning.insert_str(0, &self.held_reasoning);
        self.reasoning_replay.inspect(|replay| replay.place(&mut delivery));
        exchange.ending(delivery)
    }
}

impl Ending<'_> {
    pub(crate) fn tokens(&self, pointer: &str) -> u64 {
        self.usage.as_ref().and_then(|usage| usage.pointer(pointer)?.as_u64()).unwrap_or(0)
    }

    /// Adds what the retries cost, if there were any.
    pub(crate) fn with_retries(&self, mut usage: Value) -> Value {
        if let Some(retries) = self.usage.as_ref().and_then(|usage| usage.get("retries")) {
            usage["retries"] = retries.clone();
        }
        usage
    }
}

pub(crate) fn named_event(name: &str, data: impl Display) -> String {
    format!("event: {name}\ndata: {data}\n\n")
}
