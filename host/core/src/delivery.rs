//! Turns a judged reply into what the client gets.

use crate::reading::Reading;
use crate::{Arguments, Call, MALFORMED_CALL, Outcome, Problem, Reply, Text, Turn};

/// For the client, when the model never produced anything worth showing.
const NOTICE: &str = "The model did not produce a valid tool call.";

/// What the client gets, beyond what its [`Listener`](crate::Listener) has heard.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Delivery {
    /// The words not yet sent.
    pub text: Text,
    /// The calls that passed.
    pub calls: Vec<Call>,
    /// Why the reply ended, in the words of the Chat Completions API.
    pub finish_reason: String,
}

impl Delivery {
    pub(crate) fn has_words(&self) -> bool {
        !self.text.prose.trim().is_empty()
    }

    /// So that the client is never left with nothing.
    pub(crate) fn or_notice(mut self, heard: &Heard) -> Self {
        if heard.prose.is_empty() && !self.has_words() && self.calls.is_empty() {
            NOTICE.clone_into(&mut self.text.prose);
        }
        self
    }
}

/// What the listener has heard, which is always of the first reply.
#[derive(Default)]
pub(crate) struct Heard {
    /// Of the reply at hand, and so 0 on a retry.
    pub(crate) content_bytes: usize,
    pub(crate) reasoning_bytes: usize,
    pub(crate) prose: String,
}

/// One reply after its verdict.
pub(crate) struct Judged {
    pub(crate) reply: Reply,
    pub(crate) reading: Reading,
    pub(crate) problems: Vec<Problem>,
    /// Whether it neither makes nor attempts a call.
    pub(crate) is_prose: bool,
}

impl Judged {
    pub(crate) fn outcome(&self, attempts: u32) -> Outcome {
        match attempts {
            1 if self.reading.calls == self.reply.calls => Outcome::Passed,
            1 => Outcome::Repaired,
            _ => Outcome::Retried,
        }
    }

    /// Whether every problem has this flag in its `meta`.
    pub(crate) fn all_problems(&self, flag: &str) -> bool {
        self.problems.iter().all(|problem| problem.meta.get(flag).is_some_and(|set| *set == true))
    }

    /// Drops the calls that have already succeeded, and says whether that left none.
    pub(crate) fn drop_repeats(&mut self, turn: &Turn) -> bool {
        let is_repeat = |call: &Call| {
            serde_json::from_str(&call.arguments)
                .is_ok_and(|all| turn.history.has_succeeded(&call.name, Arguments::Exactly(&all)))
        };
        let calls = &mut self.reading.calls;
        let only_repeats = !calls.is_empty() && calls.iter().all(is_repeat);
        // A refused reply goes back to the model whole.
        if self.problems.is_empty() {
            calls.retain(|call| !is_repeat(call));
        }
        only_repeats
    }

    pub(crate) fn deliver(&self, heard: &Heard, turn: &Turn) -> Delivery {
        let mut answer = None;
        let mut calls = self.reading.calls.clone();
        calls.retain(|call| {
            let said = turn.tools.as_text(call);
            let is_call = said.is_none();
            answer = answer.take().or(said);
            is_call
        });
        self.with(answer.filter(|_| calls.is_empty()), calls, heard)
    }

    /// The model's words without its calls.
    pub(crate) fn words(&self, heard: &Heard) -> Delivery {
        self.with(None, Vec::new(), heard)
    }

    fn with(&self, answer: Option<String>, calls: Vec<Call>, heard: &Heard) -> Delivery {
        let mut text = self.reading.text(&self.reply.content, heard.content_bytes);
        text.reasoning.insert_str(0, &self.reply.reasoning[heard.reasoning_bytes..]);
        text.prose = answer.unwrap_or(text.prose);
        // The client has heard an earlier reply's words. A second lead-in would only repeat them,
        // and an answer stands apart from them.
        if heard.content_bytes == 0 && !heard.prose.is_empty() {
            let prose = text.prose.trim();
            let is_news = calls.is_empty() && !prose.is_empty() && prose != heard.prose.trim();
            text.prose = if is_news { format!("\n\n{prose}") } else { String::new() };
        }
        let finish_reason = match self.reply.finish_reason.as_deref() {
            _ if !calls.is_empty() => "tool_calls",
            Some(reason) if !["tool_calls", MALFORMED_CALL].contains(&reason) => reason,
            _ => "stop",
        };
        Delivery { text, calls, finish_reason: finish_reason.to_owned() }
    }
}
