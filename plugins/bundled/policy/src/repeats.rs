//! Notices a model that makes the same calls over and over, and learns nothing from them.

use std::collections::BTreeMap;

use forgeguard_plugin::{Call, Condition, Problem, Step, Turn};
use forgeguard_syntax::words;
use serde::Deserialize;

use crate::decode;
use crate::results::say_the_same;

/// A tool with one of these words in its name is called again and again by design.
const POLLING_WORDS: &str = "await output poll sleep stdin wait watch";
/// The longest round of steps that is looked for.
const MAX_CYCLE_STEPS: usize = 3;
/// A reply that meets none of these repeats nothing. The host compares only arguments that parse.
pub(crate) const CONDITIONS: [Condition; 3] = [
    Condition::SeveralCalls,
    Condition::InvalidCalls,
    Condition::RepeatsWithin(MAX_CYCLE_STEPS as u8),
];

/// `[policy.repeats]`.
#[derive(Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Repeats {
    /// Which identical call in a row is refused, or 0 for none.
    window: u32,
    /// More tools that poll.
    spare: Vec<String>,
}

impl Default for Repeats {
    fn default() -> Self {
        Self { window: 3, spare: Vec::new() }
    }
}

impl Repeats {
    pub(crate) fn check(&self) -> Result<(), &'static str> {
        match self.window {
            1 => Err("`repeats.window` must be at least 2, or 0 to allow any repeat"),
            _ => Ok(()),
        }
    }

    pub(crate) fn find(&self, calls: &[Call], turn: &Turn) -> Option<Problem> {
        let earlier = self.window.checked_sub(1)? as usize;
        if calls.iter().any(|call| self.is_spared(&call.name)) {
            return None;
        }
        let (tool, message) =
            self.within_reply(calls).or_else(|| self.across_steps(calls, earlier, turn))?;
        Some(Problem::new("repeated-call", message).with("tool", tool).advisory())
    }

    fn is_spared(&self, tool: &str) -> bool {
        self.spare.iter().any(|spare| spare == tool) || polls(tool)
    }

    fn within_reply<'c>(&self, calls: &'c [Call]) -> Option<(&'c str, String)> {
        let mut counts = BTreeMap::<_, u32>::new();
        for call in calls {
            *counts.entry((&*call.name, call.arguments.trim())).or_default() += 1;
        }
        let ((tool, _), count) = counts.into_iter().find(|(_, count)| *count >= self.window)?;
        Some((
            tool,
            format!(
                "Your reply makes the same call to `{tool}` {count} times. Make it once, unless it must run that often."
            ),
        ))
    }

    /// Whether `calls` start yet another round of steps that have brought nothing new.
    fn across_steps<'c>(
        &self,
        calls: &'c [Call],
        earlier: usize,
        turn: &Turn,
    ) -> Option<(&'c str, String)> {
        if turn.facts().after_user {
            return None;
        }
        let last = turn.history(Some(MAX_CYCLE_STEPS as u32));
        let is_repeated = |period: &usize| {
            // A test, an edit and the same test again are no cycle yet.
            let length = period * if *period == 1 { earlier } else { earlier.max(2) };
            let starts_again = last.len().checked_sub(*period).is_some_and(|at| {
                makes(&last[at], calls.iter().map(|call| (&call.name, &call.arguments)))
            });
            starts_again && {
                let history = turn.history(u32::try_from(length).ok());
                let is_spared = history
                    .iter()
                    .flat_map(|step| &step.calls)
                    .any(|call| self.is_spared(&call.name));
                history.len() == length
                    && !is_spared
                    && history.iter().skip(1).all(|step| !step.after_user)
                    && history
                        .iter()
                        .zip(&history[*period..])
                        .all(|(step, again)| brings_nothing_new(step, again))
            }
        };
        let tool = &*calls.first()?.name;
        let message = match (1..=MAX_CYCLE_STEPS).find(is_repeated)? {
            1 => format!(
                "You have just called `{tool}` with these same arguments, and the result has not changed. \
                 Use that result, or do something else. If you are waiting for it to change, call it again."
            ),
            period => format!(
                "You are going round the same {period} steps, from `{tool}` on, and their results have not changed. \
                 Try something else, or say what stands in the way."
            ),
        };
        Some((tool, message))
    }
}

fn makes<'c>(step: &Step, calls: impl ExactSizeIterator<Item = (&'c String, &'c String)>) -> bool {
    step.calls.len() == calls.len()
        && step.calls.iter().zip(calls).all(|(past, (name, arguments))| {
            past.name == *name
                && past.result.is_some()
                && (past.arguments == *arguments || decode(&past.arguments) == decode(arguments))
        })
}

fn brings_nothing_new(step: &Step, again: &Step) -> bool {
    let results = step
        .calls
        .iter()
        .zip(&again.calls)
        .map(|(first, second)| first.result.as_ref().zip(second.result.as_ref()));
    makes(step, again.calls.iter().map(|call| (&call.name, &call.arguments)))
        && results
            .into_iter()
            .all(|pair| pair.is_some_and(|(first, second)| say_the_same(first, second)))
}

fn polls(tool: &str) -> bool {
    words::has_any(tool, POLLING_WORDS)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_tool_polls_if_a_whole_word_of_its_name_says_so() {
        assert!(["BashOutput", "write_stdin", "jobs.poll", "WAIT"].into_iter().all(polls));
        assert!(!["get_pollution", "call_waiter", "git_status"].into_iter().any(polls));
    }
}
