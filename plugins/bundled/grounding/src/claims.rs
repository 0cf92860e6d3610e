//! Doubts a claim of success that comes right after a step that failed.

use forgeguard_plugin::{Problem, TextReplies, ToolChoice, Turn};
use forgeguard_syntax::words;

/// A longer answer says more than that the work is done, and is hard to judge by its words.
pub(crate) const MAX_CLAIM_BYTES: usize = 600;
const SUCCESS: &str = "complete completed done finished fixed success successful successfully";
const PERFECT: [&str; 6] = ["has been ", "have been ", "i have ", "i've ", "all set", "is now "];
/// Any of these shows that the model has noticed. `t` is what is left of "couldn't".
const DOUBT: &str = "already although but cannot denied error errors except expected fail failed failing fails failure \
    however instead issue missing no none not nothing problem sorry still t unable unfortunately without";

pub(crate) fn check(answer: &str, turn: &Turn) -> Option<Problem> {
    let answer = Some(answer)
        .filter(|answer| answer.len() <= MAX_CLAIM_BYTES)?
        .to_lowercase()
        .replace('’', "'");
    let claims_success =
        words::has_any(&answer, SUCCESS) || PERFECT.iter().any(|phrase| answer.contains(phrase));
    if !claims_success || words::has_any(&answer, DOUBT) || answer.trim_end().ends_with('?') {
        return None;
    }
    let facts = turn.facts();
    if facts.after_user
        || facts.text_replies == TextReplies::Accept
        || facts.tool_choice == ToolChoice::None
    {
        return None;
    }
    let last = turn
        .history(Some(1))
        .pop()?
        .calls
        .pop()
        .filter(|call| call.result.is_some() && !call.succeeded)?;
    let message = format!(
        "Your answer reports success, but your last call, to `{:.80}`, failed. Correct that call, or tell the user \
             what has not been done.",
        last.name
    );
    Some(Problem::new("unearned-success", message).with("tool", last.name).advisory())
}
