//! The last word on a reply: its calls are whole, wanted, offered and valid.

mod announcement;
mod leaks;
mod prose;

use forgeguard_plugin::{
    About, Call, Condition, Facts, Need, Plugin, Problem, RunsOn, TextReplies, ToolChoice, Turn,
    Validator, Verdict,
};
use serde_json::Value;

/// How much of the model's own text is quoted back to it.
const QUOTE_BYTES: usize = 200;
/// One refuses the reply, and a model reads only a few.
const MAX_PROBLEMS: usize = 64;

struct CallCheck;

impl Plugin for CallCheck {
    fn about() -> Result<About, String> {
        use Condition::{CutOff, InArguments, InvalidCalls, SeveralCalls, ShortText, UnwantedText};

        Ok(forgeguard_plugin::about!()
            .order(310)
            .runs_on(RunsOn::Replies)
            .only_if([ShortText(announcement::MAX_ANNOUNCEMENT_BYTES as u32), UnwantedText])
            .only_if([SeveralCalls, InvalidCalls, CutOff, Condition::ToolChoice])
            .only_if(leaks::TAG_SIGNS.map(|sign| InArguments(sign.into())))
            .json_replies()
            .needs(Need::Conversation))
    }
}

impl Validator for CallCheck {
    fn validate(text: &str, calls: Vec<Call>, turn: &Turn) -> Verdict {
        let facts = turn.facts();
        if calls.is_empty() {
            return prose::check(text, &facts, turn).into_iter().collect();
        }
        if let [reply] = &calls[..]
            && reply.name == "reply"
            && turn.tool(&reply.name).is_some_and(|tool| tool.meta.contains_key("json-reply"))
        {
            return check_json_reply(reply, turn).collect();
        }
        match check_reply(&calls, &facts) {
            Some(problem) => Verdict::Reject(vec![problem]),
            None => {
                let faults = calls.iter().flat_map(|call| check_call(call, &facts, turn));
                let mut leaks: Vec<_> =
                    calls.iter().filter_map(|call| leaks::check(call, turn)).collect();
                // Doubts come last, so that they never take the place of a fault.
                leaks.sort_by_key(|problem| problem.meta.contains_key("advisory"));
                faults.chain(leaks).take(MAX_PROBLEMS).collect()
            }
        }
    }
}

fn check_reply(calls: &[Call], facts: &Facts) -> Option<Problem> {
    match (calls.len(), facts.tool_choice) {
        (_, ToolChoice::None) => {
            Some(Problem::new("calls-forbidden", "No tool may be called now. Answer in text."))
        }
        // Arguments that parse may still have lost their end, or a call that was to follow.
        _ if facts.was_cut_off() => Some(Problem::new(
            "truncated",
            "The reply reached the output limit before its end. Send the call again, shorter.",
        )),
        (2.., _) if !facts.parallel_calls => Some(
            Problem::new("too-many-calls", "Only one tool call is allowed at a time.")
                .with("constrain", true),
        ),
        _ => None,
    }
}

fn check_call(call: &Call, facts: &Facts, turn: &Turn) -> Vec<Problem> {
    let problems = if facts.chosen_tools.is_empty() || facts.chosen_tools.contains(&call.name) {
        let found = turn.check(call).into_iter();
        let own = found.filter(|problem| !problem.meta.contains_key("schema-at-fault"));
        with_way_out(own.map(|problem| explain(problem, call, turn)).collect(), facts)
    } else {
        let (name, chosen) = (quote(&call.name), facts.chosen_tools.join(" or "));
        vec![Problem::new("wrong-tool", format!("`{name}` may not be called now. Call {chosen}."))]
    };
    problems.into_iter().map(|problem| problem.in_call(call).with("constrain", true)).collect()
}

fn check_json_reply(reply: &Call, turn: &Turn) -> impl Iterator<Item = Problem> {
    let own = turn
        .check(reply)
        .into_iter()
        .filter(|problem| !problem.meta.contains_key("schema-at-fault"));
    own.map(|mut problem| {
        let cause = quote(&problem.message);
        problem.message = match problem.meta.get("path").and_then(Value::as_str) {
            None => {
                problem.meta.insert(
                    "schema".into(),
                    turn.tool(&reply.name).map(|tool| tool.parameters).into(),
                );
                "The reply must be one JSON value, with no other text.".to_owned()
            }
            Some("") => format!("The JSON is invalid: {cause}."),
            Some(path) => format!("The JSON is invalid at `{}`: {cause}.", quote(&path[1..])),
        };
        problem.code = "invalid-json-reply".into();
        problem
    })
}

/// A model that is only told to supply a value makes one up, so a needless call would become a valid one.
fn with_way_out(mut problems: Vec<Problem>, facts: &Facts) -> Vec<Problem> {
    let may_answer =
        facts.tool_choice == ToolChoice::Auto && facts.text_replies != TextReplies::Retry;
    let lacks_value = |problem: &&mut Problem| problem.message.contains("is a required property");
    if let Some(problem) = problems.iter_mut().rfind(lacks_value).filter(|_| may_answer) {
        problem.message += " If the user has not given it, ask the user and do not guess.";
    }
    problems
}

/// Puts what the host's schema check found into words for the model.
fn explain(mut problem: Problem, call: &Call, turn: &Turn) -> Problem {
    let (name, cause) = (quote(&call.name), quote(&problem.message));
    match problem.code.as_str() {
        "unknown-tool" => {
            let offered = turn.tool_names().join(", ");
            problem.message = format!("There is no tool named `{name}`. The tools are: {offered}.");
            problem
        }
        "malformed-arguments" => {
            let written = quote(&call.arguments);
            problem.message = format!(
                "The arguments of `{name}` must be one JSON object ({cause}). Received: {written}"
            );
            problem
                .with("budget", "tool-errors")
                .with("schema", turn.tool(&call.name).map(|tool| tool.parameters))
        }
        _ => {
            let value = quote(&problem.meta.get("value").map(Value::to_string).unwrap_or_default());
            problem.message =
                match problem.meta.get("path").and_then(Value::as_str).unwrap_or_default() {
                    "" => format!("The arguments of `{name}` are invalid: {cause}."),
                    path => format!("`{name}` got {value} for `{}`: {cause}.", quote(&path[1..])),
                };
            problem.with("budget", "tool-errors").with("waivable", true)
        }
    }
}

fn quote(text: &str) -> String {
    match text.floor_char_boundary(QUOTE_BYTES) {
        end if end < text.len() => format!("{}…", &text[..end]),
        _ => text.to_owned(),
    }
}

forgeguard_plugin::export!(CallCheck: Validator);
