//! What the host offers to a plugin.

use std::ops::Range;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::bindings::{convert_all, host};
use crate::{Call, Problem, ToolSpec};

/// The table `[plugins.NAME.settings]` of the config file, which is empty if there is none.
/// Read it in [`Plugin::about`](crate::Plugin::about) too, so that a mistake stops start-up.
pub fn settings<T: DeserializeOwned>() -> Result<T, String> {
    serde_json::from_str(&host::settings()).map_err(|error| {
        // The position is in the host's JSON, which the operator never sees.
        let position = format!(" at line {} column {}", error.line(), error.column());
        error.to_string().trim_end_matches(&position).to_owned()
    })
}

/// Records what the plugin repaired.
pub fn note(code: &str, message: &str) {
    host::note(code, message);
}

/// The bytes of `text` that hold one of the operator's secrets, in order.
pub fn find_secrets(text: &str) -> Vec<Range<usize>> {
    host::find_secrets(text).into_iter().map(|(start, end)| start as usize..end as usize).collect()
}

/// The request being served. Each method copies only what it returns.
pub struct Turn<'a>(pub(crate) &'a host::Turn);

impl Turn<'_> {
    /// The offered tools, in the order of the request.
    pub fn tool_names(&self) -> Vec<String> {
        self.0.tool_names()
    }

    /// The offered tool with exactly this name.
    pub fn tool(&self, name: &str) -> Option<ToolSpec> {
        self.0.tool(name).map(ToolSpec::from)
    }

    /// How a call fails its tool's JSON Schema: `unknown-tool`, `malformed-arguments`, or
    /// `invalid-arguments` with the `meta` keys `path`, `keyword`, `value` and `schema`.
    pub fn check(&self, call: &Call) -> Vec<Problem> {
        convert_all(self.0.check(&call.clone().into()))
    }

    /// The conversation's earlier steps, oldest first: all of them, or the `last` few.
    pub fn history(&self, last: Option<u32>) -> Vec<Step> {
        from_host(&self.0.history(last))
    }

    /// The conversation, oldest first: all of its messages, or the `last` few.
    ///
    /// # Panics
    ///
    /// Unless the plugin declares [`Need::Conversation`](crate::Need::Conversation).
    #[expect(
        clippy::expect_used,
        reason = "a validator must not take a denial for an empty conversation"
    )]
    pub fn messages(&self, last: Option<u32>) -> Vec<Message> {
        from_host(&self.0.messages(last).expect("the conversation is readable"))
    }

    /// Whether a call to `tool` has ever succeeded, with this value for this argument if one is given.
    pub fn has_succeeded(&self, tool: &str, argument: Option<(&str, &Value)>) -> bool {
        let argument = argument.map(|(key, value)| (key, value.to_string()));
        self.0.has_succeeded(tool, argument.as_ref().map(|(key, value)| (*key, value.as_str())))
    }

    /// Small facts about the request and the reply at hand.
    pub fn facts(&self) -> Facts {
        from_host(&self.0.facts())
    }
}

#[expect(clippy::expect_used, reason = "a validator must not go on with made-up facts")]
pub(crate) fn from_host<T: DeserializeOwned>(json: &str) -> T {
    serde_json::from_str(json).expect("the host keeps to the contract")
}

/// Whether the client wants a call.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum ToolChoice {
    /// The model decides.
    #[default]
    Auto,
    /// No call.
    None,
    /// At least one call.
    Required,
}

/// What the operator wants done with a reply that has no call.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum TextReplies {
    /// Accept an answer, and retry what is none.
    #[default]
    Auto,
    /// Retry it.
    Retry,
    /// Accept it.
    Accept,
}

/// Small facts about the request and the reply at hand.
#[derive(Debug, Clone, Default, Deserialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub struct Facts {
    /// The model's name in the request.
    pub model: String,
    /// 1 for the first reply, 2 for the first retry, and so on.
    pub attempt: u32,
    /// Why the reply ended, once it has.
    pub finish_reason: Option<String>,
    /// For a validator of partial replies, whether its text is the `"content"` or the `"reasoning"`.
    pub channel: Option<String>,
    /// Whether the client wants a call.
    pub tool_choice: ToolChoice,
    /// The only tools that may be called; empty if any may.
    pub chosen_tools: Vec<String>,
    /// Whether the client accepts several calls at once.
    pub parallel_calls: bool,
    /// Whether the user has spoken since the last step.
    pub after_user: bool,
    /// What to do with a reply that has no call.
    pub text_replies: TextReplies,
    /// Whether a prompt or a constraint asked the model to write its calls as text.
    pub prompted: bool,
    /// Whether another tool has made the call. Its result should be whole or an error, never a page.
    pub for_program: bool,
    /// A workflow's rules, in the form of the `[policy]` table.
    pub workflow: Option<Value>,
    /// Who asks, if the proxy has keys.
    pub caller: Option<Caller>,
}

/// Whose key a request came with.
#[derive(Debug, Clone, Deserialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub struct Caller {
    /// The key's name in the config.
    pub name: String,
    /// `None` allows all.
    pub allowed_tools: Option<Vec<String>>,
}

impl Facts {
    /// Whether something other than the model ended the reply.
    pub fn was_cut_off(&self) -> bool {
        matches!(
            self.finish_reason.as_deref(),
            Some("length" | "content_filter" | "abort" | "error")
        )
    }
}

/// An earlier assistant message with calls, and what came of them.
#[derive(Debug, Clone, Deserialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub struct Step {
    /// Whether the user spoke between the previous step and this one.
    pub after_user: bool,
    /// In the order in which they were made.
    pub calls: Vec<PastCall>,
}

/// A call in the history.
#[derive(Debug, Clone, Deserialize)]
#[non_exhaustive]
pub struct PastCall {
    /// The tool.
    pub name: String,
    /// As JSON text.
    pub arguments: String,
    /// The text of its result.
    pub result: Option<String>,
    /// Whether it has a result that is no error.
    pub succeeded: bool,
}

/// Who has written a message.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum Source {
    /// The system prompt, or a later instruction from the application.
    System,
    /// The user.
    User,
    /// The model, in an earlier reply.
    Model,
    /// A tool, as the result of a call.
    Tool,
    /// forgeguard itself, in a workflow's notice or summary.
    Guard,
}

/// A message of the conversation.
#[derive(Debug, Clone, Deserialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub struct Message {
    /// Its place in the whole conversation, from 0.
    pub index: usize,
    /// Who has written it.
    pub source: Source,
    /// The role that it is sent in, as Chat Completions names it.
    pub role: String,
    /// Its text.
    pub text: String,
    /// The model's reasoning.
    pub reasoning: String,
    /// The calls that the model makes in it.
    pub calls: Vec<Call>,
    /// For a result, the id of its call.
    pub call_id: Option<String>,
    /// Whether it is the result of a call that failed.
    pub is_error: bool,
    /// How many images and files it has.
    pub attachments: usize,
}
