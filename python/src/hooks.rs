//! Tells Python what goes on in a run.

use std::sync::{Arc, Mutex, PoisonError};

use forgeguard::async_trait;
use forgeguard_core::{Conversation, Message, Problem, Reply, Source};
use forgeguard_runner::Hooks;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::job::Link;

/// What Python wants to hear of, or have a say in.
#[derive(Default, Deserialize)]
#[serde(default)]
pub(crate) struct Interests {
    chunks: bool,
    /// How many of the latest replies keep their reasoning. `None` stands for all.
    replies_with_reasoning: Option<usize>,
}

pub(crate) struct PythonHooks {
    link: Arc<Link>,
    interests: Interests,
    /// How much of the reply's text, and then of each call's arguments, Python has had.
    sent: Mutex<Vec<usize>>,
}

impl PythonHooks {
    pub(crate) fn new(link: Arc<Link>, interests: Interests) -> Self {
        Self { link, interests, sent: Mutex::default() }
    }

    fn send_growth(&self, reply: &Reply, is_whole: bool) {
        let mut sent = self.sent.lock().unwrap_or_else(PoisonError::into_inner);
        let calls = reply.calls.iter().map(|call| ("tool_call_delta", &call.arguments));
        for (at, (kind, text)) in
            [("text_delta", &reply.content)].into_iter().chain(calls).enumerate()
        {
            if at == sent.len() {
                sent.push(0);
            }
            if let Some(more) = text.get(sent[at]..).filter(|more| !more.is_empty()) {
                self.link.tell("chunk", [kind, more]);
                sent[at] = text.len();
            }
        }
        if is_whole {
            sent.clear();
        }
    }
}

#[async_trait]
impl Hooks for PythonHooks {
    fn recorded(&self, record: &dyn Fn() -> Value) {
        self.link.tell("record", record());
    }

    fn asking(&self) {
        let sent = std::mem::take(&mut *self.sent.lock().unwrap_or_else(PoisonError::into_inner));
        if sent.iter().any(|&bytes| bytes > 0) {
            self.link.tell("chunk", ["retry", ""]);
        }
    }

    fn replying(&self, reply: &Reply, is_whole: bool) {
        if self.interests.chunks {
            self.send_growth(reply, is_whole);
        }
        if is_whole {
            let Reply { content, reasoning, calls, .. } = reply;
            self.link
                .tell("reply", json!({"text": content, "reasoning": reasoning, "calls": calls}));
        }
    }

    fn sending(&self, conversation: &mut Conversation) {
        let Some(kept) = self.interests.replies_with_reasoning else { return };
        let messages = conversation.lazy_messages_mut().iter_mut().rev();
        let older = messages.filter(|message| message.get().source == Source::Model).skip(kept);
        for message in older.filter(|message| !message.get().reasoning.is_empty()) {
            message.edit(|message| {
                message.clip_reasoning(0);
                message.reasoning.clear();
            });
        }
    }

    async fn refused(&self, messages: &mut [Message], problems: &[&Problem]) {
        let [reply, nudges @ ..] = messages else { return };
        let texts: Vec<_> = nudges.iter().map(|nudge| &nudge.text).collect();
        let refusal = json!({"text": reply.text, "calls": reply.calls, "nudges": texts, "problems": problems});
        if let (Some(text), [nudge]) = (self.link.ask("refused", refusal).await, nudges) {
            nudge.text = text;
        }
    }

    async fn warning(&self, text: String, tokens: usize, budget: usize) -> Option<String> {
        self.link.ask("warning", json!({"text": text, "tokens": tokens, "budget": budget})).await
    }

    fn compacted(&self, tokens: [usize; 2], messages: [usize; 2], budget: Option<usize>) {
        self.link
            .tell("compacted", json!({"tokens": tokens, "messages": messages, "budget": budget}));
    }
}
