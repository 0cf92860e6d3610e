//! What the model sees of a run, and the ways to shorten it.
//!
//! A call and its result are one value here, so nothing can part them.

use std::ops::Range;

use forgeguard_core::{Call, Message};
use forgeguard_sandbox::Remembered;
use serde::{Deserialize, Serialize};

/// What a chat template adds to a message or a call, as bytes.
pub(crate) const MARKUP_BYTES: usize = 32;
/// What an image costs, as bytes of text. Models differ, and the gauge learns from their counts.
pub(crate) const IMAGE_BYTES: usize = 4096;
const CUT_MARK: &str = " […]";

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct Exchange {
    pub(crate) call: Call,
    pub(crate) result: String,
    pub(crate) is_error: bool,
    /// Data URLs.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(crate) images: Vec<String>,
    /// The keys under which the result had something remembered, until it is cut.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(crate) remembered: Vec<String>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Entry {
    Task(String),
    Notice(String),
    Said(String),
    Step {
        text: String,
        calls: Vec<Exchange>,
    },
    /// Stands for this many steps.
    Removed {
        steps: usize,
        text: String,
    },
}

impl Entry {
    pub(crate) fn bytes(&self) -> usize {
        let exchange = |Exchange { call, result, images, .. }: &Exchange| {
            call.name.len()
                + call.arguments.len()
                + result.len()
                + images.len() * IMAGE_BYTES
                + 2 * MARKUP_BYTES
        };
        match self {
            Self::Step { text, calls } => {
                text.len() + calls.iter().map(exchange).sum::<usize>() + MARKUP_BYTES
            }
            Self::Task(text)
            | Self::Notice(text)
            | Self::Said(text)
            | Self::Removed { text, .. } => text.len() + MARKUP_BYTES,
        }
    }

    fn is_step(&self) -> bool {
        matches!(self, Self::Step { .. } | Self::Said(_))
    }
}

