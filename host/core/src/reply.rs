//! What a model answers.

use crate::{Call, Meta};

/// The `finish_reason` of a reply whose call the backend itself failed to parse.
pub const MALFORMED_CALL: &str = "malformed_call";

/// A model's reply, whole or so far.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Reply {
    /// Text as the model wrote it.
    pub content: String,
    /// Reasoning that the backend set apart.
    pub reasoning: String,
    /// Calls that the backend recognised.
    pub calls: Vec<Call>,
    /// Why it ended, in the words of the Chat Completions API.
    pub finish_reason: Option<String>,
    /// What the backend must get back with this reply; see [`Message`](crate::Message).
    pub provider_data: Meta,
}

/// A reply's text as the client gets it, with the reasoning set apart.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Text {
    /// The visible answer.
    pub prose: String,
    /// The reasoning behind it.
    pub reasoning: String,
}

impl Text {
    /// Whether there is nothing to send.
    pub fn is_empty(&self) -> bool {
        self.prose.is_empty() && self.reasoning.is_empty()
    }
}
