//! The parts of a message that requests and replies have in common.

use std::borrow::Cow;

use forgeguard_core::Call;
use serde::Deserialize;
use serde_json::value::RawValue;
use serde_json::{Value, json};

use super::tools::{CUSTOM, INPUT};
use crate::ApiError;
use crate::object::{JsonObject, Str};

/// The keys of a message's `provider_data`: the member that held its reasoning, and the unknown members of its calls by
/// their ids. Gemini keeps a call's signature in the latter.
pub(crate) const REASONING_KEY: &str = "reasoning_key";
pub(crate) const CALL_EXTRAS: &str = "call_extras";

/// The text of a `content` member, which is a string or a list of parts.
pub(crate) fn text_of(content: &RawValue) -> serde_json::Result<Cow<'_, str>> {
    #[derive(Deserialize)]
    struct Part {
        text: Option<String>,
    }

    if content.get().starts_with('[') {
        let parts: Vec<Part> = serde_json::from_str(content.get())?;
        let texts: Vec<_> = parts.into_iter().filter_map(|part| part.text).collect();
        return Ok(texts.join("\n").into());
    }
    serde_json::from_str(content.get()).map(|Str(text)| text)
}

/// The `function` member of a call, or a streamed piece of it.
#[derive(Default, Deserialize)]
pub(crate) struct Function<'a> {
    pub(crate) name: Option<String>,
    #[serde(borrow)]
    pub(super) arguments: Option<&'a RawValue>,
}

impl Function<'_> {
    /// The API wants JSON inside a string, but some servers send the JSON itself.
    pub(crate) fn arguments(&self) -> Cow<'_, str> {
        let json = self.arguments.map_or("\"\"", RawValue::get);
        serde_json::from_str(json).map_or(json.into(), |Str(text)| text)
    }
}

/// The `custom` member of a call, or a streamed piece of it.
#[derive(Deserialize)]
pub(crate) struct Custom<'a> {
    name: Option<String>,
    #[serde(borrow)]
    input: Option<&'a RawValue>,
}

impl<'a> Custom<'a> {
    /// Its `arguments` are the bare input. Some gateways put an empty `custom` beside a function.
    pub(crate) fn into_function(self) -> Option<Function<'a>> {
        (self.name.is_some() || self.input.is_some())
            .then_some(Function { name: self.name, arguments: self.input })
    }
}

/// Gives a call to a custom tool the arguments of the function that stands for it.
pub(crate) fn wrap_input(call: &mut Call) {
    (call.arguments, call.meta) = (json!({INPUT: call.arguments}).to_string(), CUSTOM.to_owned());
}

/// The input of such a call.
pub(crate) fn custom_input(call: &Call) -> String {
    let arguments: Value = serde_json::from_str(&call.arguments).unwrap_or_default();
    arguments[INPUT].as_str().unwrap_or_default().to_owned()
}

pub(crate) fn write_call(call: &Call, is_custom: bool) -> JsonObject {
    if is_custom {
        let custom =
            JsonObject::default().value("name", &*call.name).value("input", custom_input(call));
        return JsonObject::default()
            .value("id", &*call.id)
            .value("type", "custom")
            .raw("custom", custom);
    }
    let function =
        JsonObject::default().value("name", &*call.name).value("arguments", &*call.arguments);
    JsonObject::default().value("id", &*call.id).value("type", "function").raw("function", function)
}

/// A past call's arguments, for an API that takes only an object.
pub(crate) fn arguments_object(arguments: &Value) -> Value {
    let decoded = arguments
        .as_str()
        .map_or_else(|| Some(arguments.clone()), |json| serde_json::from_str(json).ok());
    decoded.filter(Value::is_object).unwrap_or(json!({}))
}

/// Only Chat Completions has the form that came before `tool_calls`.
pub(crate) fn refuse_legacy_call(message: &Value) -> Result<(), ApiError> {
    match message["function_call"] {
        Value::Null => Ok(()),
        _ => Err(ApiError::cannot_carry("`function_call`")),
    }
}

/// The media type and the data.
pub(crate) fn split_data_url(url: &str) -> Option<(&str, &str)> {
    url.strip_prefix("data:")?.split_once(";base64,")
}

/// Whether a member of a request can be left out with no effect on what the model says.
pub(crate) fn is_hint(key: &str, value: &Value) -> bool {
    const HINTS: [&str; 9] = [
        "cache_prompt",
        "litellm_session_id",
        "metadata",
        "prompt_cache_key",
        "safety_identifier",
        "service_tier",
        "store",
        "stream_options",
        "user",
    ];
    match key {
        _ if value.is_null() || HINTS.contains(&key) => true,
        "n" => *value == 1,
        "logprobs" => *value == false,
        "frequency_penalty" | "presence_penalty" => value.as_f64() == Some(0.0),
        "response_format" => value["type"] == "text",
        _ => false,
    }
}
