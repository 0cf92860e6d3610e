//! Rules on which tools may be called now, given those that have succeeded.

use std::cell::LazyCell;

use forgeguard_plugin::{Call, PastCall, Problem, Step, Turn};
use serde::Deserialize;

use crate::{Policy, decode, listed};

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
    /// What the model must do, unless it has been done.
    fn unmet(&self, call: &Call, history: &[Step]) -> Option<String> {
        let (Self::Tool(tool) | Self::Table { tool, .. }) = self;
        let mut done = succeeded(history).filter(|past| past.name == *tool);
        let Self::Table { match_arg: Some(key), .. } = self else {
            return done.next().is_none().then(|| format!("`{tool}`"));
        };
        let wanted = &decode(&call.arguments)[key];
        let is_met = !wanted.is_null() && done.any(|past| decode(&past.arguments)[key] == *wanted);
        (!is_met).then(|| format!("`{tool}` with `{key}` set to {wanted}"))
    }
}

fn succeeded(history: &[Step]) -> impl Iterator<Item = &PastCall> {
    history.iter().flat_map(|step| &step.calls).filter(|past| past.succeeded)
}

/// How many steps have had a success since the user last spoke.
fn steps_taken(history: &[Step], turn: &Turn) -> usize {
    if turn.facts().after_user {
        return 0;
    }
    let since_user = &history[history.iter().rposition(|step| step.after_user).unwrap_or(0)..];
    since_user.iter().filter(|step| step.calls.iter().any(|past| past.succeeded)).count()
}

impl Policy {
    pub(crate) fn check_order(&self, calls: &[Call], turn: &Turn) -> Vec<Problem> {
        // The whole history is costly to copy, and most policies never need it.
        let history = LazyCell::new(|| turn.history(None));
        let by_step = (!self.allowed_by_step.is_empty()).then(|| steps_taken(&history, turn));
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
                let is_pending =
                    |step: &&String| succeeded(&history).all(|past| past.name != **step);
                let pending: Vec<_> = self.required_steps.iter().filter(is_pending).collect();
                if !pending.is_empty() {
                    let message = format!(
                        "It is too early for `{name}`. Call these first: {}.",
                        listed(&pending)
                    );
                    return Some(Problem::new("step-missing", message));
                }
            }
            let needs = self.prerequisites.get(name)?.iter();
            let unmet: Vec<_> = needs.filter_map(|need| need.unmet(call, &history)).collect();
            let message =
                format!("Before `{name}`, call {} and wait for the result.", unmet.join(" and "));
            (!unmet.is_empty()).then(|| Problem::new("prerequisite-missing", message))
        };
        calls.iter().filter_map(|call| Some(check(call)?.in_call(call))).collect()
    }
}
