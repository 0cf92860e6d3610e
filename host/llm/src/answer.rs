//! Writes the client's answer in the client's protocol.

use std::fmt::Display;
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};

use forgeguard_core::{Delivery, Text};
use serde_json::Value;

use crate::ApiError;
use crate::chat::ReasoningReplay;
use crate::chat::decode::Envelope;
use crate::object::JsonObject;
use crate::protocol::responses::Keeper;

/// What reaches the client's answer from the backend without passing the guard, whichever attempt it comes from.
#[derive(Default)]
pub(crate) struct Passthrough {
    /// The name that the backend is sent.
    pub(crate) model: String,
    /// The backend's own name.
    pub(crate) backend: Arc<str>,
    /// The completion's `id`, `created` and `model`.
    pub(crate) identity: OnceLock<JsonObject>,
    pub(crate) reasoning_keys: OnceLock<&'static [&'static str]>,
    /// The head of the reply, if the backend speaks the client's protocol and that is not Chat Completions.
    pub(crate) start: OnceLock<Value>,
    /// In that case, the blocks that the guard does not read, such as signed thinking.
    pub(crate) blocks: Mutex<Vec<Value>>,
}

impl Passthrough {
    pub(crate) fn learn(&self, envelope: &Envelope) {
        if let Some(identity) = &envelope.identity {
            self.identity.get_or_init(|| identity.clone());
        }
        if !envelope.reasoning_keys.is_empty() {
            self.reasoning_keys.get_or_init(|| envelope.reasoning_keys);
        }
    }

    pub(crate) fn blocks(&self) -> MutexGuard<'_, Vec<Value>> {
        self.blocks.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// The backend that some words of an answer come from.
#[derive(Clone)]
pub struct Author {
    pub(crate) passthrough: Arc<Passthrough>,
    pub(crate) reasoning_replay: Option<ReasoningReplay>,
}

impl Author {
    /// The backend's name.
    pub fn name(&self) -> &str {
        &self.passthrough.backend
    }

    /// The prose that a [`Writer`] makes of `streamed`, and then of the `rest` if the answer has an end.
    pub fn whole_prose(&self, mut streamed: Text, rest: Option<&Delivery>) -> String {
        let Some(mut rest) = rest.cloned() else { return streamed.prose };
        if let Some(replay) = self.reasoning_replay {
            let mut held = String::new();
            replay.hold(&mut streamed, &mut held);
            rest.text.reasoning.insert_str(0, &held);
            replay.place(&mut rest);
        }
        streamed.prose + &rest.text.prose
    }
}

/// All that the end of an answer is written from.
pub struct FinalAnswer<'a> {
    pub(crate) delivery: Delivery,
    pub(crate) envelope: &'a Envelope,
    /// In the form of Chat Completions.
    pub(crate) usage: Option<Value>,
    /// The last reply as it came, if the backend speaks the client's protocol and that is not Chat Completions.
    pub(crate) native: Option<&'a Value>,
}

/// How one protocol writes an answer. Each string but that of `whole` is a part of a stream.
pub(crate) trait AnswerFormat: Send {
    /// Another backend has taken over. What the client has been told of the answer's identity stays.
    fn follow(&mut self, _: Arc<Passthrough>) {}
    /// For a protocol whose clients can refer to an earlier answer.
    fn keep_with(&mut self, _: Keeper) {}
    fn whole(&mut self, ending: &FinalAnswer<'_>) -> String;
    fn text(&mut self, text: &Text) -> String;
    fn end(&mut self, ending: &FinalAnswer<'_>) -> String;
    fn error(&mut self, error: &ApiError) -> String;
    fn keep_alive(&mut self) -> String;
}

/// Writes one answer, whole or as events.
pub struct Writer {
    pub(crate) format: Box<dyn AnswerFormat>,
    pub(crate) author: Author,
    pub(crate) held_reasoning: String,
}

impl Writer {
    /// Says whose words follow.
    pub fn follow(&mut self, author: Author) {
        if !Arc::ptr_eq(&author.passthrough, &self.author.passthrough) {
            self.format.follow(Arc::clone(&author.passthrough));
            self.author = author;
        }
    }

    /// Has the answer stored once it is whole, unless the client has asked for that not to be.
    pub fn keep_with(&mut self, keeper: Keeper) {
        self.format.keep_with(keeper);
    }

    /// The body of an answer that is not streamed.
    pub fn whole(mut self, ending: FinalAnswer<'_>) -> String {
        let ending = self.place_reasoning(ending);
        self.format.whole(&ending)
    }

    /// The events for some words.
    pub fn text(&mut self, mut text: Text) -> String {
        self.author
            .reasoning_replay
            .inspect(|replay| replay.hold(&mut text, &mut self.held_reasoning));
        self.format.text(&text)
    }

    /// The last events.
    pub fn end(&mut self, ending: FinalAnswer<'_>) -> String {
        let ending = self.place_reasoning(ending);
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

    fn place_reasoning<'a>(&self, mut ending: FinalAnswer<'a>) -> FinalAnswer<'a> {
        ending.delivery.text.reasoning.insert_str(0, &self.held_reasoning);
        self.author.reasoning_replay.inspect(|replay| replay.place(&mut ending.delivery));
        ending
    }
}

impl FinalAnswer<'_> {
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
