//! Reads an Anthropic backend's reply into chunks of Chat Completions.

use std::sync::Arc;

use forgeguard_core::{Meta, SIGNED_REASONING};
use serde_json::{Value, json};

use crate::answer::Passthrough;
use crate::provider::ReplyReader;

pub(crate) struct Reader {
    /// The reply so far, as it would have come whole.
    message: Value,
    /// The arguments of the open block so far.
    partial_json: String,
    /// `None` for a client of another protocol, which gets thinking as reasoning.
    passthrough: Option<Arc<Passthrough>>,
    is_done: bool,
}

impl ReplyReader for Reader {
    fn read(&mut self, event: Value) -> Vec<Value> {
        let deltas = match event["type"].as_str().unwrap_or_default() {
            "error" => return vec![event],
            "message" => {
                self.start(&event);
                let blocks = event["content"].as_array().into_iter().flatten();
                let mut deltas: Vec<_> =
                    blocks.flat_map(|block| [self.open(block), self.close()]).flatten().collect();
                deltas.push(json!({}));
                self.is_done = true;
                deltas
            }
            "message_start" => {
                self.start(&event["message"]);
                Vec::new()
            }
            "content_block_start" => Vec::from_iter(self.open(&event["content_block"])),
            "content_block_delta" => Vec::from_iter(self.extend(&event["delta"])),
            "content_block_stop" => Vec::from_iter(self.close()),
            "message_delta" => {
                merge(&mut self.message, &event["delta"]);
                merge(&mut self.message["usage"], &event["usage"]);
                Vec::new()
            }
            "message_stop" => {
                self.is_done = true;
                vec![json!({})]
            }
            _ => Vec::new(),
        };
        deltas.into_iter().map(|delta| self.chunk(&delta)).collect()
    }

    fn is_done(&self) -> bool {
        self.is_done
    }

    fn native_reply(&self) -> Option<&Value> {
        Some(&self.message)
    }

    fn is_refusal(&self) -> bool {
        self.message["stop_reason"] == "refusal"
    }

    fn provider_data(&self) -> Meta {
        let blocks = self.message["content"].as_array().into_iter().flatten();
        let thinking: Vec<_> = blocks
            .filter(|block| block["type"] == "thinking" || block["type"] == "redacted_thinking")
            .cloned()
            .collect();
        (!thinking.is_empty())
            .then(|| (SIGNED_REASONING.to_owned(), thinking.into()))
            .into_iter()
            .collect()
    }
}

impl Reader {
    pub(crate) fn new(passthrough: Option<Arc<Passthrough>>) -> Self {
        if let Some(passthrough) = &passthrough {
            // Those of a refused reply.
            passthrough.blocks().clear();
        }
        Self {
            message: json!({"content": []}),
            partial_json: String::new(),
            passthrough,
            is_done: false,
        }
    }

    fn start(&mut self, message: &Value) {
        merge(&mut self.message, message);
        self.message["content"] = json!([]);
        if let Some(passthrough) = &self.passthrough {
            let mut start = self.message.clone();
            start["stop_reason"] = Value::Null;
            passthrough.start.get_or_init(|| start);
        }
    }

    fn open(&mut self, block: &Value) -> Option<Value> {
        self.message["content"].as_array_mut().filter(|_| block.is_object())?.push(block.clone());
        self.words(block)
    }

    fn extend(&mut self, delta: &Value) -> Option<Value> {
        self.partial_json += delta["partial_json"].as_str().unwrap_or_default();
        let block =
            self.message["content"].as_array_mut()?.last_mut().filter(|block| block.is_object())?;
        for key in ["text", "thinking", "signature"] {
            match (delta[key].as_str(), block.get_mut(key)) {
                (Some(more), Some(Value::String(text))) => text.push_str(more),
                (Some(text), _) => block[key] = text.into(),
                _ => {}
            }
        }
        // This one comes whole.
        for key in ["content", "encrypted_content"]
            .into_iter()
            .filter(|_| delta["type"] == "compaction_delta")
        {
            if let Some(value) = delta.get(key) {
                block[key] = value.clone();
            }
        }
        if let Some(citation) = delta.get("citation") {
            let earlier = block["citations"].as_array().into_iter().flatten();
            block["citations"] = earlier.chain([citation]).cloned().collect();
        }
        self.words(delta)
    }

    fn words(&self, from: &Value) -> Option<Value> {
        let thinking = from.get("thinking").filter(|_| self.passthrough.is_none());
        let reasoning = || Some(json!({"reasoning_content": thinking?.as_str()?}));
        from["text"].as_str().map(|text| json!({"content": text})).or_else(reasoning)
    }

    fn close(&mut self) -> Option<Value> {
        let written = std::mem::take(&mut self.partial_json);
        let blocks = self.message["content"].as_array_mut()?;
        let (index, block) = (blocks.len(), blocks.last_mut().filter(|block| block.is_object())?);
        if let Ok(input) = serde_json::from_str(&written) {
            block["input"] = input;
        }
        if block["type"] == "tool_use" {
            let arguments = if written.is_empty() { block["input"].to_string() } else { written };
            let function = json!({"name": block["name"], "arguments": arguments});
            return Some(
                json!({"tool_calls": [{"index": index, "id": block["id"], "function": function}]}),
            );
        }
        let passthrough = self.passthrough.as_ref().filter(|_| block["type"] != "text")?;
        passthrough.blocks().push(block.clone());
        None
    }

    fn chunk(&self, delta: &Value) -> Value {
        let mut chunk = json!({"model": self.message["model"], "choices": [{"delta": delta}]});
        if self.is_done {
            chunk["choices"][0]["finish_reason"] = match self.message["stop_reason"].as_str() {
                Some("tool_use") => "tool_calls",
                Some("max_tokens" | "model_context_window_exceeded") => "length",
                Some("refusal") => "content_filter",
                Some("pause_turn" | "compaction") => "pause_turn",
                _ => "stop",
            }
            .into();
            chunk["usage"] = usage(&self.message["usage"]);
        }
        chunk
    }
}

fn merge(into: &mut Value, from: &Value) {
    if !into.is_object() {
        *into = json!({});
    }
    for (key, value) in from.as_object().into_iter().flatten() {
        if !value.is_null() || into.get(key).is_none() {
            into[key] = value.clone();
        }
    }
}

fn usage(native: &Value) -> Value {
    let [input, read, written, output] =
        ["input_tokens", "cache_read_input_tokens", "cache_creation_input_tokens", "output_tokens"]
            .map(|key| native[key].as_u64().unwrap_or(0));
    let prompt = input.saturating_add(read).saturating_add(written);
    json!({
        "prompt_tokens": prompt,
        "completion_tokens": output,
        "total_tokens": prompt.saturating_add(output),
        "prompt_tokens_details": {"cached_tokens": read, "cache_write_tokens": written},
    })
}
