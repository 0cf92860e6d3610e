//! What the operator decides about the guard loop.

use serde::Serialize;

/// The operator's settings for the guard loop: its retry budgets, and what it accepts.
#[derive(Debug, Clone, Copy)]
pub struct Rules {
    /// Retries for any reason. A request costs at most one inference more than this, and a few for internal calls.
    pub max_retries: u32,
    /// Retries for faulty arguments.
    pub max_tool_errors: u32,
    /// Retries for calls that come before a required step. With `None` these count towards `max_retries`.
    pub max_early_calls: Option<u32>,
    /// Whether parsers look for calls in text that nobody asked to be written so.
    pub rescue: bool,
    /// What becomes of a reply with no call.
    pub text_replies: TextReplies,
    /// What the client gets when the retries are spent.
    pub on_exhausted: OnExhausted,
    /// Whether old steps are shortened when a request would not fit the context.
    pub compacts: bool,
}

impl Default for Rules {
    fn default() -> Self {
        Self {
            max_retries: 3,
            max_tool_errors: 2,
            max_early_calls: None,
            rescue: true,
            text_replies: TextReplies::Auto,
            on_exhausted: OnExhausted::Text,
            compacts: false,
        }
    }
}

/// What becomes of a reply with no call. The validators apply it.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum TextReplies {
    /// A real answer is accepted. Other text, such as an empty reply, is retried.
    #[default]
    Auto,
    /// It is retried.
    Retry,
    /// It is accepted.
    Accept,
}

/// What the client gets when the retries are spent.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum OnExhausted {
    /// The model's words, and a notice that no call was made.
    Text,
    /// An error.
    Error,
    /// The last calls if all their problems are waivable, and otherwise text.
    Pass,
}
