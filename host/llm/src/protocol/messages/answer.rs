//! Writes a Messages answer.

use std::sync::Arc;

use bytes::Bytes;
use forgeguard_core::{Call, Text};
use serde_json::{Value, json};

use super::Messages;
use crate::answer::{AnswerFormat, FinalAnswer, Passthrough, named_event};
use crate::{ApiError, ClientRequest, Protocol, fresh_id};

pub(crate) struct Answer {
    shows_thinking: bool,
    stop_sequences: Vec<String>,
    /// The body of the request.
    request: Bytes,
    passthrough: Arc<Passthrough>,
    has_begun: bool,
    /// How many blocks have been started.
    blocks: usize,
    /// The type of the last one, while more may be added to it.
    open: Option<&'static str>,
    events: String,
}

impl Answer {
    pub(crate) fn new(client: &ClientRequest, passthrough: Arc<Passthrough>) -> Self {
        Self {
            shows_thinking: client.thinking != Some(false),
            stop_sequences: client.parameter("stop").ok().flatten().unwrap_or_default(),
            request: client.body.clone().unwrap_or_default(),
            passthrough,
            has_begun: false,
            blocks: 0,
            open: None,
            events: String::new(),
        }
    }

    fn message(&self, native: Option<&Value>) -> Value {
        native.cloned().unwrap_or_else(|| {
            json!({
                "id": fresh_id("msg_"), "type": "message", "role": "assistant", "model": self.passthrough.model,
                "content": [], "stop_reason": null, "stop_sequence": null,
                "usage": {"input_tokens": 0, "output_tokens": 0},
            })
        })
    }

    fn emit(&mut self, event: &Value) {
        self.events += &named_event(event["type"].as_str().unwrap_or_default(), event);
    }

    fn begin(&mut self) {
        if !std::mem::replace(&mut self.has_begun, true) {
            let message = self.message(self.passthrough.start.get());
            self.emit(&json!({"type": "message_start", "message": message}));
        }
    }

    fn close(&mut self) {
        if self.open.take().is_some() {
            self.emit(&json!({"type": "content_block_stop", "index": self.blocks - 1}));
        }
    }

    fn start(&mut self, kind: &'static str, block: &Value) {
        self.close();
        self.emit(
            &json!({"type": "content_block_start", "index": self.blocks, "content_block": block}),
        );
        self.blocks += 1;
        self.open = Some(kind);
    }

    fn delta(&mut self, delta: &Value) {
        self.emit(
            &json!({"type": "content_block_delta", "index": self.blocks - 1, "delta": delta}),
        );
    }

    /// Clients build some members from deltas alone.
    fn whole_block(&mut self, mut block: Value) {
        let mut deltas = Vec::new();
        if let Some(input) = block.get_mut("input") {
            let input = std::mem::replace(input, json!({})).to_string();
            deltas.push(json!({"type": "input_json_delta", "partial_json": input}));
        }
        if block["type"] == "compaction" {
            let mut delta =
                std::mem::replace(&mut block, json!({"type": "compaction", "content": null}));
            delta["type"] = "compaction_delta".into();
            deltas.push(delta);
        }
        for key in ["thinking", "signature"] {
            if let Some(text) = block.get_mut(key) {
                deltas.push(json!({"type": format!("{key}_delta"), key: std::mem::replace(text, json!(""))}));
            }
        }
        self.start("whole", &block);
        deltas.iter().for_each(|delta| self.delta(delta));
    }

    fn words(&mut self, text: &Text) {
        self.begin();
        let blocks = std::mem::take(&mut *self.passthrough.blocks());
        blocks.into_iter().for_each(|block| self.whole_block(block));
        if self.shows_thinking && !text.reasoning.is_empty() {
            if self.open != Some("thinking") {
                self.start("thinking", &thinking(""));
            }
            self.delta(&json!({"type": "thinking_delta", "thinking": text.reasoning}));
        }
        if !text.prose.is_empty() {
            if self.open != Some("text") {
                self.start("text", &json!({"type": "text", "text": ""}));
            }
            self.delta(&json!({"type": "text_delta", "text": text.prose}));
        }
    }
}

/// Only Anthropic can sign thinking.
fn thinking(text: &str) -> Value {
    json!({"type": "thinking", "thinking": text, "signature": ""})
}

fn native_blocks<'a>(
    ending: &FinalAnswer<'a>,
) -> impl Iterator<Item = &'a Value> + Clone + use<'a> {
    ending.native.and_then(|message| message["content"].as_array()).into_iter().flatten()
}

fn tool_use(call: &Call, ending: &FinalAnswer<'_>, request: &[u8]) -> Value {
    let native = native_blocks(ending).find(|block| block["id"] == *call.id);
    let mut block = native.cloned().unwrap_or_else(|| {
        // Some servers number the calls of each reply anew, and Claude Code leaves out a call whose id it has seen.
        let is_taken = memchr::memmem::find(request, json!(call.id).to_string().as_bytes()).is_some();
        json!({"type": "tool_use", "id": if is_taken { fresh_id("toolu_") } else { call.id.clone() }})
    });
    block["name"] = call.name.as_str().into();
    block["input"] = serde_json::from_str(&call.arguments).unwrap_or(json!({}));
    block
}

