//! What the bundled tools share.

pub mod get;
pub mod known_file;
pub mod paging;
pub mod ranking;
pub mod secrets;
pub mod tree;

use forgeguard_plugin::{Output, ToolSpec};
use serde_json::{Value, json};

/// Of a result for a program, which gets all of it or an error.
pub const MAX_WHOLE_BYTES: usize = 4 << 20;

/// Of a file that is changed. It is held about four times over, within a plugin's 128 MiB.
pub const MAX_EDITED_BYTES: u64 = 16 << 20;

/// The schema of an object with these `properties` and no others.
pub fn parameters(properties: Value, required: &[&str]) -> Value {
    json!({"type": "object", "properties": properties, "required": required, "additionalProperties": false})
}

/// A tool with such parameters.
pub fn tool(name: &str, description: &str, properties: Value, required: &[&str]) -> ToolSpec {
    ToolSpec::new(name, description, parameters(properties, required))
}

/// The same for one that changes nothing.
pub fn lookup(name: &str, description: &str, properties: Value, required: &[&str]) -> ToolSpec {
    tool(name, description, properties, required)
        .with("idempotent", true)
        .with("parallel-safe", true)
        .with("read-only", true)
}

/// The schema of a string.
pub fn text(description: &str) -> Value {
    json!({"type": "string", "description": description})
}

/// The schema of a string that is not empty.
pub fn words() -> Value {
    json!({"type": "string", "minLength": 1})
}

/// The schema of a whole number that is not negative.
pub fn count(description: &str) -> Value {
    json!({"type": "integer", "minimum": 0, "description": description})
}

/// Small models fill in every argument, so a blank one counts as left out.
pub fn given(text: Option<String>) -> Option<String> {
    text.filter(|text| !text.trim().is_empty())
}

/// The same for a number and zero.
pub fn or_default(number: Option<u64>, default: usize) -> usize {
    number.filter(|&number| number > 0).map_or(default, |n| n.try_into().unwrap_or(usize::MAX))
}

/// How many bytes of text, from where `characters` start, fit in `room` bytes of a JSON string.
pub fn fitting_json(characters: impl Iterator<Item = char>, room: usize) -> usize {
    let mut used = 0;
    let fits = |character: &char| {
        used += match character {
            '"' | '\\' | '\n' | '\r' | '\t' => 2,
            '\0'..' ' => 6,
            _ => character.len_utf8(),
        };
        used <= room
    };
    characters.take_while(fits).map(char::len_utf8).sum()
}

/// The error for a valid call that found nothing.
pub fn not_found(message: String) -> Output {
    Output::error(message).with("error", "not-found")
}

/// The data URLs of the images in a structured result.
pub fn images(structured: &mut Value) -> impl Iterator<Item = &mut String> {
    let items = structured.get_mut("content_items").and_then(Value::as_array_mut);
    items.into_iter().flatten().filter_map(|item| match item.get_mut("image_url")? {
        Value::String(url) if url.is_empty() || url.starts_with("data:image/") => Some(url),
        _ => None,
    })
}

/// The tools of a `described.json`. The host lists a large plugin's tools from that file too, and so
/// compiles the plugin only when one is called.
pub fn listed(described: &str) -> Vec<ToolSpec> {
    let described: Value = serde_json::from_str(described).unwrap_or_default();
    let spec = |tool: &Value| {
        let text = |key: &str| tool[key].as_str().unwrap_or_default();
        let mut spec = ToolSpec::new(text("name"), text("description"), tool["parameters"].clone());
        spec.meta = tool["meta"].as_object().cloned().unwrap_or_default();
        spec
    };
    described["tools"].as_array().into_iter().flatten().map(spec).collect()
}
