//! Anthropic Messages, on the backend's side.

mod reply;

use std::sync::Arc;

use bytes::Bytes;
use forgeguard_core::{
    Conversation, LazyMessage, Message, ResultStatus, SIGNED_REASONING, Source, ToolSpec,
};
use indexmap::IndexMap;
use serde_json::value::{RawValue, to_raw_value};
use serde_json::{Map, Value, json};

use super::{
    Capabilities, ModelNaming, OPENAI, ProfileSource, Provider, ReplyReader, TokenCounter,
};
use crate::answer::Passthrough;
use crate::chat::history::write_messages;
use crate::chat::message::{arguments_object, is_hint, refuse_legacy_call, split_data_url};
use crate::object::JsonObject;
use crate::outgoing::Outgoing;
use crate::protocol::messages::Messages;
use crate::{ApiError, AuthScheme, Protocol, RequestBody};

/// The API has no default.
const DEFAULT_MAX_TOKENS: u32 = 4096;

pub(super) const CAPABILITIES: Capabilities = Capabilities {
    model_naming: ModelNaming::Required,
    profile_source: ProfileSource::ModelRoute,
    token_counter: Some(TokenCounter::Route("/v1/messages/count_tokens")),
    takes_constraint: false,
    takes_seed: false,
    takes_prompt_mode: false,
    has_openai_routes: false,
    ..OPENAI
};

pub(super) struct Anthropic;

impl Provider for Anthropic {
    fn route(&self, _: &Outgoing<'_>) -> String {
        "/v1/messages".into()
    }

    fn write_request(&self, outgoing: &Outgoing<'_>) -> Result<RequestBody, ApiError> {
        outgoing
            .native_body()
            .map_or_else(|| translate(outgoing), |body| amend(body, outgoing))
            .map(Into::into)
    }

    fn reply_reader(&self, passthrough: Option<Arc<Passthrough>>) -> Option<Box<dyn ReplyReader>> {
        Some(Box::new(reply::Reader::new(passthrough)))
    }

    fn protocol(&self) -> Option<&'static dyn Protocol> {
        Some(&Messages)
    }

    fn auth_scheme(&self) -> AuthScheme {
        AuthScheme::ANTHROPIC
    }
}

fn translate(outgoing: &Outgoing<'_>) -> Result<Bytes, ApiError> {
    let mut body = json!({"max_tokens": DEFAULT_MAX_TOKENS});
    let parameters = outgoing.parameter_values();
    for (key, value) in &parameters {
        translate_parameter(key, value, &mut body)?;
    }
    let Turns { system, messages, .. } = Turns::of(outgoing.messages())?;
    body["messages"] = messages.into();
    if !system.is_empty() {
        body["system"] = system.into();
    }
    if body["tools"].as_array().is_some_and(|tools| !tools.is_empty()) {
        body["tool_choice"] = tool_choice(&parameters);
    }
    Ok(body.to_string().into())
}

/// The client's own body, in which only the members that were edited are written anew.
fn amend(body: &[u8], outgoing: &Outgoing<'_>) -> Result<Bytes, ApiError> {
    let mut members: IndexMap<String, Box<RawValue>> =
        serde_json::from_slice(body).map_err(ApiError::malformed_body)?;
    // A null stands for a member to remove.
    let mut changed = json!({"model": outgoing.model});
    changed["output_config"] = members
        .get("output_config")
        .and_then(|json| serde_json::from_str(json.get()).ok())
        .unwrap_or_default();
    for (key, value) in outgoing.edited_parameters() {
        match &*key {
            "tool_choice" | "parallel_tool_calls" => {
                changed["tool_choice"] = tool_choice(&outgoing.parameter_values())
            }
            "stop" if value.is_null() => changed["stop_sequences"] = value,
            "response_format" if value.is_null() => {
                changed["output_config"].as_object_mut().map(|config| config.remove("format"));
            }
            _ if value.is_null() => changed[key] = value,
            _ => translate_parameter(&key, &value, &mut changed)?,
        }
    }
    let write_tool = |tool: &ToolSpec| {
        JsonObject::default()
            .value("name", &*tool.name)
            .value("description", &*tool.description)
            .raw("input_schema", &tool.parameters)
    };
    match outgoing.edited_tools(members.get("tools").map(|json| json.get().as_bytes()), write_tool)
    {
        Some(tools) if tools == "[]" => {
            (changed["tools"], changed["tool_choice"]) = Default::default()
        }
        tools => members.extend(
            tools.into_iter().flat_map(RawValue::from_string).map(|json| ("tools".into(), json)),
        ),
    }
    let (system, history) = split_system(&outgoing.attempt.request.conversation);
    let (own_system, own_history) = split_system(&outgoing.client.request.conversation);
    if !is_unchanged(system, own_system) {
        let Turns { system, .. } = Turns::of(write_messages(system))?;
        changed["system"] = (!system.is_empty()).then_some(system).into();
    }
    if !is_unchanged(history, own_history) {
        if let Some(block) = &outgoing.client.native_block {
            return Err(ApiError::cannot_carry(format_args!("with edited messages, {block}")));
        }
        changed["messages"] = Turns::of(outgoing.messages())?.messages.into();
    } else if let (Some(list), appended @ [_, ..]) =
        (members.get_mut("messages"), outgoing.attempt.appended)
    {
        let mut messages: Vec<Box<RawValue>> =
            serde_json::from_str(list.get()).map_err(ApiError::malformed_body)?;
        messages
            .extend(Turns::of(write_messages(appended))?.messages.iter().flat_map(to_raw_value));
        *list = to_raw_value(&messages).map_err(ApiError::malformed_body)?;
    }
    for (key, value) in changed.as_object().into_iter().flatten() {
        match to_raw_value(value).ok().filter(|_| !value.is_null()) {
            Some(json) => members.insert(key.clone(), json),
            None => members.shift_remove(key),
        };
    }
    serde_json::to_vec(&members).map(Bytes::from).map_err(ApiError::malformed_body)
}

