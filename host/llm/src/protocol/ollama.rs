//! Ollama's own API, on the client's side.

mod answer;
pub mod models;

use bytes::Bytes;
use forgeguard_core::{Meta, Source};
use serde::Deserialize;
use serde_json::value::RawValue;
use serde_json::{Value, json};

use self::answer::Answer;
use super::draft::{AssistantParts, Content, Draft, escaped, inner, read, read_body};
use super::{Protocol, Translation};
use crate::ApiError;
use crate::backend::JSON_LINES;
use crate::object::{Open, Str, known};

/// The options that other servers know by the same name. The rest go only to Ollama.
const SAMPLING: [&str; 9] = [
    "frequency_penalty",
    "min_p",
    "presence_penalty",
    "repeat_penalty",
    "seed",
    "stop",
    "temperature",
    "top_k",
    "top_p",
];
/// How the files of each type but PNG begin in base64, since a client sends no type.
const IMAGE_STARTS: [(&str, &str); 3] = [("/9j/", "jpeg"), ("R0lG", "gif"), ("UklG", "webp")];

known! {
    struct Body<'a> {
        messages: Option<Vec<Message<'a>>>,
        stream: Option<&'a RawValue>,
    }
}

#[derive(Deserialize)]
struct Message<'a> {
    #[serde(borrow)]
    role: Str<'a>,
    content: Option<&'a RawValue>,
    thinking: Option<&'a RawValue>,
    images: Option<Vec<&'a RawValue>>,
    tool_calls: Option<Vec<PastCall>>,
    tool_name: Option<String>,
    tool_call_id: Option<String>,
}

#[derive(Deserialize)]
struct PastCall {
    id: Option<String>,
    function: Function,
}

#[derive(Deserialize)]
struct Function {
    name: String,
    arguments: Option<Meta>,
}

/// Ollama's `/api/chat`.
pub struct Ollama;

impl Protocol for Ollama {
    fn name(&self) -> &'static str {
        "ollama"
    }

    fn read_request(&self, _: &Bytes, text: &str) -> Result<Translation, ApiError> {
        let mut reader = Reader::default();
        let Open { known: Body { messages, stream }, rest } =
            read_body(text, Body::default(), &mut reader.draft.structure)?;
        // Here an answer is streamed unless the client says no.
        reader.draft.stream(stream.unwrap_or(RawValue::TRUE))?;
        for (key, json) in rest.iter().filter(|(_, json)| json.get() != "null") {
            option(key, json, &mut reader.draft)?;
        }
        let messages = messages.filter(|messages| !messages.is_empty());
        let messages = messages.ok_or_else(|| ApiError::malformed_body("it has no `messages`"))?;
        messages.iter().try_for_each(|message| reader.add(message))?;
        reader.end_step();
        Ok(Translation(
            reader.draft,
            Box::new(|client, passthrough| {
                Box::new(Answer::new(client.model().unwrap_or(&passthrough.model)))
            }),
        ))
    }

    fn error_body(&self, error: &ApiError) -> String {
        json!({"error": error.message()}).to_string()
    }

    fn stream_type(&self) -> &'static str {
        JSON_LINES
    }
}

fn option(key: &str, json: &RawValue, draft: &mut Draft) -> Result<(), ApiError> {
    let value = || read::<Value>(key, json);
    match key {
        "model" => draft.set(key, json),
        "tools" if !read::<Vec<&RawValue>>(key, json)?.is_empty() => draft.set(key, json),
        "format" => match value()? {
            Value::String(word) if word.is_empty() => {}
            Value::String(word) if word == "json" => {
                draft.set("response_format", json!({"type": "json_object"}));
            }
            schema @ Value::Object(_) => {
                let schema = json!({"name": "reply", "schema": schema});
                draft.set("response_format", json!({"type": "json_schema", "json_schema": schema}));
            }
            _ => return Err(ApiError::malformed(key, "expected \"json\" or a JSON Schema")),
        },
        "think" => match value()? {
            Value::Bool(is_on) => draft.thinking = Some(is_on),
            effort => draft.set("reasoning_effort", effort),
        },
        "options" => {
            let mut options: Meta = read(key, json)?;
            options.retain(|name, value| {
                match &**name {
                    _ if value.is_null() => {}
                    // A negative number sets no limit.
                    "num_predict" if value.as_i64().is_some_and(|tokens| tokens < 0) => {}
                    "num_predict" => draft.set("max_tokens", value),
                    _ if SAMPLING.contains(&&**name) => draft.set(name, value),
                    _ => return true,
                }
                false
            });
            draft.ollama_parameters.insert(key.into(), options.into());
        }
        "keep_alive" => drop(draft.ollama_parameters.insert(key.into(), value()?)),
        "logprobs" if json.get() == "true" => return Err(ApiError::cannot_carry("`logprobs`")),
        // Ollama itself passes over what it does not know.
        _ => {}
    }
    Ok(())
}

