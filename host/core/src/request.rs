//! One request to a model, in a form that belongs to no protocol and no backend.

use std::sync::Arc;

use bytes::Bytes;
use indexmap::IndexMap;
use serde::Serialize;

use crate::{Conversation, TextReplies, ToolSet, ToolSpec, WorkflowRules};

/// Whether the client wants a call.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum ToolChoice {
    /// The model decides.
    #[default]
    Auto,
    /// No call.
    None,
    /// At least one call.
    Required,
}

/// The holder of the API key that a request came with.
#[derive(Debug, Clone, Serialize)]
#[serde(rename_all = "kebab-case")]
pub struct Caller {
    /// The key's name in the config.
    pub name: String,
    /// `None` allows all.
    pub allowed_tools: Option<Vec<String>>,
}

/// What the plugins are told about a request and its latest reply, such as `tool_choice`. `wit/plugin.wit` documents the JSON form.
#[derive(Debug, Clone, Default, Serialize)]
#[serde(rename_all = "kebab-case")]
pub struct Facts {
    /// The model's name.
    pub model: String,
    /// Counts replies from 1.
    pub attempt: u32,
    /// Why the reply ended, once it has.
    pub finish_reason: Option<String>,
    /// Which part of a partial reply a validator is shown.
    pub channel: Option<&'static str>,
    /// Whether the client wants a call.
    pub tool_choice: ToolChoice,
    /// The only tools that may be called; empty if any may.
    pub chosen_tools: Vec<String>,
    /// Whether the client accepts several calls at once.
    pub parallel_calls: bool,
    /// Whether the user has spoken since the last step.
    pub after_user: bool,
    /// What becomes of a reply with no call.
    pub text_replies: TextReplies,
    /// Whether a prompt or a constraint asked the model to write its calls as text.
    pub prompted: bool,
    /// Whether another tool has made the call, so that no model reads its result.
    pub for_program: bool,
    /// The rules of the workflow that is running, if one is.
    pub workflow: Option<WorkflowRules>,
    /// Who asks, if the proxy has keys.
    pub caller: Option<Caller>,
}

/// The members of a request beside its messages, as JSON text, under the names that Chat Completions has for them.
pub type Parameters = IndexMap<String, Bytes>;

/// What a client, a workflow or an evaluation asks of a model. Plugins see it as their `turn`.
///
/// A clone is cheap, and shares each part until that part is changed. So a provider can tell which parts are still
/// the client's, and forward those as they came.
#[derive(Clone, Default)]
pub struct Request {
    /// The messages so far.
    pub conversation: Conversation,
    /// The offered tools.
    pub tools: Arc<ToolSet>,
    /// What the guard and the plugins need to know about the request.
    pub facts: Facts,
    /// All of the request's members but its messages, such as `temperature`.
    pub extra: Arc<Parameters>,
    /// If the client wants its answer in JSON, one tool that has the answer's schema.
    pub reply_format: Option<Arc<ToolSet>>,
}

impl Request {
    /// Whether [`Self::extra`] has this member, and it is not null.
    pub fn has_parameter(&self, name: &str) -> bool {
        self.extra.get(name).is_some_and(|json| json != "null")
    }

    /// Sets a member of [`Self::extra`] to this JSON.
    pub fn set_parameter(&mut self, name: &str, json: impl ToString) {
        Arc::make_mut(&mut self.extra).insert(name.to_owned(), json.to_string().into());
    }

    /// Removes a member of [`Self::extra`].
    pub fn remove_parameter(&mut self, name: &str) {
        Arc::make_mut(&mut self.extra).shift_remove(name);
    }

    /// Offers a tool for answering after the client's tools, if the client leaves the choice to the model.
    pub fn offer_answer_tool(&mut self, tool: &ToolSpec) {
        let is_free_choice =
            self.facts.tool_choice == ToolChoice::Auto && self.facts.chosen_tools.is_empty();
        if is_free_choice && !self.tools.is_empty() && self.tools.get(&tool.name).is_none() {
            self.tools = Arc::new(self.tools.with(tool.clone()));
        }
    }

    /// Whether the model is free to call a tool.
    pub(crate) fn allows_calls(&self) -> bool {
        !self.tools.is_empty() && self.facts.tool_choice != ToolChoice::None
    }

    /// Whether the work is meant to end on a call, so that prose is no answer.
    pub(crate) fn ends_on_call(&self) -> bool {
        let has_terminal_tool =
            self.facts.workflow.as_ref().is_some_and(|rules| !rules.terminal_tools.is_empty());
        has_terminal_tool || self.tools.specs().any(|tool| tool.answer_argument().is_some())
    }

    /// Whether a reply with no call will be refused.
    pub(crate) fn requires_call(&self) -> bool {
        match self.facts.tool_choice {
            ToolChoice::Auto => {
                self.facts.text_replies == TextReplies::Retry && !self.tools.is_empty()
            }
            choice => choice == ToolChoice::Required,
        }
    }
}
