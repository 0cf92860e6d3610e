//! Decides whether a preparer is worth calling, so that most requests meet no instance.

use crate::{Message, Request, Trigger};

pub(super) fn fires(trigger: &Trigger, request: &Request) -> bool {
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
    }
}

fn holds(Message { text, reasoning, calls, .. }: &Message, lowercase: &str) -> bool {
    let mut texts = [text, reasoning].into_iter().chain(calls.iter().map(|call| &call.arguments));
    texts.any(|text| text.to_ascii_lowercase().contains(lowercase))
}
