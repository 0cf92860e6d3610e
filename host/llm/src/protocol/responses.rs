//! OpenAI Responses. The codec reads a whole conversation, which the [`ResponseStore`] fills in for a client that sends
//! only its end.

mod answer;
mod store;
mod tools;

use std::sync::Arc;

use bytes::Bytes;
use forgeguard_core::Source;
use serde::Deserialize;
use serde_json::value::RawValue;
use serde_json::{Value, json};

use self::answer::Answer;
pub use self::store::{Keeper, Owner, ResponseStore};
use self::tools::{Names, TOOL_SEARCH, Tool, flat_name};
use super::draft::{AssistantParts, Content, Draft, escaped, inner, read, read_body};
use super::{Protocol, Translation};
use crate::ApiError;
use crate::chat::tools::INPUT;
use crate::object::{Open, Str, known};

/// These change what a reply costs or what is kept of it, and not what it says.
const HINTS: [&str; 11] = [
    "client_metadata",
    "include",
    "metadata",
    "prompt_cache_key",
    "prompt_cache_options",
    "prompt_cache_retention",
    "safety_identifier",
    "service_tier",
    "stream_options",
    "truncation",
    "user",
];
/// These need a server that keeps state or runs tools.
const STATEFUL: [&str; 5] =
    ["background", "context_management", "conversation", "max_tool_calls", "prompt"];
const ABOUT_TOOLS: [&str; 3] = ["tools", "tool_choice", "parallel_tool_calls"];
/// A response repeats these, and those about tools.
const ECHOED: [&str; 4] = ["temperature", "top_p", "metadata", "previous_response_id"];

known! {
    struct Body<'a> {
        input: Option<Input<'a>>,
        instructions: Option<&'a RawValue>,
    }
}

/// Read in the one pass over the body, which an untagged enum could not do.
enum Input<'a> {
    Text(Box<RawValue>),
    Items(Vec<Item<'a>>),
}

/// The members of all kinds of item.
#[derive(Deserialize)]
struct Item<'a> {
    #[serde(borrow)]
    r#type: Option<Str<'a>>,
    role: Option<Str<'a>>,
    content: Option<&'a RawValue>,
    summary: Option<&'a RawValue>,
    call_id: Option<&'a RawValue>,
    name: Option<Str<'a>>,
    namespace: Option<Str<'a>>,
    arguments: Option<&'a RawValue>,
    input: Option<&'a RawValue>,
    output: Option<&'a RawValue>,
    tools: Option<&'a RawValue>,
}

#[derive(Deserialize)]
struct Part<'a> {
    #[serde(borrow)]
    r#type: Str<'a>,
    text: Option<&'a RawValue>,
    refusal: Option<&'a RawValue>,
    image_url: Option<&'a RawValue>,
    filename: Option<&'a RawValue>,
    file_data: Option<&'a RawValue>,
}

/// What the answer needs to know of the request.
#[derive(Default)]
pub(crate) struct RequestEcho {
    pub(crate) names: Names,
    /// Whether the client has asked for nothing to be stored.
    pub(crate) is_private: bool,
    pub(crate) echoed: Vec<(String, Bytes)>,
}

/// OpenAI Responses.
pub struct Responses;

impl Protocol for Responses {
    fn name(&self) -> &'static str {
        "responses"
    }

    fn read_request(&self, body: &Bytes, text: &str) -> Result<Translation, ApiError> {
        let (draft, echo) = translate(body, text)?;
        let echo = Arc::new(echo);
        Ok(Translation(
            draft,
            Box::new(move |client, passthrough| {
                Box::new(Answer::new(&passthrough.model, Arc::clone(&echo), client.stream))
            }),
        ))
    }

    fn error_body(&self, error: &ApiError) -> String {
        let mut body = json!({"error": error.error});
        if error.is_context_full() {
            body["error"]["code"] = error.code().into();
        }
        body.to_string()
    }

    /// Codex knows a full context only as an event.
    fn sends_as_event(&self, error: &ApiError) -> bool {
        error.is_context_full()
    }
}

