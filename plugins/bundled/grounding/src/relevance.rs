//! Doubts a first call if the request has nothing to do with any tool, and lacks a value for this one.
//! A small model uses whatever it is offered.

use std::collections::BTreeSet;

use forgeguard_plugin::{Call, Problem, ToolChoice, ToolSpec, Turn};
use forgeguard_syntax::words;

use crate::argument::Argument;
use crate::conversation::Conversation;
use crate::evidence::{Evidence, STEM_LETTERS};

/// Words that any request may have.
const COMMON: &str = "about and any are based can could did does find for from get give given has have how its like \
    need please some tell that the this want was were what when where which who with would you your";
/// A request with fewer words of its own is too short to tell by.
const MIN_UNUSED_WORDS: usize = 2;
/// A longer conversation has some word in common with any tool.
const MAX_CONVERSATION_BYTES: usize = 4 << 10;

pub(crate) fn check(
    call: &Call,
    tool: &ToolSpec,
    arguments: &[Argument<'_>],
    turn: &Turn,
    conversation: &mut Conversation<'_>,
) -> Option<Problem> {
    // A tool that searches, runs or reads can serve any subject.
    if arguments.iter().any(|argument| argument.is_free_text() || argument.is_path()) {
        return None;
    }
    let facts = turn.facts();
    if !facts.after_user || facts.tool_choice != ToolChoice::Auto || facts.workflow.is_some() {
        return None;
    }
    // "Will it rain in Oslo?" shares no word with a weather tool, but gives all that the tool needs.
    let is_lacking = |argument: &Argument<'_>, evidence: &Evidence| {
        let value =
            argument.value.as_str().map_or_else(|| argument.value.to_string(), str::to_owned);
        argument.is_required
            && !argument.is_offered_by_schema()
            && !words::split(&value).any(|word| evidence.has_word(word))
    };
    let evidence = conversation.lacking(|evidence| {
        !evidence.is_partial
            && evidence.text.len() <= MAX_CONVERSATION_BYTES
            && evidence.is_english()
            && arguments.iter().any(|argument| is_lacking(argument, evidence))
    })?;
    let said = stems(&evidence.text);
    let is_related = |tool: &ToolSpec| {
        !said
            .is_disjoint(&stems(&format!("{} {} {}", tool.name, tool.description, tool.parameters)))
    };
    // If another tool fits, this call may be a step towards it.
    let is_unrelated = said.difference(&stems(&call.arguments)).count() >= MIN_UNUSED_WORDS
        && !is_related(tool)
        && !turn
            .tool_names()
            .iter()
            .filter_map(|name| turn.tool(name))
            .any(|tool| is_related(&tool));
    is_unrelated.then(|| {
        let message = format!(
            "`{}` may not be meant for this request. If it is not, answer without a tool. If it is, make the same call again.",
            tool.name
        );
        Problem::new("unrelated-tool", message)
    })
}

fn stems(text: &str) -> BTreeSet<String> {
    words::split(text)
        .filter(|word| {
            word.len() > 2 && word.starts_with(char::is_alphabetic) && !words::is_in(COMMON, word)
        })
        .map(|word| word.chars().take(STEM_LETTERS).flat_map(char::to_lowercase).collect())
        .collect()
}
