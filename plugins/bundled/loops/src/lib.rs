//! Stops a model that is going nowhere, while it is still writing.

mod repetition;

use std::ops::Range;

use forgeguard_plugin::{
    About, Call, Need, Plugin, Problem, RunsOn, Source, Turn, Validator, Verdict,
};
use forgeguard_syntax::markup::THINK_TAGS;
use forgeguard_syntax::words;
use serde::Deserialize;

/// A validator has no tokenizer.
const BYTES_PER_TOKEN: usize = 4;
/// How much must be repeated.
const LOOP_BYTES_IN_REASONING: usize = 2 << 10;
const LOOP_BYTES_IN_ANSWER: usize = 4 << 10;
/// A matrix, a table or test data may repeat with good reason.
const LOOP_BYTES_IN_DATA: usize = 32 << 10;
const WORDS_IN_PHRASE: usize = 3;
/// With one of these words, the user may have asked for repetition.
const REPEATING: &str = "copies repeat repeated repeatedly repeating times";

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Loops {
    /// In tokens.
    thinking_budget: Option<std::num::NonZeroUsize>,
}

impl Plugin for Loops {
    fn about() -> Result<About, String> {
        forgeguard_plugin::settings::<Self>()?;
        Ok(forgeguard_plugin::about!()
            .order(340)
            .runs_on(RunsOn::PartialReplies)
            .needs(Need::Conversation))
    }
}

impl Validator for Loops {
    fn validate(text: &str, _: Vec<Call>, turn: &Turn) -> Verdict {
        let is_thinking =
            turn.facts().channel.as_deref() == Some("reasoning") || is_open_think_block(text);
        let budget = forgeguard_plugin::settings::<Self>().unwrap_or_default().thinking_budget;
        let least = if is_thinking { LOOP_BYTES_IN_REASONING } else { LOOP_BYTES_IN_ANSWER };
        let problem = match repetition::first_round(text, least) {
            Some(round) if is_thinking || !may_be_data(text, &round) && !is_asked_for(turn) => {
                let message = "You began to repeat yourself, and were stopped. Make your call or give your \
                               answer now. Repeat only what the task needs repeated.";
                Problem::new("repetition", message).with("keep", round.end)
            }
            _ if is_thinking
                && budget.is_some_and(|tokens| text.len() / BYTES_PER_TOKEN > tokens.get()) =>
            {
                Problem::new(
                    "thinking-budget",
                    "You have thought for long enough. Make your call or give your answer now.",
                )
            }
            _ => return Verdict::Accept,
        };
        Verdict::Reject(vec![problem.with("stop-thinking", is_thinking)])
    }
}

fn is_open_think_block(text: &str) -> bool {
    THINK_TAGS
        .iter()
        .any(|(opener, closer)| text.trim_start().starts_with(opener) && !text.contains(closer))
}

fn may_be_data(text: &str, round: &Range<usize>) -> bool {
    let repeated =
        &text[text.floor_char_boundary(round.start)..text.floor_char_boundary(round.end)];
    let is_word = |word: &&str| word.len() > 1 && word.chars().all(char::is_alphabetic);
    let is_prose = !repeated.is_ascii()
        || repeated.split_whitespace().filter(is_word).count() >= WORDS_IN_PHRASE;
    !is_prose && !repeated.trim().is_empty() && text.len() - round.start < LOOP_BYTES_IN_DATA
}

fn is_asked_for(turn: &Turn) -> bool {
    let messages = turn.messages(None);
    let latest = messages.iter().rfind(|message| message.source == Source::User);
    latest.is_some_and(|message| words::has_any(&message.text, REPEATING))
}

forgeguard_plugin::export!(Loops: Validator);