fn translate(body: &Bytes, text: &str) -> Result<(Draft, RequestEcho), ApiError> {
    let (mut reader, mut echo) = (Reader::default(), RequestEcho::default());
    let object: Open<'_, Body<'_>> = read_body(text, Body::default(), &mut reader.draft.structure)?;
    let input = object.known.input.ok_or_else(|| ApiError::malformed_body("`input` is missing"))?;
    for (key, json) in object.rest.iter().filter(|(_, json)| json.get() != "null") {
        match &**key {
            "tools" => reader.offer(json)?,
            "store" => echo.is_private = !read::<bool>(key, json)?,
            // The store has filled in what it refers to.
            "previous_response_id" => {}
            _ => option(key, json, &mut reader.draft)?,
        }
        if ECHOED.contains(&&**key) || ABOUT_TOOLS.contains(&&**key) {
            echo.echoed.push((key.to_string(), body.slice_ref(json.get().as_bytes())));
        }
    }
    if let Some(instructions) = object.known.instructions {
        reader.system.text("instructions", Some(instructions))?;
    }
    match &input {
        Input::Text(text) => reader.say(Source::User, text)?,
        Input::Items(items) => items.iter().try_for_each(|item| reader.item(item))?,
    }
    reader.flush();
    let mut draft = reader.draft;
    echo.names = reader.names;
    draft.set("tools", format_args!("[{}]", reader.tools.join(",")));
    if echo.names.is_empty() {
        if draft
            .parameters
            .get("tool_choice")
            .is_some_and(|choice| choice != "\"auto\"" && choice != "\"none\"")
        {
            return Err(ApiError::malformed("tool_choice", "no tool is offered"));
        }
        draft.parameters.retain(|key, _| !ABOUT_TOOLS.contains(&&**key));
    }
    Ok((draft, echo))
}

fn option(key: &str, json: &RawValue, draft: &mut Draft) -> Result<(), ApiError> {
    let value = || read::<Value>(key, json);
    match key {
        "stream" => draft.stream(json)?,
        "messages" => {
            return Err(ApiError::malformed_body("this API takes `input`, not `messages`"));
        }
        "max_output_tokens" => draft.set("max_tokens", json),

        "tool_choice" => draft.set(key, tool_choice(&value()?)),
        "reasoning" => {
            if let Some(effort) = value()?.get("effort").filter(|effort| effort.is_string()) {
                draft.set("reasoning_effort", effort);
            }
        }
        "text" => match &value()?["format"] {
            format if format["type"] == "json_object" => draft.set("response_format", format),
            format if format["type"] == "json_schema" => {
                let (name, is_strict) = (&format["name"], format["strict"] == true);
                let schema = json!({"name": name, "schema": format["schema"], "strict": is_strict});
                draft.set("response_format", json!({"type": "json_schema", "json_schema": schema}));
            }
            _ => {}
        },
        _ if STATEFUL.contains(&key) || key == "top_logprobs" => {
            if !["false", "0", "[]"].contains(&json.get()) {
                return Err(ApiError::cannot_carry(format_args!("`{key}`")));
            }
        }
        _ if HINTS.contains(&key) => {}
        _ => draft.set(key, json),
    }
    Ok(())
}

fn tool_choice(choice: &Value) -> Value {
    let named = |tool: &Value| {
        let name = flat_name(tool["namespace"].as_str(), tool["name"].as_str().unwrap_or_default());
        json!({"type": "function", "function": {"name": name}})
    };
    match (choice, choice["tools"].as_array()) {
        (_, Some(tools)) => {
            let allowed = json!({"mode": choice["mode"], "tools": tools.iter().map(named).collect::<Value>()});
            json!({"type": "allowed_tools", "allowed_tools": allowed})
        }
        (Value::Object(_), None) => named(choice),
        _ => choice.clone(),
    }
}

/// Several items make one message, so each kind is gathered until another follows.
#[derive(Default)]
struct Reader<'a> {
    draft: Draft,
    system: Content<'a>,
    assistant: AssistantParts<'a>,
    /// The images and files of the last results.
    media: Content<'a>,
    /// The JSON of each tool so far. Items can add to those of the request.
    tools: Vec<String>,
    names: Names,
}

