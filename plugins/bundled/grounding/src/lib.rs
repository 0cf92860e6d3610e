//! Doubts what the conversation does not support. These are guesses, so every problem is advisory.

mod argument;
mod claims;
mod conversation;
mod evidence;
mod placeholders;
mod relevance;
mod support;

use std::cell::LazyCell;

use forgeguard_plugin::{
    About, Call, Condition, Need, Plugin, Problem, RunsOn, ToolChoice, ToolSpec, Turn, Validator,
    Verdict,
};
use serde_json::Value;

use self::argument::Argument;
use self::conversation::Conversation;
use self::support::{Mention, is_made_up, mention};

/// Longer arguments are mostly text that the model has written, and costly to decode.
const MAX_ARGUMENT_BYTES: usize = 64 << 10;
/// Each may cost a search of the conversation.
const MAX_VALUES: usize = 256;
const MAX_CALLS: usize = 64;
/// A small model can act on only a few problems at a time.
const MAX_DOUBTS_IN_CALL: usize = 3;

struct Grounding;

impl Plugin for Grounding {
    fn about() -> Result<About, String> {
        Ok(forgeguard_plugin::about!()
            .order(330)
            .runs_on(RunsOn::Replies)
            .only_if([Condition::Calls, Condition::ShortText(claims::MAX_CLAIM_BYTES as u32)])
            .needs(Need::Conversation))
    }
}

impl Validator for Grounding {
    fn validate(text: &str, calls: Vec<Call>, turn: &Turn) -> Verdict {
        if calls.is_empty() {
            return claims::check(text, turn).into_iter().collect();
        }
        let mut conversation = Conversation::new(turn);
        // An author who closes some schemas means the others to be open.
        let opens_on_purpose = LazyCell::new(|| {
            let mut tools = turn.tool_names().into_iter().filter_map(|name| turn.tool(&name));
            tools.any(|tool| tool.parameters["additionalProperties"] == false)
        });
        let (mut problems, mut values_left) = (Vec::new(), MAX_VALUES);
        for call in
            calls.iter().take(MAX_CALLS).filter(|call| call.arguments.len() <= MAX_ARGUMENT_BYTES)
        {
            let (Some(tool), Ok(values)) =
                (turn.tool(&call.name), serde_json::from_str::<Value>(&call.arguments))
            else {
                continue;
            };
            if let Some(answer) = tool.meta.get("becomes-text").and_then(Value::as_str) {
                problems.extend(
                    claims::check(values[answer].as_str().unwrap_or_default(), turn)
                        .map(|problem| problem.in_call(call)),
                );
                continue;
            }
            let arguments = argument::all(&values, &tool.parameters, values_left);
            values_left -= arguments.len();
            let doubts = arguments
                .iter()
                .filter(|argument| argument.is_declared || !*opens_on_purpose)
                .filter_map(|argument| doubt(argument, call, &tool, &mut conversation));
            let mut doubts = with_way_out(doubts.take(MAX_DOUBTS_IN_CALL).collect(), turn);
            if doubts.is_empty() && calls.len() == 1 {
                doubts.extend(relevance::check(call, &tool, &arguments, turn, &mut conversation));
            }
            // The model hears of a call's faults first.
            if !doubts.is_empty() && turn.check(call).is_empty() {
                problems.extend(doubts.into_iter().map(|problem| problem.in_call(call).advisory()));
            }
        }
        problems.into_iter().collect()
    }
}

fn doubt(
    argument: &Argument<'_>,
    call: &Call,
    tool: &ToolSpec,
    conversation: &mut Conversation<'_>,
) -> Option<Problem> {
    let (name, path, value) = (&tool.name, &argument.path, || argument.value.to_string());
    let mut is_given = |sign: &str| {
        mention(sign, argument, tool) == Mention::Given
            || !conversation.lacks(|evidence| !evidence.is_partial && !evidence.has_text(sign))
    };
    let (code, message) = if !argument.is_declared {
        ("undeclared-argument", format!("`{name}` has no argument `{path:.80}`."))
    } else if argument.is_free_text() || argument.is_offered_by_schema() {
        return None;
    } else if placeholders::sign(argument).is_some_and(|sign| !is_given(&sign)) {
        (
            "placeholder-value",
            format!("{:.120} for `{path:.80}` is a placeholder, not a real value.", value()),
        )
    } else if is_made_up(argument, call, tool, conversation) {
        (
            "unsupported-value",
            format!("Nothing in the conversation gives {:.120} for `{path:.80}`.", value()),
        )
    } else {
        return None;
    };
    Some(
        Problem::new(code, message)
            .with("path", format!("/{path}"))
            .with("value", argument.value.clone()),
    )
}

/// Says once what the model may do instead, since a mere refusal only makes it invent another value.
fn with_way_out(mut doubts: Vec<Problem>, turn: &Turn) -> Vec<Problem> {
    if doubts.is_empty() {
        return doubts;
    }
    let way_out = match turn.facts().tool_choice {
        _ if doubts.iter().all(|doubt| doubt.code == "undeclared-argument") => {
            " Use only the arguments that it has. If it cannot do what the user wants, say so."
        }
        ToolChoice::Auto => {
            " Do not guess. If the user has not given it, ask the user for it. If this tool does not fit the request, answer without it. Only if the value is certainly right, make the same call again."
        }
        _ => " Use a value from the conversation. If this one is right, make the same call again.",
    };
    doubts.last_mut().into_iter().for_each(|last| last.message += way_out);
    doubts
}

forgeguard_plugin::export!(Grounding: Validator);
