//! The calls made earlier in a conversation.

use serde::Serialize;
use serde_json::Value;

/// Read access to a conversation in any wire format. Most requests never need it, so
/// implementations decode messages only when asked.
pub trait History: Send + Sync {
    /// The `last` steps, or all of them, oldest first.
    fn steps(&self, last: Option<usize>) -> Vec<Step>;

    /// Whether the user's latest words ask for an answer with no call, as a client's request for a
    /// summary of the conversation does.
    fn asks_for_prose(&self) -> bool {
        false
    }

    /// Whether a call to `tool` with such arguments has succeeded.
    fn has_succeeded(&self, tool: &str, wanted: Arguments<'_>) -> bool {
        let fits = |past: &PastCall| {
            let arguments =
                || serde_json::from_str::<Value>(&past.call.arguments).unwrap_or_default();
            match wanted {
                Arguments::Any => true,
                Arguments::Including(key, value) => arguments().get(key) == Some(value),
            }
        };
        self.steps(None)
            .iter()
            .flat_map(|step| &step.calls)
            .any(|past| past.succeeded && past.call.name == tool && fits(past))
    }
}

/// What is asked of an earlier call's arguments.
#[derive(Debug, Clone, Copy, Hash)]
pub enum Arguments<'a> {
    /// Nothing.
    Any,
    /// That this key has this value.
    Including(&'a str, &'a Value),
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
    /// Whether it has a result that is no error.
    pub succeeded: bool,
}
