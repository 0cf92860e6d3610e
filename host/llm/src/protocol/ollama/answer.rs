//! Writes an answer of Ollama's `/api/chat`: one record, or a line for each.

use std::time::Instant;

use forgeguard_core::{Call, Text};
use serde_json::{Value, json};

use super::Ollama;
use crate::answer::{AnswerFormat, FinalAnswer};
use crate::chat::message::arguments_object;
use crate::{ApiError, Protocol};

pub(super) struct Answer {
    /// As the client has named it.
    model: String,
    start: Instant,
}

impl Answer {
    pub(super) fn new(model: &str) -> Self {
        Self { model: model.to_owned(), start: Instant::now() }
    }

    fn record(&self, text: &Text, calls: &[Call]) -> Value {
        let mut message = json!({"role": "assistant", "content": text.prose});
        if !text.reasoning.is_empty() {
            message["thinking"] = text.reasoning.as_str().into();
        }
        let call = |(index, Call { id, name, arguments, .. }): (usize, &Call)| {
            let arguments = arguments_object(&arguments.as_str().into());
            json!({"id": id, "function": {"index": index, "name": name, "arguments": arguments}})
        };
        if !calls.is_empty() {
            message["tool_calls"] = calls.iter().enumerate().map(call).collect();
        }
        let now = jiff::Timestamp::now().to_string();
        json!({"model": self.model, "created_at": now, "message": message, "done": false})
    }

    fn last_record(&self, text: &Text, calls: &[Call], ending: &FinalAnswer<'_>) -> Value {
        let mut record = self.record(text, calls);
        let is_cut = ending.delivery.finish_reason == "length";
        record["done"] = true.into();
        record["done_reason"] = if is_cut { "length" } else { "stop" }.into();
        record["total_duration"] = (self.start.elapsed().as_nanos() as u64).into();
        record["prompt_eval_count"] = ending.tokens("/prompt_tokens").into();
        record["eval_count"] = ending.tokens("/completion_tokens").into();
        record
    }
}

impl AnswerFormat for Answer {
    fn whole(&mut self, ending: &FinalAnswer<'_>) -> String {
        self.last_record(&ending.delivery.text, &ending.delivery.calls, ending).to_string()
    }

    fn text(&mut self, text: &Text) -> String {
        format!("{}\n", self.record(text, &[]))
    }

    /// Some clients read no message in the last record, so the rest of it comes before.
    fn end(&mut self, ending: &FinalAnswer<'_>) -> String {
        let rest = self.record(&ending.delivery.text, &ending.delivery.calls);
        format!("{rest}\n{}\n", self.last_record(&Text::default(), &[], ending))
    }

    fn error(&mut self, error: &ApiError) -> String {
        Ollama.error_body(error) + "\n"
    }

    fn keep_alive(&mut self) -> String {
        self.text(&Text::default())
    }
}
