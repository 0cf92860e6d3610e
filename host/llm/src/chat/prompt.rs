//! Rewrites a conversation for a backend that knows no tools.

use bytes::Bytes;
use forgeguard_core::{Message, Prompt};
use serde_json::{Value, json};

use super::history::{Messages, Past};
use super::message::write_message;

impl Messages {
    /// The calls and results, in order.
    pub(crate) fn tool_messages(&self) -> Vec<Message> {
        self.0.iter().filter_map(|json| Past::read(json).as_tool_message()).collect()
    }

    /// The same conversation with `prompt` in their place.
    pub(crate) fn prompted(&self, prompt: &Prompt) -> Vec<Bytes> {
        let mut texts = prompt.messages.iter().cloned();
        let write = |message| Bytes::from(write_message(&message).to_string());
        let is_result = |json: &Bytes| Past::read(json).role == "tool";
        let mut messages = Vec::new();
        // Results join in one message, since many templates want the roles to alternate.
        for run in self.0.chunk_by(|a, b| is_result(a) && is_result(b)) {
            let mut words = || texts.by_ref().take(run.len()).collect::<Vec<_>>().join("\n");
            messages.push(match Past::read(&run[0]).as_tool_message() {
                Some(Message::Result { .. }) => write(Message::User(words())),
                Some(_) => write(Message::Assistant { content: words(), calls: Vec::new() }),
                None => run[0].clone(),
            });
        }
        // Models are trained to find their tools in the system message, and templates allow only one.
        let is_system =
            |json: &&mut Bytes| ["system", "developer"].contains(&&*Past::read(json).role);
        match messages.first_mut().filter(is_system) {
            _ if prompt.tools.is_empty() => {}
            Some(first) => *first = prefixed(first, &prompt.tools),
            None => messages
                .insert(0, json!({"role": "system", "content": prompt.tools}).to_string().into()),
        }
        messages
    }
}

fn prefixed(message: &[u8], text: &str) -> Bytes {
    let mut message: Value = serde_json::from_slice(message).unwrap_or_default();
    match &mut message["content"] {
        Value::Array(parts) => {
            parts.insert(0, json!({"type": "text", "text": format!("{text}\n\n")}))
        }
        content => *content = format!("{text}\n\n{}", content.as_str().unwrap_or_default()).into(),
    }
    message.to_string().into()
}
