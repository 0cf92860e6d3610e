//! Rules on which tools may be called now, given those that have succeeded.

use std::collections::BTreeSet;

use forgeguard_plugin::{Call, Problem, Turn};
use serde::Deserialize;

use crate::{MAX_PROBLEMS, Policy, decode, listed};

/// A call that must have succeeded first.
#[derive(Deserialize)]
#[serde(untagged, deny_unknown_fields)]
#[serde(
    expecting = "a prerequisite must be a tool's name or { tool = \"...\", match_arg = \"...\" }"
)]
pub(crate) enum Prerequisite {
    Tool(String),
    Table { tool: String, match_arg: Option<String> },
}

impl Prerequisite {
    /// The tool that the model must call and how, unless that has been done.
    fn unmet(&self, call: &Call, turn: &Turn) -> Option<(&str, String)> {
        let (Self::Tool(tool) | Self::Table { tool, .. }) = self;
        let Self::Table { match_arg: Some(key), .. } = self else {
            return (!turn.has_succeeded(tool, None)).then(|| (&**tool, format!("`{tool}`")));
        };
        let wanted = &decode(&call.arguments)[key];
        let is_met = !wanted.is_null() && turn.has_succeeded(tool, Some((key, wanted)));
        (!is_met).then(|| (&**tool, format!("`{tool}` with `{key}` set to {wanted}")))
    }
}

/// How many steps have had a success since the user last spoke.
fn steps_taken(turn: &Turn) -> usize {
    if turn.facts().after_user {
        return 0;
    }
    let history = turn.history(None);
    let since_user = &history[history.iter().rposition(|step| step.after_user).unwrap_or(0)..];
    since_user.iter().filter(|step| step.calls.iter().any(|past| past.succeeded)).count()
}

impl Policy {
    pub(crate) fn check_order(&self, calls: &[Call], turn: &Turn) -> Vec<Problem> {
        let by_step = (!self.allowed_by_step.is_empty()).then(|| steps_taken(turn));
        let lists =
            [self.allowed_tools.as_ref(), by_step.and_then(|step| self.allowed_by_step.get(step))];
        // The model must always be able to answer.
        let is_for_answers =
            |tool: &str| turn.tool(tool).is_some_and(|tool| tool.meta.contains_key("becomes-text"));
        let is_allowed = |tool: &String| {
            lists.iter().flatten().all(|list| list.contains(tool)) || is_for_answers(tool)
        };

        let check = |call: &Call| {
            let name = &call.name;
            if !is_allowed(name) {
                let allowed: Vec<_> = turn.tool_names().into_iter().filter(is_allowed).collect();
                let instead = match listed(&allowed).as_str() {
                    "" => "Answer without a tool.".to_owned(),
                    allowed => format!("You may call: {allowed}."),
                };
                return Some(Problem::new(
                    "tool-not-allowed",
                    format!("`{name}` is not allowed now. {instead}"),
                ));
            }
            if self.terminal_tools.contains(name) {
                let is_pending = |step: &&String| !turn.has_succeeded(step, None);
                let pending: Vec<_> = self.required_steps.iter().filter(is_pending).collect();
                if !pending.is_empty() {
                    let message = format!(
                        "It is too early for `{name}`. Call these first: {}.",
                        listed(&pending)
                    );
                    let missing: Vec<_> = pending.into_iter().cloned().collect();
                    return Some(Problem::new("step-missing", message).with("missing", missing));
                }
            }
            let needs = self.prerequisites.get(name)?.iter();
            let (missing, unmet): (Vec<_>, Vec<_>) =
                needs.filter_map(|need| need.unmet(call, turn)).unzip();
            let message =
                format!("Before `{name}`, call {} and wait for the result.", unmet.join(" and "));
            (!unmet.is_empty())
                .then(|| Problem::new("prerequisite-missing", message).with("missing", missing))
        };
        let verdicts: Vec<_> = calls.iter().map(|call| (call, check(call))).collect();
        // Small models send a whole plan at once. Forcing the part that may run invents no call.
        let sound: BTreeSet<_> = verdicts
            .iter()
            .filter(|(_, problem)| problem.is_none())
            .map(|(call, _)| call.name.clone())
            .collect();
        let blame = |(call, problem): (&Call, Option<Problem>)| {
            let problem = problem?.in_call(call);
            let others: Vec<_> = sound.iter().filter(|name| **name != call.name).cloned().collect();
            Some(if others.is_empty() {
                problem
            } else {
                problem.with("constrain", true).with("only", others)
            })
        };
        verdicts.into_iter().filter_map(blame).take(MAX_PROBLEMS).collect()
    }
}
