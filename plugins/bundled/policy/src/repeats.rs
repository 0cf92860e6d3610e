//! Notices a model that makes the same calls over and over, and learns nothing from them.

use forgeguard_plugin::{Call, Problem, Step, Turn};
use serde::Deserialize;

use crate::decode;

/// A tool with one of these words in its name is called again and again by design.
const POLLING_WORDS: [&str; 7] = ["await", "output", "poll", "sleep", "stdin", "wait", "watch"];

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
        let earlier = self.window.checked_sub(1)?;
        if calls.iter().any(|call| self.spare.contains(&call.name) || polls(&call.name))
            || turn.facts().after_user
        {
            return None;
        }
        let makes_these_calls = |step: &Step| {
            step.calls.len() == calls.len()
                && step.calls.iter().zip(calls).all(|(past, call)| {
                    past.name == call.name
                        && past.result.is_some()
                        && decode(&past.arguments) == decode(&call.arguments)
                })
        };
        // Results may be long, and the last step nearly always settles it.
        turn.history(Some(1)).pop().filter(makes_these_calls)?;
        let history = turn.history(Some(earlier));
        let (first, rest) = history.split_first().filter(|_| history.len() == earlier as usize)?;
        let brings_nothing_new = |step: &Step| {
            !step.after_user
                && step.calls.iter().zip(&first.calls).all(|(a, b)| a.result == b.result)
        };
        (history.iter().all(makes_these_calls) && rest.iter().all(brings_nothing_new)).then(|| {
            let message = format!(
                "You have just called `{}` with these same arguments, and the result has not changed. \
                 Use that result, or do something else. If you are waiting for it to change, call it again.",
                calls[0].name
            );
            Problem::new("repeated-call", message).with("tool", &*calls[0].name).advisory()
        })
    }
}

/// Splits `BashOutput` and `write_stdin` alike into words.
fn polls(tool: &str) -> bool {
    let mut spaced = String::new();
    for (before, character) in " ".chars().chain(tool.chars()).zip(tool.chars()) {
        if before.is_lowercase() && character.is_uppercase() {
            spaced.push(' ');
        }
        spaced.push(character.to_ascii_lowercase());
    }
    spaced.split(|c: char| !c.is_alphabetic()).any(|word| POLLING_WORDS.contains(&word))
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
