//! How much of the model's reasoning travels, to the backend and to the client.

use bytes::Bytes;
use forgeguard_core::{Delivery, Text};
use indexmap::IndexMap;
use serde_json::value::RawValue;

const KEYS: [&str; 3] = ["reasoning_content", "reasoning", "reasoning_text"];

/// Departures from passing reasoning through in both directions.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum ReasoningReplay {
    /// Neither the backend nor the client gets any.
    None,
    /// The backend gets only the latest.
    KeepLast,
    /// Beside calls the client gets it as content, which every client sends back.
    Full,
}

impl ReasoningReplay {
    pub(crate) fn trim_history<'a>(self, messages: impl DoubleEndedIterator<Item = &'a mut Bytes>) {
        let to_keep = match self {
            Self::None => 0,
            Self::KeepLast => 1,
            Self::Full => return,
        };
        let with_reasoning =
            messages.rev().filter_map(|json| Some((without_reasoning(json)?, json)));
        for (trimmed, json) in with_reasoning.skip(to_keep) {
            *json = trimmed;
        }
    }

    /// Takes the reasoning out of streamed text, if its place depends on what follows or it has none.
    pub(crate) fn hold(self, text: &mut Text, held: &mut String) {
        if self != Self::KeepLast {
            held.push_str(&std::mem::take(&mut text.reasoning));
        }
    }

    pub(crate) fn place(self, Delivery { text, calls, .. }: &mut Delivery) {
        match self {
            Self::None => text.reasoning.clear(),
            Self::Full if !calls.is_empty() && !text.reasoning.is_empty() => {
                let gap = if text.prose.is_empty() { "" } else { "\n\n" };
                text.prose = format!("{}{gap}{}", std::mem::take(&mut text.reasoning), text.prose);
            }
            _ => {}
        }
    }
}

/// `None` if the message has no reasoning.
fn without_reasoning(json: &[u8]) -> Option<Bytes> {
    let mut members: IndexMap<String, &RawValue> = serde_json::from_slice(json).ok()?;
    let removed = KEYS.map(|key| members.shift_remove(key));
    removed.into_iter().flatten().find(|value| !["null", "\"\""].contains(&value.get()))?;
    serde_json::to_vec(&members).ok().map(Bytes::from)
}
