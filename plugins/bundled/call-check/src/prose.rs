//! Judges a reply that has no call.

use forgeguard_plugin::{Facts, Problem, Source, TextReplies, ToolChoice, Turn};

/// A longer reply has said something besides what it is about to do.
const MAX_ANNOUNCEMENT_BYTES: usize = 400;
/// How many words may stand between an intent and its verb, as in "I'll go ahead and run".
const MAX_GAP_WORDS: usize = 3;
/// Nearly always enough to reach back to the model's last reply, and far cheaper than the whole conversation.
const LATEST_MESSAGES: u32 = 8;
const INTENTS: [&str; 7] =
    ["i'll", "i will", "let me", "let's", "i'm going to", "i am going to", "i need to"];
const VERBS: &str = "apply call check create delete edit examine execute fetch find fix get inspect invoke \
    list look open query read retrieve retry run search send try update verify write";
/// Words that put the deed off, make it depend on the user, or deny it.
const RESERVATIONS: &str = "after always forward future if later never no not once started tomorrow unless until when whenever your";

pub(super) fn check(text: &str, facts: &Facts, turn: &Turn) -> Option<Problem> {
    let problem = match (facts.tool_choice, facts.text_replies) {
        _ if matches!(facts.finish_reason.as_deref(), Some("abort" | "error")) => {
            Problem::new("truncated", "The reply broke off before its end. Send all of it again.")
        }
        (ToolChoice::None, _) => return None,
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

/// Whether a short English reply ends on what the model is about to do.
fn only_announces(text: &str) -> bool {
    let text = text.trim();
    if text.len() > MAX_ANNOUNCEMENT_BYTES || text.contains('?') || text.contains("```") {
        return false;
    }
    let text = text.to_lowercase().replace('’', "'").replace(". ", "\n").replace("! ", "\n");
    let sentence = text.rsplit('\n').next().unwrap_or_default();
    let is_in = |list: &str, word: &str| list.split(' ').any(|known| known == word);
    // After a colon comes the thing itself, as in "Let me check: 12 times 12 is 144."
    if sentence.contains(": ") || words(sentence).any(|word| is_in(RESERVATIONS, word)) {
        return false;
    }
    // One may use metric units as well as a tool.
    let names_tool =
        sentence.contains('_') || words(sentence).any(|word| is_in("tool function", word));
    let mut deeds = INTENTS.iter().filter_map(|intent| Some(sentence.split_once(intent)?.1));
    deeds.any(|deed| {
        words(deed)
            .take(MAX_GAP_WORDS + 1)
            .take_while(|word| *word != "know")
            .any(|word| is_in(VERBS, word) || word == "use" && names_tool)
    })
}

fn words(text: &str) -> impl Iterator<Item = &str> {
    text.split(|c: char| !c.is_alphanumeric() && c != '_').filter(|word| !word.is_empty())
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
    fn a_reply_that_ends_on_its_next_step_only_announces() {
        for text in [
            "Let me check the weather in Oslo.",
            "Sure! I’ll go ahead and read src/main.rs now:",
            "The import is missing. Now I need to edit the file...",
            "I will use the get_weather tool.",
        ] {
            assert!(only_announces(text), "{text}");
        }
    }

    #[test]
    fn an_answer_a_question_or_an_offer_does_not() {
        for text in [
            "Let me check. It is 4 degrees in Oslo.",
            "Let me check: 12 times 12 is 144.",
            "Done. Let me know what to look at next.",
            "I'll run the tests once you confirm.",
            "I will not delete that folder.",
            "Which file? I'll read it.",
            "I'll be glad to help.",
            "I will use metric units from now on.",
            "I ran the tests and they pass.",
        ] {
            assert!(!only_announces(text), "{text}");
        }
    }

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
