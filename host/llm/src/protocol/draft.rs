//! A Chat Completions request that is being translated from another protocol. Texts stay JSON
//! throughout, so a long conversation is copied and never unescaped.

use std::borrow::Cow;
use std::sync::Arc;

use bytes::Bytes;
use forgeguard_core::json::punctuation;
use forgeguard_core::{
    Detail, LazyMessage, Message, MessageDecoder, Meta, Parameters, ResultStatus, Source,
};
use serde::Deserialize;
use serde::de::DeserializeSeed;
use serde_json::Value;
use serde_json::value::RawValue;

use super::structure::Structure;
use crate::ApiError;
use crate::chat::history::{read_in_users_role, read_message};
use crate::object::{Known, Open};

#[derive(Default)]
pub(crate) struct Draft {
    pub(super) parameters: Parameters,
    pub(super) messages: Vec<LazyMessage>,
    /// Whether the client has turned the model's thinking on or off.
    pub(super) thinking: Option<bool>,
    /// The first feature that only a backend of the client's own protocol can carry.
    pub(super) native_feature: Option<String>,
    /// The first such feature in a message, which is lost if the messages are written anew.
    pub(super) native_block: Option<String>,
    /// What a client of Ollama's API has set that only Ollama knows.
    pub(super) ollama_parameters: Meta,
    pub(super) structure: Structure,
    /// Shared by the messages that need no other.
    pub(super) plain_decoder: Option<MessageDecoder>,
}

/// The parts of one message.
#[derive(Default)]
pub(crate) struct Content<'a> {
    parts: Vec<Part<'a>>,
}

enum Part<'a> {
    /// What stands between the quotes of a JSON string.
    Text(Cow<'a, str>),
    /// JSON, in pieces that spare a large image one more copy.
    Other(Vec<&'a str>),
}

/// The parts of an assistant's message.
#[derive(Default)]
pub(crate) struct AssistantParts<'a> {
    pub(crate) content: Content<'a>,
    pub(crate) reasoning: Content<'a>,
    calls: Vec<String>,
    /// For the message's `provider_data`.
    pub(crate) provider_data: Option<(&'static str, Value)>,
}

/// Parses a request's body into `known`.
pub(crate) fn read_body<'a, T: Known<'a>>(
    text: &'a str,
    known: T,
    structure: &mut Structure,
) -> Result<Open<'a, T>, ApiError> {
    punctuation(text.as_bytes()).try_for_each(|mark| structure.add(mark))?;
    let mut json = serde_json::Deserializer::from_str(text);
    let body = Open::new(known).deserialize(&mut json);
    body.and_then(|body| json.end().map(|()| body)).map_err(ApiError::malformed_body)
}

pub(crate) fn read<'a, T: Deserialize<'a>>(what: &str, json: &'a RawValue) -> Result<T, ApiError> {
    serde_json::from_str(json.get()).map_err(|error| ApiError::malformed(what, error))
}

/// What stands between the quotes.
pub(crate) fn inner<'a>(what: &str, json: Option<&'a RawValue>) -> Result<&'a str, ApiError> {
    let inner = json.and_then(|json| json.get().strip_prefix('"')?.strip_suffix('"'));
    inner.ok_or_else(|| ApiError::malformed(what, "expected a string"))
}

impl<'a> Content<'a> {
    pub(crate) fn text(&mut self, what: &str, json: Option<&'a RawValue>) -> Result<(), ApiError> {
        self.parts.push(Part::Text(inner(what, json)?.into()));
        Ok(())
    }

    /// Shows plugins a part that has no form here, so that none of its text passes them unseen.
    pub(crate) fn json(&mut self, json: &RawValue) {
        // Written anew, its strings have no needless escapes.
        let plain = serde_json::from_str::<Value>(json.get())
            .map_or(json.to_string(), |value| value.to_string());
        self.plain(&plain);
    }

    pub(crate) fn plain(&mut self, text: &str) {
        self.parts.push(Part::Text(escaped(text).into()));
    }

