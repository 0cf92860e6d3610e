//! The text of a request, as the dashboard shows it.

use forgeguard_core::{Action, Call, Event, Reply, Report, abridged};
use serde::{Deserialize, Serialize};

/// Of a reply's reasoning, of its text, and of its calls together. Each has its own, so that none crowds out another.
const MAX_PART_CHARS: usize = 8000;
const MAX_CALLS: usize = 32;
const MAX_REMARK_CHARS: usize = 1000;
const MAX_DETAILS: usize = 64;

#[derive(Serialize, Deserialize)]
pub(super) struct Bodies {
    replies: Vec<Shown>,
    delivered: Shown,
    /// The message of the client's error.
    error: Option<String>,
    /// The words that go with each of the plugins' actions.
    details: Vec<String>,
}

/// A reply, or what the client has got of it.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Shown {
    reasoning: String,
    text: String,
    calls: Vec<String>,
}

impl Bodies {
    pub(super) fn new(report: &Report, delivered: Shown, error: Option<String>) -> Self {
        let raw = |reply: &Reply| Shown::new(&reply.reasoning, &reply.content, &reply.calls);
        let detail = |event: &Event| match &event.action {
            Action::Noted(note) => note.message.clone(),
            Action::Rejected(problem) => problem.message.clone(),
            Action::Nudged(text) => text.clone(),
            Action::Faulted(fault) => fault.to_string(),
            _ => String::new(),
        };
        Self {
            replies: report.replies.iter().flatten().map(raw).collect(),
            delivered,
            error,
            details: report.events.iter().take(MAX_DETAILS).map(detail).collect(),
        }
    }

    pub(super) fn abridged(&self) -> Self {
        let remark = |text: &String| abridged(text, MAX_REMARK_CHARS);
        Self {
            replies: self.replies.iter().map(Shown::abridged).collect(),
            delivered: self.delivered.abridged(),
            error: self.error.as_ref().map(remark),
            details: self.details.iter().map(remark).collect(),
        }
    }
}

impl Shown {
    pub(super) fn new(reasoning: &str, text: &str, calls: &[Call]) -> Self {
        let calls = calls.iter().map(|call| format!("{}({})", call.name, call.arguments));
        Self { reasoning: reasoning.to_owned(), text: text.to_owned(), calls: calls.collect() }
    }

    fn abridged(&self) -> Self {
        let (kept, surplus) = self.calls.split_at(self.calls.len().min(MAX_CALLS));
        let calls = kept.iter().map(|call| abridged(call, MAX_PART_CHARS / kept.len()));
        let mark = (!surplus.is_empty()).then(|| format!("[… {} more calls]", surplus.len()));
        Self {
            reasoning: abridged(&self.reasoning, MAX_PART_CHARS),
            text: abridged(&self.text, MAX_PART_CHARS),
            calls: calls.chain(mark).collect(),
        }
    }
}
