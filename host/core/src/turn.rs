//! The request being served, as plugins see it.

use std::sync::Arc;

use serde::Serialize;

use crate::{History, TextReplies, ToolSet, WorkflowRules};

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

/// Whose key a request came with.
#[derive(Debug, Clone, Serialize)]
#[serde(rename_all = "kebab-case")]
pub struct Caller {
    /// The key's name in the config.
    pub name: String,
    /// `None` allows all.
    pub allowed_tools: Option<Vec<String>>,
}

/// Small facts about the request and the reply at hand. `wit/plugin.wit` documents the JSON form.
#[derive(Debug, Clone, Default, Serialize)]
#[serde(rename_all = "kebab-case")]
pub struct Facts {
    /// The model's name.
    pub model: String,
    /// Counts replies from 1.
    pub attempt: u32,
    /// Why the reply ended, once it has.
    pub finish_reason: Option<String>,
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

/// Everything that a plugin may ask about a request.
#[derive(Clone)]
pub struct Turn {
    /// The offered tools.
    pub tools: Arc<ToolSet>,
    /// The conversation so far.
    pub history: Arc<dyn History>,
    /// The rest.
    pub facts: Facts,
}

impl Turn {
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
