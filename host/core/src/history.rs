//! The calls made earlier in a conversation.

use serde::Serialize;

/// Read access to a conversation in any wire format. Most requests never need it, so
/// implementations decode messages only when asked.
pub trait History: Send + Sync {
    /// The `last` steps, or all of them, oldest first.
    fn steps(&self, last: Option<usize>) -> Vec<Step>;
}

/// An assistant message with calls, and what came of them.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub struct Step {
    /// Whether the user spoke between the previous step and this one.
    pub after_user: bool,
    /// In the order in which they were made.
    pub calls: Vec<PastCall>,
}

/// A call in the history.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
pub struct PastCall {
    /// The call.
    #[serde(flatten)]
    pub call: crate::Call,
    /// The text of its result.
    pub result: Option<String>,
    /// Whether it has a result that is not flagged as an error.
    pub succeeded: bool,
}
