//! Calls written as JSON objects that hold a name and arguments.

use forgeguard_plugin::Call;
use serde_json::{Map, Value};

use crate::schema::Schema;
use crate::value::{self, Syntax};
use crate::{Cursor, Miss};

const NAME_KEYS: [&str; 6] = ["tool", "tool_name", "function", "recipient_name", "action", "name"];
const ARGUMENT_KEYS: [&str; 7] =
    ["arguments", "parameters", "args", "params", "tool_input", "action_input", "input"];
/// Keys whose value is another call object, or a list of them.
const ENVELOPE_KEYS: [&str; 5] =
    ["tool_calls", "tool_call", "function_call", "function", "tool_uses"];
/// Keys that say nothing about what to run.
const IDLE_KEYS: [&str; 8] =
    ["type", "id", "tool_call_id", "call_id", "index", "role", "thought", "reasoning"];

/// A call object, or a list of them, after a marker.
pub fn marked_json(cursor: &mut Cursor<'_>) -> Result<Vec<Call>, Miss> {
    let mut value = Value::Null;
    match read(cursor, |_| true, &mut value) {
        // As in `<tool_call>{...}</tool_call>`, where a sentence describes the format.
        Err(Miss::Broken(_)) if first_object(&value).is_none_or(Map::is_empty) => Err(Miss::Absent),
        read => read.and_then(|()| calls_in(value, cursor)),
    }
}

/// The same with no marker, where only its shape tells a call from any other JSON.
pub fn unmarked_json(cursor: &mut Cursor<'_>) -> Result<Vec<Call>, Miss> {
    let mut value = Value::Null;
    let read = read(cursor, is_call_key, &mut value);
    if let Err(miss @ (Miss::Absent | Miss::Foreign)) = read {
        return Err(miss);
    }
    match (read, look_at(&value, cursor)) {
        (Ok(()), Likeness::Call) => calls_in(value, cursor),
        (Err(miss), Likeness::Call) | (Err(miss @ Miss::Cut), Likeness::Unfinished) => Err(miss),
        // What broke it may be a token that has not fully arrived.
        (Err(_), Likeness::Unfinished) => Err(Miss::Absent),
        _ => Err(Miss::Foreign),
    }
}

fn is_call_key(key: &str) -> bool {
    let keys: [&[&str]; 5] = [&NAME_KEYS, &ARGUMENT_KEYS, &ENVELOPE_KEYS, &IDLE_KEYS, &["content"]];
    keys.iter().any(|keys| keys.contains(&key))
}

fn read(cursor: &mut Cursor<'_>, wanted: fn(&str) -> bool, value: &mut Value) -> Result<(), Miss> {
    let rest = cursor.skip_blanks().rest();
    let mut marks = rest.chars().filter(|character| !character.is_whitespace());
    let begins = match (marks.next(), marks.next()) {
        (Some('{'), key) => !matches!(key, Some('{' | '[')),
        (Some('['), item) => matches!(item, Some('{' | ']') | None),
        _ => false,
    };
    if !begins {
        return Err(Miss::Absent);
    }
    value::read_into(cursor, Syntax::Json, wanted, value)
}

fn first_object(value: &Value) -> Option<&Map<String, Value>> {
    value.get(0).unwrap_or(value).as_object()
}

fn envelope_key(members: &Map<String, Value>) -> Option<&'static str> {
    let holds_calls =
        |key: &&str| members.get(*key).is_some_and(|inner| inner.is_object() || inner.is_array());
    ENVELOPE_KEYS.into_iter().find(holds_calls)
}

/// Ordered so that a list is as unlike a call as its least likely item.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Likeness {
    Call,
    /// Nothing speaks against it, but a name or the arguments are missing.
    Unfinished,
    Other,
}

