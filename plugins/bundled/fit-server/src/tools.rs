//! Offers the tools in a form that the server takes. Replies are still checked against the client's own.

use forgeguard_plugin::{Edit, MessageChange, Preparation, ToolChoice, ToolSpec, Turn};
use forgeguard_syntax::plain_schema::{simplify, simplify_parameters};

use crate::rules::{self, Rule};

fn offered(turn: &Turn) -> impl Iterator<Item = ToolSpec> {
    turn.tool_names().into_iter().filter_map(|name| turn.tool(&name))
}

pub(crate) fn plain_schemas(input: &Preparation, turn: &Turn) -> Vec<Edit> {
    let replace = |tool: ToolSpec| {
        let plain = Some(simplify_parameters(&tool.parameters))
            .filter(|plain| *plain != tool.parameters)?;
        Some(Edit::ReplaceTool { name: tool.name, description: None, parameters: Some(plain) })
    };
    let was_refused = rules::refusals(input, Rule::PlainSchemas).next().is_some();
    let format =
        input.parameters.get("response_format").filter(|_| was_refused).and_then(|format| {
            let mut value = format.clone();
            let schema = value.pointer_mut("/json_schema/schema")?;
            *schema = simplify(schema);
            (value != *format).then(|| Edit::SetParameter { name: "response_format".into(), value })
        });
    offered(turn).filter_map(replace).chain(format).collect()
}

/// A custom tool and the calls to it become a function and its calls as soon as they are written anew.
pub(crate) fn as_functions(turn: &Turn) -> Vec<Edit> {
    let custom: Vec<_> = offered(turn)
        .filter(|tool| tool.meta.contains_key("custom"))
        .map(|tool| tool.name)
        .collect();
    if custom.is_empty() {
        return Vec::new();
    }
    let calling = turn
        .messages(None)
        .into_iter()
        .filter(|message| message.calls.iter().any(|call| custom.contains(&call.name)));
    let messages = calling.map(|message| {
        let mut change = MessageChange::new(message.index);
        change.calls = Some(message.calls);
        Edit::ReplaceMessage(change)
    });
    messages
        .chain(custom.iter().map(|name| Edit::ReplaceTool {
            name: name.clone(),
            description: None,
            parameters: None,
        }))
        .collect()
}

/// A choice of tools becomes an offer of only those.
pub(crate) fn plain_choice(input: &Preparation, turn: &Turn) -> Vec<Edit> {
    let (facts, names) = (turn.facts(), turn.tool_names());
    let Some(choice) = input.parameters.get("tool_choice").filter(|_| !names.is_empty()) else {
        return Vec::new();
    };
    // A refusal that has both words lists the values that the server takes.
    let takes_required = |refusal: &str| refusal.contains("required") && refusal.contains("auto");
    let minds_required =
        rules::refusals(input, Rule::PlainChoice).any(|refusal| refusal.contains("required"));
    let plain = match facts.tool_choice {
        ToolChoice::None => return Vec::new(),
        ToolChoice::Required if facts.chosen_tools.is_empty() && !minds_required => {
            return Vec::new();
        }
        ToolChoice::Required if rules::refusals(input, Rule::PlainChoice).all(takes_required) => {
            "required"
        }
        _ => "auto",
    };
    let others = names
        .into_iter()
        .filter(|name| !facts.chosen_tools.is_empty() && !facts.chosen_tools.contains(name));
    let choice = (*choice != plain)
        .then(|| Edit::SetParameter { name: "tool_choice".into(), value: plain.into() });
    others.map(|name| Edit::HideTool { name }).chain(choice).collect()
}
