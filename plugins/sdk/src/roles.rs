//! The traits that a plugin implements, other than the parser's.

use serde_json::Value;

use crate::{About, Call, Output, Problem, ToolSpec, Turn};

/// What every plugin implements.
pub trait Plugin {
    /// Called at load. An error, such as a setting that makes no sense, refuses the plugin.
    fn about() -> Result<About, String>;
}

/// A validator's answer.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub enum Verdict {
    /// No objection.
    Accept,
    /// Replaces all the calls with at least one. Only the repair phase may rewrite.
    Rewrite(Vec<Call>),
    /// Refuses the whole reply, for at least one reason.
    Reject(Vec<Problem>),
}

/// Rejects if there is any problem, and accepts otherwise.
impl FromIterator<Problem> for Verdict {
    fn from_iter<I: IntoIterator<Item = Problem>>(problems: I) -> Self {
        let problems = Vec::from_iter(problems);
        if problems.is_empty() { Self::Accept } else { Self::Reject(problems) }
    }
}

/// Repairs or judges a reply. If it panics, the reply is not delivered.
pub trait Validator: Plugin {
    /// `text` is the visible answer, without reasoning or the markup of calls.
    fn validate(text: &str, calls: Vec<Call>, turn: &Turn) -> Verdict;
}

/// Writes what the model reads.
pub trait Nudge: Plugin {
    /// `plugin.wit` lists the kinds and their data. `None` leaves it to the next nudge.
    fn render(kind: &str, data: &Value, turn: &Turn) -> Option<String>;
}

/// Offers tools and runs them.
pub trait Tool: Plugin {
    /// The tools that it offers.
    fn specs() -> Vec<ToolSpec>;

    /// Runs a call to one of them.
    fn run(call: &Call, turn: &Turn) -> Output;
}

/// Changes a tool's result before the model reads it.
pub trait Filter: Plugin {
    /// Returns what the model gets in place of `output`.
    fn apply(call: &Call, output: Output, turn: &Turn) -> Output;
}
