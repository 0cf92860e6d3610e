//! A Chat Completions request that is being translated from another protocol. Texts stay JSON
//! throughout, so a long conversation is copied and never unescaped.

use bytes::Bytes;
use indexmap::IndexMap;
use serde::Deserialize;
use serde_json::value::RawValue;

use crate::ApiError;

/// Ends a failed result for the history's sake, and is taken off before a backend could refuse it.
pub(crate) const FLAGGED_ENDS: [&str; 2] = [r#","is_error":false}"#, r#","is_error":true}"#];

#[derive(Default)]
pub(crate) struct Draft {
    pub(crate) fields: IndexMap<String, Bytes>,
    pub(crate) messages: Vec<Bytes>,
    pub(crate) thinking: Option<bool>,
}

/// The parts of one message.
#[derive(Default)]
pub(crate) struct Content<'a> {
    parts: Vec<Part<'a>>,
}

enum Part<'a> {
    /// What stands between the quotes of a JSON string.
    Text(&'a str),
    Other(String),
}

/// An assistant's message.
#[derive(Default)]
pub(crate) struct Said<'a> {
    pub(crate) content: Content<'a>,
    pub(crate) reasoning: Content<'a>,
    calls: Vec<String>,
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
        self.parts.push(Part::Text(inner(what, json)?));
        Ok(())
    }

    /// `url` is the inside of a JSON string.
    pub(crate) fn image(&mut self, url: impl std::fmt::Display) {
        self.other(format!(r#"{{"type":"image_url","image_url":{{"url":"{url}"}}}}"#));
    }

    pub(crate) fn file(&mut self, name: &str, url: impl std::fmt::Display) {
        self.other(format!(
            r#"{{"type":"file","file":{{"filename":"{name}","file_data":"{url}"}}}}"#
        ));
    }

    fn other(&mut self, part: String) {
        self.parts.push(Part::Other(part));
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.parts.is_empty()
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
                Part::Other(part) => json.push_str(part),
            }
        }
        json.push(']');
    }

    fn start(&self, role: &str, prefix: &str) -> String {
        let length = |part: &Part<'_>| match part {
            Part::Text(text) => text.len(),
            Part::Other(part) => part.len(),
        };
        let mut json = String::with_capacity(128 + self.parts.iter().map(length).sum::<usize>());
        json.extend([r#"{"role":""#, role, r#"","content":"#]);
        self.write(prefix, &mut json);
        json
    }
}

impl Said<'_> {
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
        self.fields.insert(key.to_owned(), json.to_string().into());
    }

    /// Adds a message, unless it would be empty.
    pub(crate) fn say(&mut self, role: &str, content: &Content<'_>) {
        if !content.is_empty() {
            self.messages.push((content.start(role, "") + "}").into());
        }
    }

    pub(crate) fn assistant(&mut self, said @ Said { content, reasoning, calls }: &Said<'_>) {
        if said.is_empty() {
            return;
        }
        let mut json = content.start("assistant", "");
        if !reasoning.is_empty() {
            json.push_str(r#","reasoning_content":"#);
            reasoning.write("", &mut json);
        }
        if !calls.is_empty() {
            json.extend([r#","tool_calls":["#, &calls.join(","), "]"]);
        }
        self.messages.push((json + "}").into());
    }

    /// Chat Completions has no flag for a failure, so the text has to tell the model.
    pub(crate) fn result(&mut self, call_id: &str, content: &Content<'_>, is_error: Option<bool>) {
        let mut json = content.start("tool", if is_error == Some(true) { "Error: " } else { "" });
        let end = is_error.map_or("}", |is_error| FLAGGED_ENDS[usize::from(is_error)]);
        json.extend([r#","tool_call_id":""#, call_id, "\"", end]);
        self.messages.push(json.into());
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
