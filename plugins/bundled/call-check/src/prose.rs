//! Judges a reply that has no call.

use forgeguard_plugin::{Facts, Problem, Source, TextReplies, ToolChoice, Turn};

use crate::announcement::only_announces;

/// Nearly always enough to reach back to the model's last reply, and far cheaper than the whole conversation.
const LATEST_MESSAGES: u32 = 8;

pub(super) fn check(text: &str, facts: &Facts, turn: &Turn) -> Option<Problem> {
    let problem = match (facts.tool_choice, facts.text_replies) {
        _ if matches!(facts.finish_reason.as_deref(), Some("abort" | "error")) => {
            Problem::new("truncated", "The reply broke off before its end. Send all of it again.")
        }
        (ToolChoice::None, _) => return None,
        // A refusal or a pause is the server's decision, and the client has to see it.
        _ if matches!(facts.finish_reason.as_deref(), Some("content_filter" | "pause_turn")) => return None,
        _ if facts.finish_reason.as_deref() == Some("malformed_call") => Problem::new(
            "malformed-call",
            "The tool call could not be read. Write it again, in the exact format.",
        )
        .with("constrain", true),
        (ToolChoice::Auto, TextReplies::Retry) if asks_for_prose(facts, turn) => return None,
        (ToolChoice::Required, _) | (_, TextReplies::Retry) => {
            let message = match facts.chosen_tools.as_slice() {
                [] => "This reply must be a tool call, not text.".to_owned(),
                chosen => {
                    format!("This reply must be a call to {}, not text.", chosen.join(" or "))
                }
            };
            Problem::new("call-required", message).with("constrain", true)
        }
        // The client has to see that the output limit was reached, and a retry would reach it too.
        _ if facts.text_replies == TextReplies::Accept || facts.was_cut_off() => return None,
        _ if text.trim().is_empty() => Problem::new(
            "empty-reply",
            "The reply was empty. Give your answer, or call a tool if you need one.",
        ),
        // To a client that asks for a summary, its next steps are no announcement.
        _ if only_announces(text) && !asks_for_prose(facts, turn) => Problem::new(
            "call-announced",
            "The reply announces a step but holds no tool call. Make the call, or give your answer if none is needed.",
        )
        .advisory(),
        _ => return None,
    };
    Some(problem)
}

/// Whether the user's latest words ask for an answer with no call. A workflow's task cannot lift its rules.
fn asks_for_prose(facts: &Facts, turn: &Turn) -> bool {
    let mut messages = turn.messages(Some(LATEST_MESSAGES));
    if messages.iter().all(|message| message.source != Source::Model) {
        messages = turn.messages(None);
    }
    let mut latest = messages.iter().rev().take_while(|message| message.source != Source::Model);
    facts.workflow.is_none()
        && latest.any(|message| message.source == Source::User && forbids_calls(&message.text))
}

/// Whether a user's message rules out tools. Clients keep offering them when they ask for a summary to
/// compact with, so that the prompt cache holds.
fn forbids_calls(message: &str) -> bool {
    let message = message.to_lowercase().replace('’', "'");
    message.split(['.', ',', ';', ':', '!', '\n']).any(|clause| {
        let words: Vec<_> = clause.split_whitespace().filter(|word| *word != "any").collect();
        let is_negation = |word: &&str| ["not", "don't", "never"].contains(word);
        match &words[..] {
            [.., negation, "call" | "use", "tool" | "tools"] => is_negation(negation),
            [start @ .., "without", "calling" | "using", "tool" | "tools"] => {
                !start.iter().any(is_negation)
            }
            words => words.ends_with(&["summary", "of", "the", "conversation", "so", "far"]),
        }
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_message_forbids_calls_only_if_it_rules_out_all_tools() {
        for message in ["Do NOT call any tools.", "Answer without using tools", "Don’t use tools!"]
        {
            assert!(forbids_calls(message), "{message}");
        }
        for message in [
            "Use any tools.",
            "Do not use the Bash tool.",
            "Never answer without using tools.",
            "Do not use tools that delete files.",
            "Write a summary of the conversation so far to notes.txt.",
        ] {
            assert!(!forbids_calls(message), "{message}");
        }
    }
}
