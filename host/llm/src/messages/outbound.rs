//! Writes requests for an Anthropic backend.

use forgeguard_core::{Message, ToolSpec};
use indexmap::IndexMap;
use serde_json::value::{RawValue, to_raw_value};
use serde_json::{Map, Value, json};

use crate::ApiError;
use crate::chat::message::{
    arguments_object, is_hint, refuse_legacy_call, split_data_url, write_message,
};

/// The API has no default.
const DEFAULT_MAX_TOKENS: u32 = 4096;

/// The client's own body, with no more changed than the guard has to. `thinking` is that of each
/// reply in `appended`.
pub(crate) fn amend(
    body: &[u8],
    model: Option<&str>,
    added_tool: Option<&ToolSpec>,
    appended: &[Message],
    thinking: &[Vec<Value>],
) -> Result<Vec<u8>, ApiError> {
    let (mut turns, mut thinking) = (Turns::default(), thinking.iter());
    for message in appended {
        if matches!(message, Message::Assistant { .. }) {
            turns.add("assistant", thinking.next().cloned().unwrap_or_default());
        }
        turns.message(
            &serde_json::from_str(&write_message(message).to_string()).unwrap_or_default(),
        )?;
    }
    let added_tool = added_tool.map(|tool| {
        let schema: Value = serde_json::from_str(&tool.parameters).unwrap_or_default();
        json!({"name": tool.name, "description": tool.description, "input_schema": schema})
    });
    let amend = || {
        let mut members: IndexMap<String, Box<RawValue>> = serde_json::from_slice(body)?;
        members.insert("model".into(), to_raw_value(&model)?);
        for (key, more) in [("messages", turns.messages), ("tools", Vec::from_iter(added_tool))] {
            let Some(list) = members.get_mut(key).filter(|_| !more.is_empty()) else { continue };
            let mut items: Vec<Box<RawValue>> = serde_json::from_str(list.get())?;
            items.extend(more.iter().flat_map(to_raw_value));
            *list = to_raw_value(&items)?;
        }
        serde_json::to_vec(&members)
    };
    amend().map_err(ApiError::malformed_body)
}

/// From the body of a Chat Completions request.
pub(crate) fn translate(chat: &[u8]) -> Result<Vec<u8>, ApiError> {
    let chat: Map<String, Value> =
        serde_json::from_slice(chat).map_err(ApiError::malformed_body)?;
    let mut body = json!({"max_tokens": DEFAULT_MAX_TOKENS});
    for (key, value) in chat.iter().filter(|(key, value)| !is_hint(key, value)) {
        match &**key {
            "model" | "stream" | "temperature" | "top_p" | "top_k" => body[key] = value.clone(),
            "max_tokens" | "max_completion_tokens" => body["max_tokens"] = value.clone(),
            "stop" => {
                body["stop_sequences"] =
                    if value.is_array() { value.clone() } else { json!([value]) }
            }
            "reasoning_effort" => body["output_config"]["effort"] = value.clone(),
            "response_format" if value["type"] == "json_schema" => {
                let schema = &value["json_schema"]["schema"];
                body["output_config"]["format"] = json!({"type": "json_schema", "schema": schema});
            }
            "tools" => {
                body["tools"] =
                    value.as_array().into_iter().flatten().map(tool).collect::<Result<_, _>>()?
            }
            "tool_choice" | "parallel_tool_calls" => {}
            "messages" => {
                let mut turns = Turns::default();
                value
                    .as_array()
                    .into_iter()
                    .flatten()
                    .try_for_each(|message| turns.message(message))?;
                body["messages"] = turns.messages.into();
                if !turns.system.is_empty() {
                    body["system"] = turns.system.into();
                }
            }
            _ => return Err(ApiError::cannot_carry(format_args!("`{key}`"))),
        }
    }
    if body["tools"].as_array().is_some_and(|tools| !tools.is_empty()) {
        body["tool_choice"] = tool_choice(&chat);
    }
    Ok(body.to_string().into())
}

fn tool(tool: &Value) -> Result<Value, ApiError> {
    let unknown = || ApiError::cannot_carry(format_args!("the tool type {}", tool["type"]));
    let function = tool.get("function").ok_or_else(unknown)?;
    let schema = function.get("parameters").cloned().unwrap_or(json!({"type": "object"}));
    let description = function["description"].as_str().unwrap_or_default();
    Ok(json!({"name": function["name"], "description": description, "input_schema": schema}))
}