impl<'a> Reader<'a> {
    fn offer(&mut self, tools: &RawValue) -> Result<(), ApiError> {
        self.tools
            .extend(tools::flatten(&read::<Vec<Tool<'_>>>("tools", tools)?, &mut self.names)?);
        Ok(())
    }

    fn flush(&mut self) {
        self.draft.say(Source::System, &std::mem::take(&mut self.system));
        self.draft.say(Source::Tool, &std::mem::take(&mut self.media));
        self.draft.assistant(std::mem::take(&mut self.assistant));
    }

    fn say(&mut self, source: Source, json: &'a RawValue) -> Result<(), ApiError> {
        self.flush();
        let mut content = Content::default();
        add(&mut content, Some(json))?;
        self.draft.say(source, &content);
        Ok(())
    }

    fn item(&mut self, item: &Item<'a>) -> Result<(), ApiError> {
        match (word(&item.r#type).unwrap_or("message"), word(&item.role)) {
            ("message", Some("assistant")) => add(&mut self.assistant.content, item.content),
            // Most templates allow one system message, and only at the start.
            ("message", Some("system" | "developer")) if self.draft.messages.is_empty() => {
                add(&mut self.system, item.content)
            }
            ("message", Some(role @ ("user" | "system" | "developer"))) => {
                let source = if role == "user" { Source::User } else { Source::System };
                self.say(
                    source,
                    item.content.ok_or_else(|| ApiError::malformed("content", "it is missing"))?,
                )
            }
            ("message", _) => {
                Err(ApiError::malformed("role", "expected user, assistant, system or developer"))
            }
            ("reasoning", _) => add(
                &mut self.assistant.reasoning,
                item.content.filter(|json| json.get() != "[]").or(item.summary),
            ),
            ("function_call", _) => self.call(item, inner("arguments", item.arguments)?),
            ("custom_tool_call", _) => self.call(
                item,
                &escaped(&format!(r#"{{"{INPUT}":"{}"}}"#, inner("input", item.input)?)),
            ),
            ("function_call_output" | "custom_tool_call_output", _) => {
                let mut content = Content::default();
                add(&mut content, item.output)?;
                self.result(item, content)
            }
            ("additional_tools", _) => item.tools.map_or(Ok(()), |tools| self.offer(tools)),
            ("tool_search_call", _) => {
                let id = item.call_id.map_or(Ok(TOOL_SEARCH), |id| inner("call_id", Some(id)))?;
                self.assistant.call(
                    id,
                    TOOL_SEARCH,
                    &escaped(item.arguments.map_or("{}", RawValue::get)),
                );
                Ok(())
            }
            ("tool_search_output", _) => self.found_tools(item),
            (other, _) => {
                Err(ApiError::cannot_carry(format_args!("an input item of the type `{other}`")))
            }
        }
    }

    fn call(&mut self, item: &Item<'a>, arguments: &str) -> Result<(), ApiError> {
        let name = flat_name(word(&item.namespace), word(&item.name).unwrap_or_default());
        self.assistant.call(inner("call_id", item.call_id)?, &escaped(&name), arguments);
        Ok(())
    }

    /// The model is offered them from now on, so the result only names them.
    fn found_tools(&mut self, item: &Item<'a>) -> Result<(), ApiError> {
        let (mut found, mut content) = (Names::new(), Content::default());
        if let Some(tools) = item.tools {
            self.offer(tools)?;
            tools::flatten(&read::<Vec<Tool<'_>>>("tools", tools)?, &mut found)?;
        }
        let mut names: Vec<_> = found.into_keys().collect();
        names.sort();
        content.plain(&json!({"tools": names}).to_string());
        let id = item.call_id.map_or(Ok(TOOL_SEARCH), |id| inner("call_id", Some(id)))?;
        self.add_result(id, content);
        Ok(())
    }

    /// An output with no call is an event that the client reports, and no backend takes it as a result.
    fn result(&mut self, item: &Item<'a>, content: Content<'a>) -> Result<(), ApiError> {
        match item.call_id {
            Some(_) => self.add_result(inner("call_id", item.call_id)?, content),
            None => {
                self.flush();
                self.draft.say(Source::Tool, &content);
            }
        }
        Ok(())
    }

    fn add_result(&mut self, call_id: &str, mut content: Content<'a>) {
        // Nothing may come between the results of one message's calls.
        let mut media = if self.assistant.is_empty() {
            std::mem::take(&mut self.media)
        } else {
            Content::default()
        };
        self.flush();
        content.move_media_to(&mut media);
        self.media = media;
        self.draft.result(call_id, &content, None);
    }
}

fn word<'a>(text: &'a Option<Str<'_>>) -> Option<&'a str> {
    text.as_ref().map(|Str(text)| &**text)
}

fn add<'a>(content: &mut Content<'a>, json: Option<&'a RawValue>) -> Result<(), ApiError> {
    let Some(json) = json else { return Ok(()) };
    if !json.get().starts_with('[') {
        return content.text("content", Some(json));
    }
    for part in read::<Vec<Part<'a>>>("content", json)? {
        match (&*part.r#type.0, part.text.or(part.refusal)) {
            (_, text @ Some(_)) => content.text("text", text)?,
            ("input_image", _) if part.image_url.is_some() => {
                content.image(&[inner("image_url", part.image_url)?])
            }
            ("input_file", _) if part.file_data.is_some() => {
                content.file(
                    inner("filename", part.filename)?,
                    &[inner("file_data", part.file_data)?],
                );
            }
            (other, _) => {
                return Err(ApiError::cannot_carry(format_args!(
                    "an `{other}` part that is not inline"
                )));
            }
        }
    }
    Ok(())
}

impl<'a> Deserialize<'a> for Input<'a> {
    fn deserialize<D: serde::Deserializer<'a>>(deserializer: D) -> Result<Self, D::Error> {
        struct Reader;

        impl<'a> serde::de::Visitor<'a> for Reader {
            type Value = Input<'a>;

            fn expecting(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.write_str("`input` to be a string or a list")
            }

            fn visit_str<E: serde::de::Error>(self, text: &str) -> Result<Self::Value, E> {
                serde_json::value::to_raw_value(text).map(Input::Text).map_err(E::custom)
            }

            fn visit_seq<S: serde::de::SeqAccess<'a>>(
                self,
                items: S,
            ) -> Result<Self::Value, S::Error> {
                Vec::deserialize(serde::de::value::SeqAccessDeserializer::new(items))
                    .map(Input::Items)
            }
        }

        deserializer.deserialize_any(Reader)
    }
}
