//! Fits a conversation to a chat template that wants users and the assistant to take turns.

use serde_json::{Value, json};

/// Stands in for the turn that is missing. Such templates refuse an empty one.
const FILLER: &str = "…";

/// Joins neighbours of one role, and fills the other gaps. Nothing changes its place. Like the
/// templates, it does not count calls, results and system messages as turns.
pub(crate) fn alternate(body: &[u8]) -> Vec<u8> {
    let Ok(mut body) = serde_json::from_slice::<Value>(body) else { return body.to_vec() };
    let (mut fitted, mut due) = (Vec::<Value>::new(), "user");
    for message in body["messages"].as_array_mut().map(std::mem::take).unwrap_or_default() {
        match (turn_of(&message), fitted.last_mut()) {
            (None, _) => fitted.push(message),
            (Some(role), Some(last)) if turn_of(last) == Some(role) => join(last, message),
            (Some(role), _) => {
                if role != due {
                    fitted.push(json!({"role": due, "content": FILLER}));
                }
                fitted.push(message);
                due = if role == "user" { "assistant" } else { "user" };
            }
        }
    }
    body["messages"] = fitted.into();
    body.to_string().into()
}

fn turn_of(message: &Value) -> Option<&'static str> {
    let has_calls = message["tool_calls"].as_array().is_some_and(|calls| !calls.is_empty());
    ["user", "assistant"].into_iter().find(|role| message["role"] == *role && !has_calls)
}

fn join(first: &mut Value, mut second: Value) {
    let parts = |content: Value| match content {
        Value::Array(parts) => parts,
        Value::Null => Vec::new(),
        text => vec![json!({"type": "text", "text": text})],
    };
    first["content"] = match (first["content"].take(), second["content"].take()) {
        (Value::String(first), Value::String(second)) => format!("{first}\n\n{second}").into(),
        (first, second) => [parts(first), parts(second)].concat().into(),
    };
}