/// A choice among some of the tools is left to the validators.
fn tool_choice(chat: &Map<String, Value>) -> Value {
    let choice = chat.get("tool_choice").unwrap_or(&Value::Null);
    let mode = choice.as_str().or(choice["allowed_tools"]["mode"].as_str());
    let mut choice = match (mode, choice.get("function")) {
        (Some("none"), _) => return json!({"type": "none"}),
        (Some("required" | "any"), _) => json!({"type": "any"}),
        (_, Some(function)) => json!({"type": "tool", "name": function["name"]}),
        _ => json!({"type": "auto"}),
    };
    if chat.get("parallel_tool_calls") == Some(&Value::Bool(false)) {
        choice["disable_parallel_tool_use"] = true.into();
    }
    choice
}

#[derive(Default)]
struct Turns {
    system: Vec<Value>,
    messages: Vec<Value>,
    /// The ids of the last calls that have no result yet.
    unanswered: Vec<Value>,
}

impl Turns {
    fn message(&mut self, message: &Value) -> Result<(), ApiError> {
        refuse_legacy_call(message)?;
        let mut blocks = blocks(&message["content"])?;
        let role = message["role"].as_str().unwrap_or_default();
        if role == "tool" {
            let id = &plain_id(&message["tool_call_id"]);
            self.unanswered.retain(|call| call != id);
            let mut result = json!({"type": "tool_result", "tool_use_id": id, "content": blocks});
            result["is_error"] = (message["is_error"] == true).into();
            self.add("user", vec![result]);
            return Ok(());
        }
        // The API refuses a call with no result.
        let failed =
            |id: Value| json!({"type": "tool_result", "tool_use_id": id, "is_error": true});
        let missing = self.unanswered.drain(..).map(failed).collect();
        self.add("user", missing);
        for call in message["tool_calls"].as_array().into_iter().flatten() {
            let (id, name) = (plain_id(&call["id"]), &call["function"]["name"]);
            let input = arguments_object(&call["function"]["arguments"]);
            blocks.push(json!({"type": "tool_use", "id": id, "name": name, "input": input}));
            self.unanswered.push(id);
        }
        match role {
            "system" | "developer" if self.messages.is_empty() => self.system.extend(blocks),
            "assistant" => self.add("assistant", blocks),
            _ => self.add("user", blocks),
        }
        Ok(())
    }

    fn add(&mut self, role: &str, blocks: Vec<Value>) {
        let last = self.messages.last_mut().filter(|last| last["role"] == role);
        match last.and_then(|last| last["content"].as_array_mut()) {
            Some(content) => content.extend(blocks),
            None if blocks.is_empty() => {}
            None => self.messages.push(json!({"role": role, "content": blocks})),
        }
    }
}

/// The API refuses ids such as `functions.read:0`, which some models write.
fn plain_id(id: &Value) -> Value {
    id.as_str()
        .unwrap_or_default()
        .replace(|sign: char| !sign.is_ascii_alphanumeric() && sign != '-', "_")
        .into()
}

fn blocks(content: &Value) -> Result<Vec<Value>, ApiError> {
    let base64 = |url: &Value| {
        let (kind, data) = split_data_url(url.as_str()?)?;
        Some(json!({"type": "base64", "media_type": kind, "data": data}))
    };
    let block = |part: &Value| match (part["type"].as_str(), base64(&part["file"]["file_data"])) {
        (Some("text"), _) => Ok(part.clone()),
        (Some("image_url"), _) => {
            let url = &part["image_url"]["url"];
            let source = base64(url).unwrap_or(json!({"type": "url", "url": url}));
            Ok(json!({"type": "image", "source": source}))
        }
        (Some("file"), Some(source)) => Ok(json!({"type": "document", "source": source})),
        _ => Err(ApiError::cannot_carry(format_args!("content of the type {}", part["type"]))),
    };
    let mut blocks = match content {
        Value::Array(parts) => parts.iter().map(block).collect::<Result<_, _>>()?,
        Value::String(text) => vec![json!({"type": "text", "text": text})],
        _ => Vec::new(),
    };
    // The API refuses these.
    blocks.retain(|block| block["text"].as_str().is_none_or(|text| !text.trim().is_empty()));
    Ok(blocks)
}
