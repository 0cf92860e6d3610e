//! Decides whether a preparer is worth calling, so that most requests meet no instance.

use super::BackendInfo;
use crate::compaction::BYTES_PER_TOKEN;
use crate::{LazyMessage, Message, Request, Source, Trigger};

pub(super) fn fires(trigger: &Trigger, request: &Request, backend: &BackendInfo) -> bool {
    match trigger {
        Trigger::Always => true,
        Trigger::Tools => !request.tools.is_empty(),
        Trigger::Tool(name) => request.tools.get(name).is_some(),
        Trigger::Parameter(name) => request.has_parameter(name),
        // The messages are decoded, since JSON has several ways to write each character.
        Trigger::Text(text) => {
            let text = text.to_ascii_lowercase();
            request.conversation.messages().any(|message| holds(message, &text))
        }
        Trigger::SystemStart(text) => {
            let first = request.conversation.lazy_messages().first();
            first.is_some_and(|first| is_system(&first) && first.get().text.starts_with(text))
        }
        Trigger::ChosenTools => !request.facts.chosen_tools.is_empty(),
        Trigger::Crowded => {
            backend.context_tokens.is_some_and(|tokens| is_crowded(request, tokens))
        }
        Trigger::Quirk(name) => backend.quirks.contains(&&**name),
        Trigger::All(each) => each.iter().all(|trigger| fires(trigger, request, backend)),
    }
}

fn is_system(message: &&LazyMessage) -> bool {
    message.outline().source == Source::System
}

fn holds(Message { text, reasoning, calls, .. }: &Message, lowercase: &str) -> bool {
    let mut texts = [text, reasoning].into_iter().chain(calls.iter().map(|call| &call.arguments));
    texts.any(|text| text.to_ascii_lowercase().contains(lowercase))
}

/// Only what precedes the model's first reply counts, so the answer stays the same through a conversation.
fn is_crowded(request: &Request, context_tokens: u64) -> bool {
    let (half, tools) =
        ((context_tokens as f64 * BYTES_PER_TOKEN) as usize / 2, request.tools.bytes());
    let instructions = || -> usize {
        let all = request.conversation.lazy_messages().iter();
        let opening = all.take_while(|message| message.outline().source != Source::Model);
        opening.filter(is_system).map(|message| message.get().text.len()).sum()
    };
    // The cheap bound spares most requests the decoding.
    tools > 0 && tools + request.conversation.bytes() > half && tools + instructions() > half
}
