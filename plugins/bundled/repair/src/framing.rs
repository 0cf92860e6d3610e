//! Finds a call's name and its argument objects in what a backend made of them.

use forgeguard_plugin::Call;
use forgeguard_syntax::grammar::{
    key_value_tags, marked_json, marked_python, named_json, named_tags,
};
use forgeguard_syntax::markup::END_TOKENS;
use forgeguard_syntax::value::{self, Syntax};
use forgeguard_syntax::{Body, Cursor, Tools, fold};
use serde_json::{Map, Value};

use super::Notes;

/// How often JSON may have been put in a string.
pub(super) const MAX_ENCODINGS: usize = 4;
/// More glued objects are a model stuck in a loop.
const MAX_GLUED: usize = 64;
/// Names that say only that a call is being made, folded.
const BLANK_NAMES: [&str; 7] =
    ["", "assistant", "call", "function", "functions", "tool", "toolcall"];

/// Reads a call again that was split wrongly between name and arguments.
pub(super) fn rejoin(call: &Call, tools: &Tools<'_>, notes: &mut Notes) -> Vec<Call> {
    let text = match call.arguments.trim() {
        _ if tools.resolve(&call.name).is_some() => return vec![call.clone()],
        arguments if BLANK_NAMES.contains(&&*fold(&call.name)) => arguments.to_owned(),
        "" | "{}" | "null" => call.name.clone(),
        _ => format!("{}{}", call.name, call.arguments),
    };
    let read = |body: Body| {
        let mut cursor = Cursor::new(&text, 0, tools);
        let calls = body(&mut cursor).ok().filter(|calls| !calls.is_empty())?;
        cursor.skip_end_tokens();
        (cursor.names_a_tool && cursor.skip_blanks().at_end()).then_some(calls)
    };
    let grammars: [Body; 5] = [named_json, named_tags, key_value_tags, marked_python, marked_json];
    let Some(mut calls) = grammars.into_iter().find_map(read) else {
        return vec![call.clone()];
    };
    notes.push(("framing", "a call split wrongly between name and arguments".into()));
    calls[0].id.clone_from(&call.id);
    calls
}

/// The argument objects in `written`, one for each call. `None` if it is cut short or unclear.
pub(super) fn decode(written: &str, tools: &Tools<'_>, notes: &mut Notes) -> Option<Vec<Value>> {
    let mut text = written.to_owned();
    let mut mended = Vec::new();
    for _ in 0..=MAX_ENCODINGS {
        let mut values = read_all(&text, tools, &mut mended)?;
        match values.as_mut_slice() {
            [Value::String(encoded)] => {
                text = std::mem::take(encoded);
                mended.push("JSON inside a string");
                continue;
            }
            [] | [Value::Null] => {
                values.clear();
                mended.push("absent arguments");
            }
            [Value::Array(items)] if items.len() <= 1 => {
                values = std::mem::take(items);
                mended.push("a list around the arguments");
            }
            [_] => {}
            _ => mended.push("objects glued together"),
        }
        let objects = distinct_objects(values)?;
        if mended.is_empty() && serde_json::from_str::<Value>(written).is_err() {
            mended.push("quotes or control characters");
        }
        notes.extend(mended.into_iter().map(|what| ("json", what.to_owned())));
        return Some(objects);
    }
    None
}

fn read_all(text: &str, tools: &Tools<'_>, mended: &mut Vec<&'static str>) -> Option<Vec<Value>> {
    let mut cursor = Cursor::new(text, 0, tools);
    cursor.closers = &END_TOKENS;
    if cursor.open_fence() {
        cursor.closers = &["```"];
        cursor.repaired("a fence");
    }
    let mut values = Vec::new();
    loop {
        let end = cursor.skip_blanks().at;
        cursor.eat("```");
        cursor.skip_end_tokens();
        if cursor.at > end {
            cursor.repaired("markup after the arguments");
        }
        if cursor.skip_blanks().at_end() {
            break;
        }
        values.push(
            value::read(&mut cursor, Syntax::Json).ok().filter(|_| values.len() < MAX_GLUED)?,
        );
        while cursor.eat_after_blanks(&["}", "]"]) {
            cursor.repaired("a surplus closing bracket");
        }
        // A comma at the very end may be where more was cut off.
        if cursor.eat_after_blanks(&[","]) && !cursor.skip_blanks().sees(&["{"]) {
            return None;
        }
    }
    mended.extend(cursor.repairs);
    Some(values)
}

fn distinct_objects(values: Vec<Value>) -> Option<Vec<Value>> {
    let mut objects = Vec::new();
    for value in values {
        if !value.as_object()?.is_empty() && !objects.contains(&value) {
            objects.push(value);
        }
    }
    if objects.is_empty() {
        objects.push(Map::new().into());
    }
    Some(objects)
}