    /// The pieces of `url` make the inside of a JSON string.
    pub(crate) fn image(&mut self, url: &[&'a str]) {
        self.other(&[r#"{"type":"image_url","image_url":{"url":""#], url);
    }

    pub(crate) fn file(&mut self, name: &'a str, url: &[&'a str]) {
        self.other(&[r#"{"type":"file","file":{"filename":""#, name, r#"","file_data":""#], url);
    }

    fn other(&mut self, start: &[&'a str], url: &[&'a str]) {
        self.parts.push(Part::Other([start, url, &["\"}}"]].concat()));
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.parts.is_empty()
    }

    pub(crate) fn append(&mut self, other: Self) {
        self.parts.extend(other.parts);
    }

    /// A result can hold only text, so its images go in a user's message after it.
    pub(crate) fn move_media_to(&mut self, other: &mut Self) {
        other.parts.extend(self.parts.extract_if(.., |part| matches!(part, Part::Other(_))));
    }

    /// A plain string if it can be, since some servers and templates take nothing else.
    fn write(&self, prefix: &str, json: &mut String) {
        if self.parts.iter().all(|part| matches!(part, Part::Text(_))) {
            json.extend(["\"", prefix]);
            for (index, part) in self.parts.iter().enumerate() {
                if let Part::Text(text) = part {
                    json.extend([if index == 0 { "" } else { "\\n\\n" }, text]);
                }
            }
            return json.push('"');
        }
        for (index, part) in self.parts.iter().enumerate() {
            json.push(if index == 0 { '[' } else { ',' });
            match part {
                Part::Text(text) => json.extend([r#"{"type":"text","text":""#, text, "\"}"]),
                Part::Other(pieces) => json.extend(pieces.iter().copied()),
            }
        }
        json.push(']');
    }

    fn start(&self, role: &str, prefix: &str) -> String {
        let length = |part: &Part<'_>| match part {
            Part::Text(text) => text.len(),
            Part::Other(pieces) => pieces.iter().map(|piece| piece.len()).sum(),
        };
        let mut json = String::with_capacity(
            128 + self.parts.iter().map(|part| 32 + length(part)).sum::<usize>(),
        );
        json.extend([r#"{"role":""#, role, r#"","content":"#]);
        self.write(prefix, &mut json);
        json
    }
}

impl AssistantParts<'_> {
    pub(crate) fn is_empty(&self) -> bool {
        self.content.is_empty() && self.calls.is_empty()
    }

    /// Each is the inside of a JSON string.
    pub(crate) fn call(&mut self, id: &str, name: &str, arguments: &str) {
        let function = format_args!(r#"{{"name":"{name}","arguments":"{arguments}"}}"#);
        self.calls.push(format!(r#"{{"id":"{id}","type":"function","function":{function}}}"#));
    }
}

/// The inside of the JSON string for `text`.
pub(crate) fn escaped(text: &str) -> String {
    let mut json = serde_json::to_string(text).unwrap_or_default();
    json.pop();
    json.split_off(1)
}

impl Draft {
    pub(crate) fn set(&mut self, key: &str, json: impl ToString) {
        self.parameters.insert(key.to_owned(), json.to_string().into());
    }

    pub(crate) fn push(&mut self, json: Bytes) {
        let decoder = self.plain_decoder.get_or_insert_with(|| Arc::new(read_message));
        self.messages.push(LazyMessage::new(json, Arc::clone(decoder)));
    }

    /// Adds a message of which more is known than its JSON can say.
    fn push_with(
        &mut self,
        json: String,
        decode: impl Fn(&Bytes, Detail) -> Message + Send + Sync + 'static,
    ) {
        self.messages.push(LazyMessage::new(json.into(), Arc::new(decode)));
    }

    /// Adds a message, unless it would be empty. Most templates allow a system message only at the start, so a later one
    /// goes in the user's role, as do a tool's images.
    pub(crate) fn say(&mut self, source: Source, content: &Content<'_>) {
        let json = |role| content.start(role, "") + "}";
        match source {
            _ if content.is_empty() => {}
            Source::System if self.messages.is_empty() => self.push(json("system").into()),
            Source::User => self.push(json("user").into()),
            _ => self.push_with(json("user"), move |json, detail| {
                read_in_users_role(json, detail, source)
            }),
        }
    }

    pub(crate) fn assistant(&mut self, parts: AssistantParts<'_>) {
        if parts.is_empty() {
            return;
        }
        let AssistantParts { content, reasoning, calls, provider_data } = parts;
        let mut json = content.start("assistant", "");
        if !reasoning.is_empty() {
            json.push_str(r#","reasoning_content":"#);
            reasoning.write("", &mut json);
        }
        if !calls.is_empty() {
            json.extend([r#","tool_calls":["#, &calls.join(","), "]"]);
        }
        let Some((key, value)) = provider_data else { return self.push((json + "}").into()) };
        self.push_with(json + "}", move |json, detail| {
            let mut message = read_message(json, detail);
            message.provider_data.insert(key.to_owned(), value.clone());
            message
        });
    }

    /// Chat Completions has no flag for a failure, so the text has to tell the model.
    pub(crate) fn result(&mut self, call_id: &str, content: &Content<'_>, is_error: Option<bool>) {
        let mut json = content.start("tool", if is_error == Some(true) { "Error: " } else { "" });
        json.extend([r#","tool_call_id":""#, call_id, "\"}"]);
        let Some(is_error) = is_error else { return self.push(json.into()) };
        let status = if is_error { ResultStatus::Failed } else { ResultStatus::Succeeded };
        self.push_with(json, move |json, detail| Message { status, ..read_message(json, detail) });
    }

    /// The usage has to be asked for, and these protocols always report it.
    pub(crate) fn stream(&mut self, json: &RawValue) -> Result<(), ApiError> {
        if read::<Option<bool>>("stream", json)? == Some(true) {
            self.set("stream", true);
            self.set("stream_options", r#"{"include_usage":true}"#);
        }
        Ok(())
    }
}

/// A tool whose `description` and `parameters` are JSON as it came.
pub(crate) fn tool(name: &str, description: Option<&str>, parameters: Option<&str>) -> String {
    let parameters = parameters.unwrap_or(r#"{"type":"object","properties":{}}"#);
    let description = description.unwrap_or("\"\"");
    let rest = format_args!(r#""description":{description},"parameters":{parameters}"#);
    format!(r#"{{"type":"function","function":{{"name":"{name}",{rest}}}}}"#)
}
