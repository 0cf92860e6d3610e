//! One message of a conversation.

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use crate::{Call, Meta};

/// Who has written a message. This is not always its role on the wire, where a nudge is sent as a user's message.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Source {
    /// The system prompt, or a later instruction from the application.
    #[default]
    System,
    /// The user.
    User,
    /// The model, in an earlier reply.
    Model,
    /// A tool, as the result of a call.
    Tool,
    /// forgeguard itself, in a nudge or a notice.
    Guard,
}

/// How the call behind a tool's result has ended.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum ResultStatus {
    /// It succeeded. Every message that is no result has this status too.
    #[default]
    Succeeded,
    /// The tool or the client says that it failed.
    Failed,
    /// The client does not say, and the text reads like an error.
    SeemsFailed,
}

/// A part of a message that is not text.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Attachment {
    /// The URL of an image that a tool has returned.
    Image(String),
    /// An image, a file or a sound, as the client has encoded it.
    Encoded(Bytes),
}

/// The key of `provider_data` that holds a signed or encrypted copy of the reasoning. It goes when that is cut.
pub const SIGNED_REASONING: &str = "signed_reasoning";
/// The key of `provider_data` that holds the role, if that is not the usual one for the source.
pub const ROLE: &str = "role";

/// A decoded message.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Message {
    /// Who has written it.
    pub source: Source,
    /// Its text.
    pub text: String,
    /// Its images and files.
    pub attachments: Vec<Attachment>,
    /// The calls that the model makes in it.
    pub calls: Vec<Call>,
    /// The model's reasoning.
    pub reasoning: String,
    /// What the backend must get back with it, such as the signature of its reasoning. Providers own its keys.
    pub provider_data: Meta,
    /// For a result, or a nudge in its place, the id of the call. An empty id stands for any call.
    pub call_id: Option<String>,
    /// For a result, how the call has ended.
    pub status: ResultStatus,
    /// For a result that compaction has not cut yet, the keys under which its tool had something remembered.
    pub remembered: Vec<String>,
    /// For a notice that compaction has written, the number of steps that it replaces.
    pub replaced_steps: usize,
}

impl Message {
    /// A message that has only text.
    pub fn new(source: Source, text: impl Into<String>) -> Self {
        Self { source, text: text.into(), ..Self::default() }
    }

    /// The model's words and calls.
    pub fn model(text: impl Into<String>, calls: Vec<Call>) -> Self {
        Self { calls, ..Self::new(Source::Model, text) }
    }

    /// The result of the call with this id.
    pub fn result(call_id: &str, text: impl Into<String>, is_error: bool) -> Self {
        let status = if is_error { ResultStatus::Failed } else { ResultStatus::Succeeded };
        Self { call_id: Some(call_id.to_owned()), status, ..Self::new(Source::Tool, text) }
    }

    /// The role that it is sent in, as Chat Completions names it.
    pub fn role(&self) -> &str {
        let usual = match self.source {
            _ if self.call_id.is_some() => "tool",
            Source::System => "system",
            Source::Model => "assistant",
            Source::User | Source::Tool | Source::Guard => "user",
        };
        self.provider_data.get(ROLE).and_then(|role| role.as_str()).unwrap_or(usual)
    }

    /// Whether it makes calls, or is the result of one.
    pub(crate) fn is_step(&self) -> bool {
        self.call_id.is_some() || !self.calls.is_empty()
    }

    /// Whether it is the result of a call that failed, or seems to have.
    pub fn is_error(&self) -> bool {
        self.status != ResultStatus::Succeeded
    }
}
