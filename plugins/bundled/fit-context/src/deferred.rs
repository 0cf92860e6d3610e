//! The two tools through which a model reaches those that its prompt does not describe.
//!
//! A server's grammar allows only calls to the tools in the prompt, and to add one there would spoil the prompt cache.

use forgeguard_plugin::{
    Call, Edit, Message, MessageChange, Problem, ToolSpec, Turn, Verdict, note,
};
use forgeguard_syntax::{fold, value};
use forgeguard_toolkit::ranking::rank_tools;
use serde_json::{Map, Value, json};

use crate::shortening::LEVELS;

/// About what the two take, without the list of names.
pub(crate) const OWN_TOOLS_BYTES: usize = 640;
const SEARCH: &str = "find_tools";
const WRAPPER: &str = "use_tool";
/// The key of their `meta` that holds those names, which they may not have if the client's tools do.
const PURPOSE: &str = "fit-context";
const MAX_FOUND: usize = 3;

/// Hides the tools with these `names`, of which the model is told as many as fit in `names_bytes`.
pub(crate) fn defer(
    names: &[&str],
    names_bytes: usize,
    messages: &[Message],
    turn: &Turn,
) -> Vec<Edit> {
    if names.is_empty() {
        return Vec::new();
    }
    note("deferred-tools", &names.join(", "));
    let [search, wrapper] = [SEARCH, WRAPPER].map(|name| {
        let mut name = name.to_owned();
        while turn.tool(&name).is_some() {
            name.push('_');
        }
        name
    });
    let mut list = names.join(", ");
    if list.len() > names_bytes {
        let end = list[..list.floor_char_boundary(names_bytes)].rfind(", ").map_or(0, |at| at + 2);
        list.replace_range(end.., "and others");
    }
    let own = |name: &str, purpose: &str, description: String, properties: Value| {
        let required: Vec<_> = properties.as_object().into_iter().flat_map(Map::keys).collect();
        let parameters = json!({"type": "object", "properties": properties, "required": required});
        Edit::AddTool(
            ToolSpec::new(name, description, parameters)
                .with("internal", true)
                .with(PURPOSE, purpose),
        )
    };
    let tools = [
        own(
            &search,
            SEARCH,
            format!("Look up one of these further tools, by name or keywords: {list}."),
            json!({"query": {"type": "string"}}),
        ),
        own(
            &wrapper,
            WRAPPER,
            format!("Call a tool that {search} has described."),
            json!({"name": {"type": "string"}, "arguments": {"type": "object", "additionalProperties": true}}),
        ),
    ];
    // The model copies what its earlier calls look like.
    let is_deferred = |call: &Call| names.contains(&&*call.name);
    let past =
        messages.iter().filter(|message| message.calls.iter().any(is_deferred)).map(|message| {
            let mut change = MessageChange::new(message.index);
            let calls = message
                .calls
                .iter()
                .map(|call| if is_deferred(call) { wrapped(call, &wrapper) } else { call.clone() });
            change.calls = Some(calls.collect());
            Edit::ReplaceMessage(change)
        });
    names
        .iter()
        .map(|name| Edit::HideTool { name: (*name).to_owned() })
        .chain(tools)
        .chain(past)
        .collect()
}

fn wrapped(call: &Call, wrapper: &str) -> Call {
    let arguments = serde_json::from_str(&call.arguments).unwrap_or(json!(call.arguments));
    let mut outer =
        Call::new(wrapper, json!({"name": call.name, "arguments": arguments}).to_string());
    outer.id.clone_from(&call.id);
    outer
}

/// Answers the searches in a reply, or else unwraps its calls.
pub(crate) fn answer(mut calls: Vec<Call>, turn: &Turn) -> Verdict {
    let mut problems = Vec::new();
    for call in &mut calls {
        let Some(purpose) = turn.tool(&call.name).and_then(|mut tool| tool.meta.remove(PURPOSE))
        else {
            continue;
        };
        let mut given = value::parse(&call.arguments)
            .and_then(|value| value.as_object().cloned())
            .unwrap_or_default();
        if purpose == SEARCH {
            let query: Vec<_> = given.values().filter_map(Value::as_str).collect();
            problems.push(
                Problem::new("tools-found", search(&query.join(" "), turn))
                    .in_call(call)
                    .with("answer", true),
            );
        } else if let Some(Value::String(name)) = given.shift_remove("name") {
            let arguments = if given.len() == 1 { given.shift_remove("arguments") } else { None };
            (call.name, call.arguments) = (name, arguments.unwrap_or(given.into()).to_string());
        } else {
            let message = format!(
                "`{}` takes the `name` of a tool, and its `arguments` as an object.",
                call.name
            );
            problems.push(
                Problem::new("malformed-arguments", message)
                    .in_call(call)
                    .with("budget", "tool-errors"),
            );
        }
    }
    if problems.is_empty() { Verdict::Rewrite(calls) } else { Verdict::Reject(problems) }
}

fn search(query: &str, turn: &Turn) -> String {
    let (own, tools): (Vec<_>, Vec<_>) =
        crate::offered(turn).into_iter().partition(|tool| tool.meta.contains_key(PURPOSE));
    let named = tools.iter().position(|tool| fold(&tool.name) == fold(query));
    let found = named.map_or_else(|| rank_tools(query, &tools), |at| vec![at]);
    let describe = |&at: &usize| {
        let tool = LEVELS[usize::from(found.len() > 1)].apply(&tools[at]);
        json!({"name": tool.name, "description": tool.description, "parameters": tool.parameters})
            .to_string()
    };
    let lines: Vec<_> = found.iter().take(MAX_FOUND).map(describe).collect();
    match own.iter().find(|tool| tool.meta[PURPOSE] == WRAPPER) {
        Some(wrapper) if !lines.is_empty() => format!(
            "{}\nTo call one, give its name and arguments to {}.",
            lines.join("\n"),
            wrapper.name
        ),
        _ => "No tool matches. Try other words, or go on without one.".to_owned(),
    }
}
