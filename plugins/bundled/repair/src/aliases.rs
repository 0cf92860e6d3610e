//! Gives arguments their names, where the tool itself lists others for them.

use forgeguard_plugin::{Call, Turn};
use serde_json::{Map, Value};

use super::Notes;

/// `None` if there is nothing to rename. An alias beside its own name is left for the model.
pub(super) fn renamed(call: &Call, turn: &Turn, notes: &mut Notes) -> Option<Call> {
    let aliases = turn.tool(&call.name)?.meta.remove("aliases")?;
    let mut arguments: Map<String, Value> = serde_json::from_str(&call.arguments).ok()?;
    if turn.check(call).iter().any(|problem| problem.code == "malformed-arguments") {
        return None;
    }
    let noted = notes.len();
    for (alias, name) in aliases.as_object()? {
        let Some(name) = name.as_str().filter(|name| !arguments.contains_key(*name)) else {
            continue;
        };
        if let Some(value) = arguments.shift_remove(alias) {
            arguments.insert(name.to_owned(), value);
            notes.push(("arguments", format!("the key `{alias}` to `{name}`")));
        }
    }
    let mut renamed = call.clone();
    renamed.arguments = Value::Object(arguments).to_string();
    (notes.len() > noted).then_some(renamed)
}
