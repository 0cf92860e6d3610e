//! Turns a judged reply into what the client gets.

use crate::judge::JudgedReply;
use crate::{Call, MALFORMED_CALL, Meta, Request, Text};

/// Tells the client that no call was made. It stands in the text, since agents read no headers.
const NOTICE: &str = "[forgeguard: No tool call was made in this turn. The model did not produce a valid tool call.]";

const FORMAT_NOTICE: &str = "[forgeguard: The model did not produce JSON in the requested format.]";

/// What the client gets, beyond what its [`Listener`](crate::Listener) has been sent.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Delivery {
    /// The words not yet sent.
    pub text: Text,
    /// The calls that passed.
    pub calls: Vec<Call>,
    /// Why the reply ended, in the words of the Chat Completions API.
    pub finish_reason: String,
    /// What the backend must get back with this reply; see [`Message`](crate::Message).
    pub provider_data: Meta,
}

impl Delivery {
    pub(crate) fn has_words(&self) -> bool {
        !self.text.prose.trim().is_empty()
    }

    /// Tells the client that no call was made, whatever the model has said.
    pub(crate) fn with_notice(self, streamed: &Streamed) -> Self {
        self.ending_with(NOTICE, streamed)
    }

    /// Tells the client that its answer is not the JSON that it has asked for.
    pub(crate) fn with_format_notice(self, streamed: &Streamed) -> Self {
        self.ending_with(FORMAT_NOTICE, streamed)
    }

    fn ending_with(mut self, notice: &str, streamed: &Streamed) -> Self {
        let gap = if self.has_words() || !streamed.prose.is_empty() { "\n\n" } else { "" };
        self.text.prose = format!("{}{gap}{notice}", self.text.prose.trim_end());
        self
    }

    /// So that the client is never left with nothing.
    pub(crate) fn or_notice(self, streamed: &Streamed) -> Self {
        let is_empty = streamed.prose.is_empty() && !self.has_words() && self.calls.is_empty();
        if is_empty { self.with_notice(streamed) } else { self }
    }
}

/// What has been streamed to the client, which is always text of the first reply.
#[derive(Default)]
pub(crate) struct Streamed {
    /// How much of the latest reply's content that is, and so 0 on a retry.
    pub(crate) content_bytes: usize,
    pub(crate) reasoning_bytes: usize,
    pub(crate) prose: String,
}

impl Streamed {
    pub(crate) fn start_next_reply(&mut self) {
        (self.content_bytes, self.reasoning_bytes) = (0, 0);
    }
}

impl JudgedReply {
    pub(crate) fn deliver(&self, streamed: &Streamed, request: &Request) -> Delivery {
        let mut answer = self.json.clone();
        let mut calls = self.reading.calls.clone();
        calls.retain(|call| {
            let said = request.tools.as_text(call);
            let is_call = said.is_none();
            answer = answer.take().or(said);
            is_call
        });
        self.with(answer.filter(|_| calls.is_empty()), calls, streamed)
    }

    /// The model's words without its calls.
    pub(crate) fn words(&self, streamed: &Streamed) -> Delivery {
        self.with(None, Vec::new(), streamed)
    }

    fn with(&self, answer: Option<String>, calls: Vec<Call>, streamed: &Streamed) -> Delivery {
        let mut text = self.reading.text(&self.reply.content, streamed.content_bytes);
        text.reasoning.insert_str(0, &self.reply.reasoning[streamed.reasoning_bytes..]);
        text.prose = answer.unwrap_or(text.prose);
        // The client has heard an earlier reply's words. A second lead-in would only repeat them,
        // and an answer stands apart from them.
        if streamed.content_bytes == 0 && !streamed.prose.is_empty() {
            let prose = text.prose.trim();
            let is_news = calls.is_empty() && !prose.is_empty() && prose != streamed.prose.trim();
            text.prose = if is_news { format!("\n\n{prose}") } else { String::new() };
        }
        let finish_reason = match self.reply.finish_reason.as_deref() {
            _ if !calls.is_empty() => "tool_calls",
            Some(reason) if !["tool_calls", MALFORMED_CALL].contains(&reason) => reason,
            _ => "stop",
        };
        Delivery {
            text,
            calls,
            finish_reason: finish_reason.to_owned(),
            provider_data: self.reply.provider_data.clone(),
        }
    }
}