/// Sets the `stop_reason` and the `stop_sequence` of `message`.
fn write_stop(message: &mut Value, ending: &FinalAnswer<'_>, stops: &[String]) {
    // vLLM and SGLang name the sequence, each in a member of its own.
    let extras = ending
        .envelope
        .choice_extras
        .last()
        .filter(|_| !stops.is_empty())
        .and_then(|extras| extras.choice.to_value())
        .unwrap_or_default();
    let sequence = ["stop_reason", "matched_stop"].into_iter().find_map(|key| extras[key].as_str());
    let native = ending.native.map(|message| &message["stop_reason"]);
    message["stop_reason"] =
        match (&*ending.delivery.finish_reason, native.and_then(Value::as_str)) {
            ("tool_calls", _) => "tool_use",
            (_, Some(reason)) if reason != "tool_use" => reason,
            ("length", _) => "max_tokens",
            ("content_filter", _) => "refusal",
            _ if sequence.is_some_and(|sequence| stops.iter().any(|stop| stop == sequence)) => {
                message["stop_sequence"] = sequence.into();
                "stop_sequence"
            }
            _ => "end_turn",
        }
        .into();
}

/// Here, unlike in Chat Completions, the input leaves out what the cache held.
fn usage(ending: &FinalAnswer<'_>) -> Value {
    let native = ending.native.map(|message| &message["usage"]).filter(|usage| usage.is_object());
    let mut usage = native.cloned().unwrap_or(json!({}));
    let read = ending.tokens("/prompt_tokens_details/cached_tokens");
    let written = ending.tokens("/prompt_tokens_details/cache_write_tokens");
    usage["input_tokens"] =
        ending.tokens("/prompt_tokens").saturating_sub(read).saturating_sub(written).into();
    usage["cache_read_input_tokens"] = read.into();
    usage["cache_creation_input_tokens"] = written.into();
    usage["output_tokens"] = ending.tokens("/completion_tokens").into();
    ending.with_retries(usage)
}

impl AnswerFormat for Answer {
    fn follow(&mut self, passthrough: Arc<Passthrough>) {
        self.passthrough = passthrough;
    }

    fn whole(&mut self, ending: &FinalAnswer<'_>) -> String {
        let Text { prose, reasoning } = &ending.delivery.text;
        let native = native_blocks(ending).filter(|block| block["type"] != "tool_use");
        // Unchanged text keeps its blocks, and so its citations.
        let is_unchanged =
            native.clone().filter_map(|block| block["text"].as_str()).collect::<String>() == *prose;
        let mut content: Vec<_> =
            native.filter(|block| is_unchanged || block["type"] != "text").cloned().collect();
        if self.shows_thinking && !reasoning.is_empty() {
            content.insert(0, thinking(reasoning));
        }
        if !is_unchanged && !prose.is_empty() {
            content.push(json!({"type": "text", "text": prose}));
        }
        content
            .extend(ending.delivery.calls.iter().map(|call| tool_use(call, ending, &self.request)));
        let mut message = self.message(ending.native);
        message["content"] = content.into();
        write_stop(&mut message, ending, &self.stop_sequences);
        message["usage"] = usage(ending);
        message.to_string()
    }

    fn text(&mut self, text: &Text) -> String {
        self.words(text);
        std::mem::take(&mut self.events)
    }

    fn end(&mut self, ending: &FinalAnswer<'_>) -> String {
        self.words(&ending.delivery.text);
        if self.open == Some("text") {
            for citation in
                native_blocks(ending).filter_map(|block| block["citations"].as_array()).flatten()
            {
                self.delta(&json!({"type": "citations_delta", "citation": citation}));
            }
        }
        for call in &ending.delivery.calls {
            self.whole_block(tool_use(call, ending, &self.request));
        }
        self.close();
        let mut delta = self.message(ending.native);
        if let Value::Object(members) = &mut delta {
            members.retain(|key, _| {
                !["id", "type", "role", "model", "content", "usage"].contains(&&**key)
            });
        }
        write_stop(&mut delta, ending, &self.stop_sequences);
        self.emit(&json!({"type": "message_delta", "delta": delta, "usage": usage(ending)}));
        self.emit(&json!({"type": "message_stop"}));
        std::mem::take(&mut self.events)
    }

    fn error(&mut self, error: &ApiError) -> String {
        named_event("error", Messages.error_body(error))
    }

    fn keep_alive(&mut self) -> String {
        self.begin();
        self.emit(&json!({"type": "ping"}));
        std::mem::take(&mut self.events)
    }
}