/// The leading system messages, which this API takes apart, and the others.
fn split_system(conversation: &Conversation) -> (&[LazyMessage], &[LazyMessage]) {
    let count =
        conversation.messages().take_while(|message| message.source == Source::System).count();
    conversation.lazy_messages().split_at(count)
}

fn is_unchanged(now: &[LazyMessage], before: &[LazyMessage]) -> bool {
    let place = |message: &LazyMessage| message.encoded().map(|json| json.as_ptr());
    now.iter().map(place).eq(before.iter().map(place))
}

fn translate_parameter(key: &str, value: &Value, body: &mut Value) -> Result<(), ApiError> {
    match key {
        _ if is_hint(key, value) => {}
        "model" | "stream" | "temperature" | "top_p" | "top_k" => body[key] = value.clone(),
        "max_tokens" | "max_completion_tokens" => body["max_tokens"] = value.clone(),
        "stop" => {
            body["stop_sequences"] = if value.is_array() { value.clone() } else { json!([value]) }
        }
        "reasoning_effort" => {
            let is_below_scale = *value == "none" || *value == "minimal";
            body["output_config"]["effort"] =
                if is_below_scale { "low".into() } else { value.clone() };
        }
        "response_format" if value["type"] == "json_schema" => {
            let schema = &value["json_schema"]["schema"];
            body["output_config"]["format"] = json!({"type": "json_schema", "schema": schema});
        }
        "tools" => {
            body["tools"] =
                value.as_array().into_iter().flatten().map(tool).collect::<Result<_, _>>()?
        }
        "tool_choice" | "parallel_tool_calls" => {}
        _ => return Err(ApiError::cannot_carry(format_args!("`{key}`"))),
    }
    Ok(())
}

fn tool(tool: &Value) -> Result<Value, ApiError> {
    let unknown = || ApiError::cannot_carry(format_args!("the tool type {}", tool["type"]));
    let function = tool.get("function").ok_or_else(unknown)?;
    let mut schema = function
        .get("parameters")
        .filter(|schema| schema.is_object())
        .cloned()
        .unwrap_or(json!({}));
    schema["type"] = "object".into();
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

/// The messages in the form of this API, where neighbours of one role are one message.
#[derive(Default)]
struct Turns {
    system: Vec<Value>,
    messages: Vec<Value>,
    /// The ids of the last calls that have no result yet.
    unanswered: Vec<Value>,
}

impl Turns {
    fn of(messages: Vec<(Bytes, Option<&LazyMessage>)>) -> Result<Self, ApiError> {
        let mut turns = Self::default();
        for (json, decoded) in messages {
            let json = serde_json::from_slice(&json).map_err(ApiError::malformed_body)?;
            turns.message(&json, decoded.map(LazyMessage::get))?;
        }
        Ok(turns)
    }

    fn message(&mut self, message: &Value, decoded: Option<&Message>) -> Result<(), ApiError> {
        refuse_legacy_call(message)?;
        let mut blocks = blocks(&message["content"])?;
        let role = message["role"].as_str().unwrap_or_default();
        if role == "tool" {
            let id = &plain_id(&message["tool_call_id"]);
            self.unanswered.retain(|call| call != id);
            let is_error = decoded.is_some_and(|result| result.status == ResultStatus::Failed);
            self.add("user", vec![tool_result(id, blocks, is_error)]);
            return Ok(());
        }
        // The API refuses a call with no result.
        let failed = |id: Value| tool_result(&id, Vec::new(), true);
        let missing = self.unanswered.drain(..).map(failed).collect();
        self.add("user", missing);
        let thinking =
            decoded.and_then(|message| message.provider_data.get(SIGNED_REASONING)?.as_array());
        blocks.splice(..0, thinking.into_iter().flatten().cloned());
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

fn tool_result(id: &Value, mut blocks: Vec<Value>, is_error: bool) -> Value {
    // The API refuses an error with no content.
    if is_error && blocks.is_empty() {
        blocks.push(json!({"type": "text", "text": "Error"}));
    }
    json!({"type": "tool_result", "tool_use_id": id, "content": blocks, "is_error": is_error})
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
