//! The preparer role.

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use crate::{Call, Plugin, Source, ToolSpec, Turn};

/// Changes a request before the backend gets it. If it panics, the request is not sent.
pub trait Preparer: Plugin {
    /// Returns the edits to make, in order.
    fn prepare(input: &Preparation, turn: &Turn) -> Vec<Edit>;
}

/// What a preparer is told, beside what it can ask of the [`Turn`].
#[derive(Debug, Clone, Deserialize)]
#[non_exhaustive]
pub struct Preparation {
    /// Where the request goes.
    pub backend: Backend,
    /// What the backend has said around each phrase of [`About::refusals`](crate::About::refusals), in lower case.
    pub refusals: Vec<String>,
    /// The request's members other than its messages and tools, as Chat Completions names them.
    pub parameters: Map<String, Value>,
}

/// The server that a request goes to.
#[derive(Debug, Clone, Deserialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub struct Backend {
    /// Its kind, as `--backend` names it.
    pub kind: String,
    /// The model's name, as the server is sent it.
    pub model: String,
    /// The size of the model's context, if it is known.
    pub context_tokens: Option<u64>,
    /// What it gets wrong with no word of refusal. `plugin.wit` lists the names.
    pub quirks: Vec<String>,
}

/// A change to the request. An index is that of a [`Message`](crate::Message), whatever earlier edits have done.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
#[allow(missing_docs, reason = "each variant's line explains its fields")]
pub enum Edit {
    /// Changes some parts of a message.
    ReplaceMessage(MessageChange),
    /// Leaves a message out.
    DropMessage { index: usize },
    /// Moves a message's text, calls and attachments `into` another.
    MergeMessage { index: usize, into: usize },
    /// Adds a message `before` an index, or else at the end.
    AddMessage { source: Source, text: String, before: Option<usize> },
    /// Adds a message in which the model makes these calls, `before` an index.
    AddCalls { calls: Vec<Call>, before: usize },
    /// Shows the model another description or schema. Calls are still checked against the client's schema.
    ReplaceTool { name: String, description: Option<String>, parameters: Option<Value> },
    /// Does not tell the model of a tool. A valid call to it is still delivered.
    HideTool { name: String },
    /// Tells the model of one more tool. A repair must rewrite the calls to it, unless it has `becomes-text`.
    AddTool(ToolSpec),
    /// Sets a parameter, such as `temperature`. A null removes it.
    SetParameter { name: String, value: Value },
}

/// The parts of a message to change. Those that are `None` stay as they are.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "kebab-case")]
#[non_exhaustive]
pub struct MessageChange {
    /// Which message.
    pub index: usize,
    /// Its new text.
    pub text: Option<String>,
    /// Its new calls.
    pub calls: Option<Vec<Call>>,
    /// The id of the call that it answers.
    pub call_id: Option<String>,
    /// Its new source, and so its role. This also drops its reasoning.
    pub source: Option<Source>,
    /// Leaves out its reasoning, which may be signed and so cannot be edited.
    pub drop_reasoning: bool,
}

impl MessageChange {
    /// Changes nothing yet in the message with this index.
    pub fn new(index: usize) -> Self {
        Self { index, ..Self::default() }
    }
}

impl Edit {
    /// Gives a message another text.
    pub fn replace_text(index: usize, text: impl Into<String>) -> Self {
        Self::ReplaceMessage(MessageChange { text: Some(text.into()), ..MessageChange::new(index) })
    }
}
