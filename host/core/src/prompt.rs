//! Puts tools, calls and results into words, for a backend that knows none of them.

use std::collections::HashMap;
use std::sync::Arc;

use serde_json::{Value, json};

use crate::nudge::render;
use crate::{Chain, Message, Report, ToolChoice, Turn};

/// The text that stands in for a request's tools, and for its messages about them.
#[derive(Debug, Clone, Default)]
pub struct Prompt {
    /// Describes the tools, at the head of the conversation. Empty if none may be called.
    pub tools: String,
    /// One for each of [`Model::tool_messages`](crate::Model::tool_messages).
    pub messages: Vec<String>,
}

/// No nudge had the words that prompt mode cannot do without.
#[derive(Debug, thiserror::Error)]
#[error("no nudge plugin wrote the `{0}` text that prompt mode needs")]
pub struct Unworded(&'static str);

impl Prompt {
    pub(crate) async fn write(
        messages: &[Message],
        chain: &Chain,
        turn: &Arc<Turn>,
        report: &mut Report,
    ) -> Result<Self, Unworded> {
        let mut prompt = Self::default();
        if !turn.tools.is_empty() && turn.facts.tool_choice != ToolChoice::None {
            prompt.tools = words("tool-prompt", json!({}), chain, turn, report).await?;
        }
        let mut names = HashMap::new();
        for message in messages {
            let (kind, data) = match message {
                Message::Assistant { content, calls } => {
                    names.extend(calls.iter().map(|call| (&call.id, &call.name)));
                    ("past-call", json!({"content": content, "calls": calls}))
                }
                Message::Result { call_id, content } => {
                    ("past-result", json!({"name": names.get(call_id), "content": content}))
                }
                Message::User(_) | Message::Images(_) => continue,
            };
            prompt.messages.push(words(kind, data, chain, turn, report).await?);
        }
        Ok(prompt)
    }
}

async fn words(
    kind: &'static str,
    data: Value,
    chain: &Chain,
    turn: &Arc<Turn>,
    report: &mut Report,
) -> Result<String, Unworded> {
    render(chain, kind, &data, turn, report).await.map(|(_, text)| text).ok_or(Unworded(kind))
}
