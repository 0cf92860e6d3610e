//! Finds the JSON in an answer that was meant to be nothing else.

use std::ops::Range;

use forgeguard_plugin::Call;
use forgeguard_syntax::value::{self, Syntax};
use forgeguard_syntax::{Cursor, Tools};
use serde_json::Value;

use super::{Notes, arguments};

/// More are a text about JSON, and no answer in it.
const MAX_CANDIDATES: usize = 16;

/// `None` unless there is one reading.
pub(super) fn repair(
    reply: &Call,
    tools: &Tools<'_>,
    is_valid: &dyn Fn(&Call) -> bool,
    notes: &mut Notes,
) -> Option<Call> {
    let with = |value: &Value| {
        let mut call = reply.clone();
        call.arguments = value.to_string();
        call
    };
    let mut readings = Vec::new();
    for mut value in candidates(&reply.arguments, tools)? {
        let mut own = vec![("json", "the JSON of the reply".to_owned())];
        arguments::mend(&mut value, &reply.name, tools, &|value| is_valid(&with(value)), &mut own);
        readings.push((with(&value), own));
    }
    // A lone one is kept even if it is invalid, so that the model hears what is wrong with it.
    if readings.len() > 1 {
        readings.retain(|(call, _)| is_valid(call));
        readings.dedup_by(|(one, _), (other, _)| one == other);
    }
    let [(call, own)] = <[_; 1]>::try_from(readings).ok()?;
    notes.extend(own);
    Some(call)
}

/// `None` if some JSON is broken, since a part of it must not pass for the whole.
fn candidates(text: &str, tools: &Tools<'_>) -> Option<Vec<Value>> {
    let is_thought = |thought: &str| !thought.trim_start().starts_with(['{', '[', '`']);
    let text = text
        .split_once("</think>")
        .filter(|(thought, _)| is_thought(thought))
        .map_or(text, |(_, rest)| rest)
        .trim();
    let unfenced =
        text.strip_prefix("```").and_then(|rest| rest.strip_suffix("```")?.split_once('\n'));
    if let Some(whole) = value::parse(unfenced.map_or(text, |(_, inner)| inner)) {
        return Some(vec![whole]);
    }
    let (mut found, mut from) = (Vec::new(), 0);
    while let Some(start) = text[from..].find(['{', '[']).map(|offset| from + offset) {
        let mut cursor = Cursor::new(text, start, tools);
        match value::read(&mut cursor, Syntax::Json) {
            Ok(_) if found.len() == MAX_CANDIDATES => return None,
            // Within a line, a bracket is more likely a citation or a check box.
            Ok(value) if value.is_object() || has_own_lines(text, start..cursor.at) => {
                found.push(value)
            }
            Ok(_) => {}
            Err(_) if text[start..cursor.at.max(start + 1)].contains(['"', '\'', ':']) => {
                return None;
            }
            Err(_) => {}
        }
        from = cursor.at.max(start + 1);
    }
    Some(found)
}

fn has_own_lines(text: &str, part: Range<usize>) -> bool {
    let is_blank = |sign: char| sign != '\n' && sign.is_whitespace();
    let (before, after) = (
        text[..part.start].trim_end_matches(is_blank),
        text[part.end..].trim_start_matches(is_blank),
    );
    (before.is_empty() || before.ends_with(['\n', ':']))
        && (after.is_empty() || after.starts_with('\n'))
}
