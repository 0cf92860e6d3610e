//! The stored form of a compacted conversation, for serde's `with`. Released sessions hold it, so it must not change.

use forgeguard_core::{Attachment, Call, Conversation, Message, Source};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::Reasoning;

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Entry {
    Task(String),
    Notice(String),
    Said(String),
    Step {
        text: String,
        calls: Vec<FinishedCall>,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        reasoning: Option<Reasoning>,
    },
    Removed {
        steps: usize,
        text: String,
    },
}

#[derive(Serialize, Deserialize)]
struct FinishedCall {
    call: Call,
    result: String,
    is_error: bool,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    images: Vec<String>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    remembered: Vec<String>,
}

pub(super) fn serialize<S: Serializer>(
    conversation: &Conversation,
    to: S,
) -> Result<S::Ok, S::Error> {
    let finished = |(call, result): (Call, Message)| {
        let is_error = result.is_error();
        let urls = result.attachments.into_iter().filter_map(|image| match image {
            Attachment::Image(url) => Some(url),
            Attachment::Encoded(_) => None,
        });
        FinishedCall {
            call,
            result: result.text,
            is_error,
            images: urls.collect(),
            remembered: result.remembered,
        }
    };
    let (mut messages, mut entries) = (conversation.messages().cloned(), Vec::new());
    while let Some(Message {
        source, text, calls, reasoning, provider_data, replaced_steps, ..
    }) = messages.next()
    {
        entries.push(match source {
            Source::User => Entry::Task(text),
            Source::Model if calls.is_empty() => Entry::Said(text),
            // A step's results follow it, in the order of its calls.
            Source::Model => Entry::Step {
                text,
                calls: calls.into_iter().zip(&mut messages).map(finished).collect(),
                reasoning: Reasoning::new(reasoning, provider_data),
            },
            _ if replaced_steps > 0 => Entry::Removed { steps: replaced_steps, text },
            _ => Entry::Notice(text),
        });
    }
    entries.serialize(to)
}

pub(super) fn deserialize<'de, D: Deserializer<'de>>(from: D) -> Result<Conversation, D::Error> {
    let result = |FinishedCall { call, result, is_error, images, remembered }| Message {
        attachments: images.into_iter().map(Attachment::Image).collect(),
        remembered,
        ..Message::result(&call.id, result, is_error)
    };
    let messages = |entry| match entry {
        Entry::Task(text) => vec![Message::new(Source::User, text)],
        Entry::Notice(text) => vec![Message::new(Source::Guard, text)],
        Entry::Said(text) => vec![Message::new(Source::Model, text)],
        Entry::Removed { steps, text } => {
            vec![Message { replaced_steps: steps, ..Message::new(Source::Guard, text) }]
        }
        Entry::Step { text, calls, reasoning } => {
            let reply =
                super::reply(text, calls.iter().map(|done| done.call.clone()).collect(), reasoning);
            std::iter::once(reply).chain(calls.into_iter().map(result)).collect()
        }
    };
    Ok(Vec::<Entry>::deserialize(from)?.into_iter().flat_map(messages).collect())
}