fn look_at(value: &Value, cursor: &mut Cursor<'_>) -> Likeness {
    let members = match value {
        Value::Array(items) => {
            return items
                .iter()
                .map(|item| look_at(item, cursor))
                .max()
                .unwrap_or(Likeness::Unfinished);
        }
        Value::Object(members) => members,
        Value::Null => return Likeness::Unfinished,
        _ => return Likeness::Other,
    };
    let envelope = envelope_key(members);
    let belongs = |(key, value): (&String, &Value)| {
        is_call_key(key) && (key != "content" || value.as_str().is_none_or(str::is_empty))
    };
    if !members.iter().all(belongs) {
        return Likeness::Other;
    }
    if let Some(key) = envelope {
        return look_at(&members[key], cursor);
    }
    let name = NAME_KEYS.iter().find_map(|key| members.get(*key)?.as_str());
    name.inspect(|name| cursor.saw_name(name));
    match (name, ARGUMENT_KEYS.iter().find_map(|key| members.get(*key))) {
        (Some(name), Some(arguments)) if is_definition(name, arguments, cursor) => Likeness::Other,
        (Some(_), Some(_)) => Likeness::Call,
        _ => Likeness::Unfinished,
    }
}

/// A tool's own schema, echoed, has the same keys as a call.
fn is_definition(name: &str, arguments: &Value, cursor: &Cursor<'_>) -> bool {
    arguments["type"] == "object"
        && arguments["properties"].is_object()
        && !Schema::new(&cursor.tools.schema(name)).declares("properties")
}

fn calls_in(value: Value, cursor: &mut Cursor<'_>) -> Result<Vec<Call>, Miss> {
    match value {
        Value::Array(items) => {
            let calls = items.into_iter().map(|item| calls_in(item, cursor));
            Ok(calls.collect::<Result<Vec<_>, _>>()?.concat())
        }
        Value::Object(mut members) => {
            let Some(inner) = envelope_key(&members).and_then(|key| members.shift_remove(key))
            else {
                return Ok(vec![call_from(members, cursor)?]);
            };
            match members.keys().find(|key| *key != "content" && !IDLE_KEYS.contains(&key.as_str()))
            {
                Some(key) => Err(Miss::Broken(format!("`{key}` stands outside the call"))),
                None => calls_in(inner, cursor),
            }
        }
        _ => Err(Miss::broken("a call must be an object with `name` and `arguments`")),
    }
}

fn call_from(mut members: Map<String, Value>, cursor: &mut Cursor<'_>) -> Result<Call, Miss> {
    // In `{"name": "run", "action": "stop"}` the second key is an argument.
    let mut names =
        NAME_KEYS.into_iter().filter_map(|key| Some((key, members.get(key)?.as_str()?.to_owned())));
    let offered = names.clone().find(|(_, name)| cursor.tools.resolve(name).is_some());
    let (key, name) =
        offered.or(names.next_back()).ok_or_else(|| Miss::broken("the call has no `name`"))?;
    members.shift_remove(key);
    cursor.saw_name(&name);
    let schema = cursor.tools.schema(&name);
    let schema = Schema::new(&schema);

    let holds_all =
        |key: &&str| members.get(*key).is_some_and(|all| all.is_object() || !schema.declares(key));
    let Some(mut arguments) =
        ARGUMENT_KEYS.into_iter().find(holds_all).and_then(|key| members.shift_remove(key))
    else {
        members.retain(|key, value| {
            !IDLE_KEYS.contains(&key.as_str()) || schema.declares(key) && value != "function"
        });
        if !members.is_empty() {
            cursor.repaired("arguments beside the name");
        }
        return Ok(Call::new(name, Value::Object(members).to_string()));
    };
    if is_definition(&name, &arguments, cursor) {
        return Err(Miss::broken(
            "this is the tool's definition; a call holds values for its parameters",
        ));
    }
    members.retain(|key, _| !IDLE_KEYS.contains(&key.as_str()));
    for (key, value) in members {
        let Some(inside) = arguments.as_object_mut().filter(|_| schema.declares(&key)) else {
            return Err(Miss::Broken(format!("`{key}` stands outside the arguments")));
        };
        value::insert(inside, &key, value)?;
        cursor.repaired("arguments beside the name");
    }
    Ok(match arguments {
        Value::String(encoded) => Call::new(name, encoded),
        Value::Null => Call::new(name, "{}"),
        arguments => Call::new(name, arguments.to_string()),
    })
}
