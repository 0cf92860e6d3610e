//! Takes a Chat Completions body apart, and copies none of it.
//!
//! `RawValue` would give the same parts, but it parses each twice, and a long history makes that
//! the largest cost of a request.

use bytes::Bytes;
use forgeguard_core::Parameters;
use forgeguard_core::json::punctuation;
use serde::de::IgnoredAny;

use crate::ApiError;
use crate::protocol::structure::Structure;

/// The members beside `messages`, and each message. `text` is `body`, known to be UTF-8.
pub(super) fn split(
    body: &Bytes,
    text: &str,
    structure: &mut Structure,
) -> Result<(Parameters, Vec<Bytes>), ApiError> {
    serde_json::from_str::<IgnoredAny>(text).map_err(|error| explain_syntax(body, &error))?;
    if !text.trim_ascii_start().starts_with('{') {
        return Err(ApiError::malformed_body("expected an object"));
    }
    let (mut fields, mut messages, mut key) = (Parameters::new(), Vec::new(), String::new());
    // Where the part that is being passed began, in the body's object and in a value of that.
    let (mut outer, mut inner) = (0, 0);
    for mark in punctuation(body) {
        structure.add(mark)?;
        let since = |start: usize| body.slice_ref(body[start..mark.at].trim_ascii());
        match (mark.depth, mark.byte) {
            (1, b':') => {
                key = serde_json::from_slice(&since(outer))
                    .map_err(|error| ApiError::malformed_body(format_args!("{error} of a key")))?;
            }
            (1, b',' | b'}') => drop(fields.insert(std::mem::take(&mut key), since(outer))),
            // Of a repeated key, the last counts.
            (2, b'[') if key == "messages" => messages.clear(),
            (2, b',' | b']') if key == "messages" => match since(inner) {
                nothing if nothing.is_empty() => {}
                message if message.starts_with(b"{") => messages.push(message),
                _ => return Err(not_a_list_of_objects()),
            },
            _ => {}
        }
        match mark.depth {
            1 => outer = mark.at + 1,
            2 => inner = mark.at + 1,
            _ => {}
        }
    }
    match fields.shift_remove("messages") {
        Some(list) if list.starts_with(b"[") => Ok((fields, messages)),
        Some(_) => Err(not_a_list_of_objects()),
        None => Err(ApiError::malformed_body("`messages` is missing")),
    }
}

/// serde_json does not name a trailing comma in what it skips.
fn explain_syntax(body: &[u8], error: &serde_json::Error) -> ApiError {
    let mut ends = punctuation(body).filter(|mark| matches!(mark.byte, b'}' | b']'));
    if ends.any(|end| body[..end.at].trim_ascii_end().ends_with(b",")) {
        return ApiError::malformed_body(format_args!("{error}; JSON allows no trailing comma"));
    }
    ApiError::malformed_body(error)
}

fn not_a_list_of_objects() -> ApiError {
    ApiError::malformed_body("`messages` must be a list of objects")
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn split_text(text: &str) -> Result<(Parameters, Vec<Bytes>), ApiError> {
        split(&Bytes::copy_from_slice(text.as_bytes()), text, &mut Structure::default())
    }

    #[test]
    fn the_parts_are_those_that_a_parser_finds() {
        let tricky = json!({
            "": {"messages": [1, 2]},
            "a\":,": "\\",
            "messages": [{"content": "\"],[{\\", "parts": [{}, [], {"b": ":"}]}, {}, {"é": "ø"}],
            "tools": [{"messages": []}, 2],
            "n": 1e3,
        });
        let bodies = [
            tricky.to_string(),
            format!("\r\n {tricky:#}\t\n").replace('\n', "\r\n"),
            r#"{"messages": [ ]}"#.to_owned(),
            r#"{"messages": [{"a": 1}], "n": 1, "m\u0065ssages": [{"b": 2}], "n": 2}"#.to_owned(),
            r#"{"messages": [{"a": 1}], "messages": []}"#.to_owned(),
        ];
        let parse = |json: &Bytes| serde_json::from_slice::<Value>(json).unwrap();
        for body in bodies {
            let (fields, messages) = split_text(&body).unwrap();
            let mut joined: Value = fields.iter().map(|(key, json)| (key, parse(json))).collect();
            joined["messages"] = messages.iter().map(parse).collect();
            assert_eq!(joined, serde_json::from_str::<Value>(&body).unwrap(), "{body}");
        }
    }

    #[test]
    fn another_shape_is_refused_with_its_cause() {
        for (body, cause) in [
            (r#"[{"messages": []}]"#, "expected an object"),
            (r#"{"x": {"messages": []}}"#, "`messages` is missing"),
            (r#"{"messages": [{},]}"#, "line 1 column 18; JSON allows no trailing comma"),
            ("{\"messages\": [],\r\n}", "trailing comma"),
            (r#"{"messages": []} {}"#, "trailing characters"),
            (r#"{"messages": [], "\ud800": 1}"#, "escape at line 1 column 8 of a key"),
            (r#"{"messages": [{}, "hi"]}"#, "list of objects"),
            (r#"{"messages": [[{}]]}"#, "list of objects"),
            (r#"{"messages": {"a": {}, "b": {}}}"#, "list of objects"),
            (r#"{"messages": [{}], "messages": null}"#, "list of objects"),
        ] {
            let error = split_text(body).err().unwrap();
            assert!(error.message().contains(cause), "{body}: {}", error.message());
        }
    }
}
