//! Pairs the calls in a conversation with their results.

use serde::Serialize;

use crate::{Call, Message, Source};

/// A reply with calls, and what came of them.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub struct Step {
    /// Whether the user spoke between the previous step and this one.
    pub after_user: bool,
    /// The calls, in the order in which they were made.
    pub calls: Vec<PastCall>,
}

/// A call of an earlier step, with its result.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
pub struct PastCall {
    /// The call.
    #[serde(flatten)]
    pub call: Call,
    /// The text of its result.
    pub result: Option<String>,
    /// Whether it has a result that is no error.
    pub succeeded: bool,
}

/// The `last` steps, or all, oldest first. No more messages are read than that takes.
pub(super) fn find<'a>(
    newest_first: impl Iterator<Item = &'a Message>,
    last: Option<usize>,
) -> Vec<Step> {
    let (mut steps, mut results) = (Vec::<Step>::new(), Vec::new());
    for message in newest_first {
        if message.source == Source::User {
            steps.last_mut().into_iter().for_each(|step| step.after_user = true);
        } else if message.call_id.is_none() && message.calls.is_empty() {
            continue;
        } else if Some(steps.len()) == last {
            break;
        } else if message.call_id.is_some() {
            results.push(message);
        } else {
            let calls = message.calls.iter().map(|call| with_result(call, &mut results)).collect();
            steps.push(Step { after_user: false, calls });
            results.clear();
        }
    }
    steps.reverse();
    steps
}

/// Takes the call's result from `results`, which are newest first.
fn with_result(call: &Call, results: &mut Vec<&Message>) -> PastCall {
    let answers =
        |result: &&Message| [Some(""), Some(&call.id)].contains(&result.call_id.as_deref());
    let result = results.iter().rposition(answers).map(|index| results.remove(index));
    let succeeded = result.is_some_and(|result| !result.is_error());
    PastCall { call: call.clone(), result: result.map(|result| result.text.clone()), succeeded }
}