/// Pairs results with their calls, which in this API need not have ids.
#[derive(Default)]
struct Reader<'a> {
    draft: Draft,
    calls: usize,
    /// The id and the tool of each call of the latest step that has no result yet.
    awaited: Vec<(String, String)>,
    /// The images of that step's results.
    media: Content<'a>,
}

impl<'a> Reader<'a> {
    fn add(&mut self, message: &Message<'a>) -> Result<(), ApiError> {
        let mut content = Content::default();
        if message.content.is_some_and(|text| text.get() != "\"\"") {
            content.text("content", message.content)?;
        }
        for image in message.images.iter().flatten() {
            let data = inner("images", Some(image))?;
            let known = IMAGE_STARTS.iter().find(|(start, _)| data.starts_with(start));
            let kind = known.map_or("png", |(_, kind)| kind);
            content.image(&["data:image/", kind, ";base64,", data]);
        }
        let role = message.role.0.to_ascii_lowercase();
        if role == "tool"
            && let Some(id) = self.answered_call(message)
        {
            content.move_media_to(&mut self.media);
            self.draft.result(&escaped(&id), &content, None);
            return Ok(());
        }
        self.end_step();
        match &*role {
            "system" => self.draft.say(Source::System, &content),
            "user" => self.draft.say(Source::User, &content),
            // No backend takes a result that has no call.
            "tool" => self.draft.say(Source::Tool, &content),
            "assistant" => self.add_reply(message, content)?,
            _ => {
                return Err(ApiError::malformed(
                    "role",
                    "expected system, user, assistant or tool",
                ));
            }
        }
        Ok(())
    }

    fn add_reply(&mut self, message: &Message<'a>, content: Content<'a>) -> Result<(), ApiError> {
        let mut parts = AssistantParts::default();
        parts.content = content;
        if message.thinking.is_some() {
            parts.reasoning.text("thinking", message.thinking)?;
        }
        for PastCall { id, function } in message.tool_calls.iter().flatten() {
            self.calls += 1;
            // It stays the same from turn to turn, for the prompt cache, and has the length that some templates demand.
            let made_up = || format!("call{:05}", self.calls);
            let id = id.clone().filter(|id| !id.is_empty()).unwrap_or_else(made_up);
            let arguments = Value::from(function.arguments.clone().unwrap_or_default());
            parts.call(&escaped(&id), &escaped(&function.name), &escaped(&arguments.to_string()));
            self.awaited.push((id, function.name.clone()));
        }
        self.draft.assistant(parts);
        Ok(())
    }

    /// The id of the call that a result names, or else of the first to its tool, or else of the first.
    fn answered_call(&mut self, result: &Message<'_>) -> Option<String> {
        let by_id =
            self.awaited.iter().position(|(id, _)| Some(id) == result.tool_call_id.as_ref());
        let by_tool =
            self.awaited.iter().position(|(_, tool)| Some(tool) == result.tool_name.as_ref());
        let index = by_id.or(by_tool).or((!self.awaited.is_empty()).then_some(0))?;
        Some(self.awaited.remove(index).0)
    }

    fn end_step(&mut self) {
        self.awaited.clear();
        self.draft.say(Source::Tool, &std::mem::take(&mut self.media));
    }
}
