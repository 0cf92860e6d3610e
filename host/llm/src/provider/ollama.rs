//! Ollama's native chat API, which unlike its OpenAI one can set the size of the context.

use std::collections::HashMap;
use std::sync::Arc;

use bytes::Bytes;
use forgeguard_core::Meta;
use serde_json::{Map, Value, json};

use super::{Capabilities, OPENAI, ProfileSource, Provider, ReplyReader};
use crate::answer::Passthrough;
use crate::chat::message::{arguments_object, is_hint, refuse_legacy_call, split_data_url};
use crate::outgoing::Outgoing;
use crate::{ApiError, RequestBody};

/// Members that go under `options` by the same name.
const OPTIONS: [&str; 10] = [
    "frequency_penalty",
    "min_p",
    "num_ctx",
    "presence_penalty",
    "repeat_last_n",
    "repeat_penalty",
    "seed",
    "temperature",
    "top_k",
    "top_p",
];

pub(super) const CAPABILITIES: Capabilities = Capabilities {
    profile_source: ProfileSource::Show,
    quirks: &["flat-schemas", "ignores-tool-choice"],
    thinking_switch: &["think"],
    ..OPENAI
};

pub(super) struct Ollama;

impl Provider for Ollama {
    fn route(&self, _: &Outgoing<'_>) -> String {
        "/api/chat".into()
    }

    fn write_request(&self, outgoing: &Outgoing<'_>) -> Result<RequestBody, ApiError> {
        let chat = outgoing.chat_body().joined();
        translate(&chat, outgoing.window, &outgoing.client.ollama_parameters).map(Into::into)
    }

    fn reply_reader(&self, _: Option<Arc<Passthrough>>) -> Option<Box<dyn ReplyReader>> {
        Some(Box::new(Reader { calls: 0 }))
    }
}

struct Reader {
    calls: usize,
}

impl ReplyReader for Reader {
    fn read(&mut self, record: Value) -> Vec<Value> {
        vec![chunk(&record, &mut self.calls)]
    }
}

/// Translates the body of a Chat Completions request.
fn translate(chat: &[u8], window: Option<u64>, native: &Meta) -> Result<Bytes, ApiError> {
    let chat: Map<String, Value> =
        serde_json::from_slice(chat).map_err(ApiError::malformed_body)?;
    // Left alone, it would cut a long conversation short in silence.
    let mut body = json!({"stream": false, "truncate": false, "shift": false, "options": {}});
    if let Some(window) = window {
        body["options"]["num_ctx"] = window.into();
    }
    for (key, value) in native.iter().chain(&chat).filter(|(key, value)| !is_hint(key, value)) {
        let value = value.clone();
        match &**key {
            "model" | "stream" | "tools" | "keep_alive" | "think" => body[key] = value,
            "messages" => body[key] = messages(&value)?,
            "max_tokens" | "max_completion_tokens" => body["options"]["num_predict"] = value,
            "stop" => body["options"][key] = if value.is_array() { value } else { json!([value]) },
            "options" => value
                .as_object()
                .into_iter()
                .flatten()
                .for_each(|(key, value)| body["options"][key] = value.clone()),
            "reasoning_effort" => {
                body["think"] = match value.as_str() {
                    Some("none") => false.into(),
                    Some("minimal") => "low".into(),
                    Some("xhigh" | "max") => "high".into(),
                    _ => value,
                }
            }
            "response_format" if value["type"] == "json_object" => body["format"] = "json".into(),
            "response_format" if value["type"] == "json_schema" => {
                body["format"] = value["json_schema"]["schema"].clone()
            }
            // The validators hold the model to these.
            "tool_choice" | "parallel_tool_calls" => {}
            _ if OPTIONS.contains(&&**key) => body["options"][key] = value,
            _ => return Err(ApiError::cannot_carry(format_args!("`{key}`"))),
        }
    }

    Ok(body.to_string().into())
}

fn messages(messages: &Value) -> Result<Value, ApiError> {
    let mut names = HashMap::new();
    let mut translate = |message: &Value| {
        let role = if message["role"] == "developer" { &json!("system") } else { &message["role"] };
        refuse_legacy_call(message)?;
        let mut written = content(&message["content"])?;
        written["role"] = role.clone();
        if let Some(thinking) = message.get("reasoning_content").or(message.get("reasoning")) {
            written["thinking"] = thinking.clone();
        }
        if let Some(calls) = message["tool_calls"].as_array() {
            let call = |call: &Value| {
                let function = &call["function"];
                names.insert(call["id"].to_string(), function["name"].clone());
                let arguments = arguments_object(&function["arguments"]);
                json!({"id": call["id"], "function": {"name": function["name"], "arguments": arguments}})
            };
            written["tool_calls"] = calls.iter().map(call).collect();
        }
        if let Some(id) = message.get("tool_call_id") {
            written["tool_call_id"] = id.clone();
            written["tool_name"] = names.get(&id.to_string()).cloned().unwrap_or_default();
        }
        Ok(written)
    };
    messages.as_array().into_iter().flatten().map(&mut translate).collect()
}

fn content(content: &Value) -> Result<Value, ApiError> {
    let Value::Array(parts) = content else {
        return Ok(json!({"content": content.as_str().unwrap_or_default()}));
    };
    let (mut texts, mut images) = (Vec::new(), Vec::new());
    for part in parts {
        match (part["text"].as_str(), part["image_url"]["url"].as_str().map(split_data_url)) {
            (Some(text), _) => texts.push(text),
            (_, Some(Some((_, data)))) => images.push(data),
            (_, Some(None)) => return Err(ApiError::cannot_carry("an image given by URL")),
            _ => {
                return Err(ApiError::cannot_carry(format_args!(
                    "content of the type {}",
                    part["type"]
                )));
            }
        }
    }
    Ok(json!({"content": texts.join("\n"), "images": images}))
}

/// A chunk of Chat Completions for one of Ollama's records. `calls` counts those so far.
fn chunk(record: &Value, calls: &mut usize) -> Value {
    if let Some(error) = record.get("error") {
        return json!({"error": {"message": error, "code": 500}});
    }
    let Some(message) = record.get("message").filter(|message| message.is_object()) else {
        return json!({});
    };
    let call = |call: &Value| {
        *calls += 1;
        let function = json!({"name": call["function"]["name"], "arguments": call["function"]["arguments"].to_string()});
        json!({"index": *calls, "id": call["id"], "function": function})
    };
    let pieces: Value = message["tool_calls"].as_array().into_iter().flatten().map(call).collect();
    let delta = json!({"content": message["content"], "reasoning_content": message["thinking"], "tool_calls": pieces});
    let mut chunk = json!({"model": record["model"], "choices": [{"delta": delta}]});
    if record["done"] == true {
        let [prompt, completion] =
            ["prompt_eval_count", "eval_count"].map(|key| record[key].as_u64().unwrap_or(0));
        chunk["choices"][0]["finish_reason"] =
            if record["done_reason"] == "length" { "length" } else { "stop" }.into();
        chunk["usage"] = json!({"prompt_tokens": prompt, "completion_tokens": completion, "total_tokens": prompt.saturating_add(completion)});
    }
    chunk
}