/// Shortens `text` to about `bytes`, visibly.
pub(crate) fn clip(text: &mut String, bytes: usize) {
    if text.len() > bytes + CUT_MARK.len() {
        text.replace_range(text.floor_char_boundary(bytes).., CUT_MARK);
    }
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub(crate) struct Conversation(Vec<Entry>);

impl Conversation {
    pub(crate) fn push(&mut self, entry: Entry) {
        self.0.push(entry);
    }

    pub(crate) fn bytes(&self) -> usize {
        self.bytes_in(self.all())
    }

    /// With `last_words` from the user's side at the end. Such words that stand together become one
    /// message, since many templates want the roles to alternate.
    pub(crate) fn messages(&self, last_words: Option<String>) -> Vec<Message> {
        let mut messages = Vec::new();
        for entry in self.0.iter().chain(&last_words.map(Entry::Notice)) {
            match (entry, messages.last_mut()) {
                (Entry::Said(text), _) => {
                    messages.push(Message::Assistant { content: text.clone(), calls: Vec::new() })
                }
                (Entry::Step { text, calls }, _) => {
                    messages.push(Message::Assistant {
                        content: text.clone(),
                        calls: calls.iter().map(|one| one.call.clone()).collect(),
                    });
                    messages.extend(calls.iter().map(|one| Message::Result {
                        call_id: one.call.id.clone(),
                        content: one.result.clone(),
                    }));
                    let images: Vec<_> = calls.iter().flat_map(|one| one.images.clone()).collect();
                    messages.extend((!images.is_empty()).then_some(Message::Images(images)));
                }
                (Entry::Task(text) | Entry::Notice(text) | Entry::Removed { text, .. }, last) => {
                    match last {
                        Some(Message::User(earlier)) => *earlier += &format!("\n\n{text}"),
                        _ => messages.push(Message::User(text.clone())),
                    }
                }
            }
        }
        messages
    }

    pub(crate) fn drop_last_failures(&mut self) {
        if let Some(Entry::Step { calls, .. }) = self.0.last_mut() {
            calls.retain(|exchange| !exchange.is_error);
            if calls.is_empty() {
                self.0.pop();
            }
        }
    }

    /// The entries after the first task and `first` steps, and before the `last` steps.
    pub(crate) fn middle(&self, first: usize, last: usize) -> Range<usize> {
        let steps: Vec<_> = (0..self.0.len()).filter(|&at| self.0[at].is_step()).collect();
        let start =
            first.checked_sub(1).map_or(1, |nth| steps.get(nth).map_or(self.0.len(), |at| at + 1));
        let start = self
            .0
            .iter()
            .take(start)
            .position(|entry| matches!(entry, Entry::Removed { .. }))
            .unwrap_or(start);
        let end = steps
            .len()
            .checked_sub(last)
            .map_or(0, |nth| steps.get(nth).copied().unwrap_or(self.0.len()));
        start.min(end)..end
    }

    pub(crate) fn all(&self) -> Range<usize> {
        0..self.0.len()
    }

    pub(crate) fn clip_results(&mut self, part: Range<usize>, bytes: usize) {
        for entry in &mut self.0[part] {
            if let Entry::Step { calls, .. } = entry {
                for Exchange { result, images, .. } in calls {
                    clip(result, bytes);
                    images.truncate(bytes / IMAGE_BYTES);
                }
            }
        }
    }

    /// Tells `remembered` of each result that has been cut, once.
    pub(crate) fn report_cuts(&mut self, remembered: &mut Remembered) {
        let steps = self.0.iter_mut().filter_map(|entry| match entry {
            Entry::Step { calls, .. } => Some(calls),
            _ => None,
        });
        let cut = steps.flatten().filter(|exchange| exchange.result.ends_with(CUT_MARK));
        let keys = cut.flat_map(|exchange| std::mem::take(&mut exchange.remembered));
        keys.for_each(|key| remembered.mark_shortened(&key));
    }

    pub(crate) fn clip_words(&mut self, part: Range<usize>, bytes: usize) {
        for entry in &mut self.0[part] {
            if let Entry::Step { text, .. } | Entry::Said(text) | Entry::Notice(text) = entry {
                clip(text, bytes);
            }
        }
    }

    /// All but the one at hand.
    pub(crate) fn clip_tasks(&mut self, bytes: usize) {
        let tasks = self
            .0
            .iter_mut()
            .filter_map(|entry| if let Entry::Task(text) = entry { Some(text) } else { None });
        tasks.rev().skip(1).for_each(|text| clip(text, bytes));
    }

    pub(crate) fn bytes_in(&self, part: Range<usize>) -> usize {
        self.0[part].iter().map(Entry::bytes).sum()
    }

    /// The shortest start of `part` that holds `bytes`, or all of it.
    pub(crate) fn start_holding(&self, part: Range<usize>, bytes: usize) -> Range<usize> {
        let mut total = 0;
        let is_enough = |at: &usize| {
            total += self.0[*at].bytes();
            total >= bytes
        };
        part.start..part.clone().find(is_enough).map_or(part.end, |at| at + 1)
    }

    /// How many steps `part` has or stands for. `None` if it has none of its own.
    pub(crate) fn steps_in(&self, part: Range<usize>) -> Option<usize> {
        let count = |entry: &Entry| match entry {
            Entry::Removed { steps, .. } => *steps,
            entry => entry.is_step().into(),
        };
        self.0[part.clone()]
            .iter()
            .any(Entry::is_step)
            .then(|| self.0[part].iter().map(count).sum())
    }

    /// Puts `text` in the place of `part`. The task at hand stays, wherever it stands.
    pub(crate) fn replace(&mut self, part: Range<usize>, steps: usize, text: String) {
        let task = self
            .0
            .iter()
            .rposition(|entry| matches!(entry, Entry::Task(_)))
            .filter(|at| part.contains(at));
        let kept = task.map(|at| self.0[at].clone());
        self.0.splice(part, std::iter::once(Entry::Removed { steps, text }).chain(kept));
    }

    /// `part` as plain lines, with each result cut to `bytes`.
    pub(crate) fn transcript(&self, part: Range<usize>, bytes: usize) -> String {
        let mut copy = Self(self.0[part].to_vec());
        copy.clip_results(copy.all(), bytes);
        let line = |message: Message| match message {
            Message::User(text) => format!("user: {text}"),
            Message::Images(_) => "tool: (an image)".to_owned(),
            Message::Result { content, .. } => format!("tool: {content}"),
            Message::Assistant { content, calls } => {
                calls.iter().fold(format!("assistant: {content}"), |line, call| {
                    format!("{line} {}{}", call.name, call.arguments)
                })
            }
        };
        copy.messages(None).into_iter().map(line).collect::<Vec<_>>().join("\n")
    }
}
