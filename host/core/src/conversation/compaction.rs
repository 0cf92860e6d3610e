//! Measures a conversation, and shortens it. The ranges made here never part a call from its result.

use std::ops::Range;

use super::{Conversation, LazyMessage};
use crate::{Call, Message, SIGNED_REASONING, Source};

/// What a chat template adds to a message or a call, in bytes.
pub const MARKUP_BYTES: usize = 32;
/// What an image costs, in bytes of text. Models differ, so this is only a first estimate.
const IMAGE_BYTES: usize = 4096;
/// On the cautious side for English and code.
pub const BYTES_PER_TOKEN: f64 = 3.5;
/// What is left of an old result at first.
const SHORTENED_BYTES: usize = 200;
const CUT_MARK: &str = " […]";

/// Shortens `text` to about `bytes`, and marks the cut.
pub fn clip(text: &mut String, bytes: usize) {
    if text.len() > bytes + CUT_MARK.len() {
        text.replace_range(text.floor_char_boundary(bytes).., CUT_MARK);
    }
}

fn size(message: &LazyMessage) -> usize {
    message.encoded().map_or_else(|| decoded_size(message.get()), |encoded| encoded.len())
}

/// Closer to what a model reads than the size of the JSON is, since that counts images by their bytes.
pub(crate) fn decoded_size(Message { text, reasoning, attachments, calls, .. }: &Message) -> usize {
    let call_size = |call: &Call| call.name.len() + call.arguments.len() + MARKUP_BYTES;
    let calls: usize = calls.iter().map(call_size).sum();
    text.len() + reasoning.len() + attachments.len() * IMAGE_BYTES + calls + MARKUP_BYTES
}

impl Message {
    /// Shortens the reasoning to about `bytes`. A signed copy cannot be shortened, and is dropped.
    pub fn clip_reasoning(&mut self, bytes: usize) {
        if bytes == 0 || self.reasoning.len() > bytes {
            self.provider_data.remove(SIGNED_REASONING);
        }
        clip(&mut self.reasoning, bytes);
    }
}

impl Conversation {
    /// The range of all messages.
    pub fn all(&self) -> Range<usize> {
        0..self.messages.len()
    }

    /// About how large the conversation is in a prompt.
    pub fn bytes(&self) -> usize {
        self.bytes_in(self.all())
    }

    /// The same for a part of it.
    pub fn bytes_in(&self, part: Range<usize>) -> usize {
        self.messages[part].iter().map(size).sum()
    }

    /// The messages after the first one and the `first` steps, and before the `last` steps.
    pub fn middle(&self, first: usize, last: usize) -> Range<usize> {
        let length = self.messages.len();
        let steps: Vec<_> =
            self.all().filter(|&at| self.messages[at].get().source == Source::Model).collect();
        let after_step =
            |nth: usize| steps.get(nth).map_or(length, |at| self.after_results(at + 1));
        let start = first.checked_sub(1).map_or(1, after_step);
        let notice = self.messages().take(start).position(|message| message.replaced_steps > 0);
        let end = steps.len().checked_sub(last).map_or(0, |nth| *steps.get(nth).unwrap_or(&length));
        notice.unwrap_or(start).min(end)..end
    }

    /// The shortest start of `part` that holds `bytes`, or all of it.
    pub(crate) fn prefix_of_at_least(&self, part: Range<usize>, bytes: usize) -> Range<usize> {
        let mut total = 0;
        let is_enough = |at: &usize| {
            total += size(&self.messages[*at]);
            total >= bytes
        };
        part.start..part.clone().find(is_enough).map_or(part.end, |at| self.after_results(at + 1))
    }

    /// How many steps `part` has or stands for. `None` if it has none of its own.
    pub fn steps_in(&self, part: Range<usize>) -> Option<usize> {
        let messages = || self.messages[part.clone()].iter().map(LazyMessage::get);
        let own = messages().filter(|message| message.source == Source::Model).count();
        (own > 0).then(|| own + messages().map(|message| message.replaced_steps).sum::<usize>())
    }

    /// Shortens `part` in tiers, until the conversation is within `target` bytes. If that is not enough, this returns the
    /// oldest steps of `part`, which have to go.
    pub fn thin_out(&mut self, part: Range<usize>, target: usize) -> Option<Range<usize>> {
        let tiers: [fn(&mut Self, Range<usize>); 3] = [
            |conversation, part| conversation.clip_results(part, SHORTENED_BYTES),
            |conversation, part| conversation.clip_results(part, 0),
            |conversation, part| conversation.clip_words(part, 0),
        ];
        for tier in tiers {
            tier(self, part.clone());
            if self.bytes() <= target {
                return None;
            }
        }
        Some(self.prefix_of_at_least(part, self.bytes() - target))
    }

    /// Cuts the longest texts of all but the user's latest message, until the conversation is within `ceiling` bytes or
    /// they are all short.
    pub fn clip_to(&mut self, ceiling: usize) {
        let mut bytes = ceiling;
        while self.bytes() > ceiling && bytes > SHORTENED_BYTES {
            bytes = bytes * 4 / 5;
            self.clip_results(self.all(), bytes);
            self.clip_words(self.all(), bytes);
            self.clip_tasks(bytes);
        }
    }

    /// Cuts each result in `part`, and the model's reasoning, to about `bytes`.
    fn clip_results(&mut self, part: Range<usize>, bytes: usize) {
        self.edit_each(part, |message| {
            message.clip_reasoning(bytes);
            if message.source == Source::Tool {
                clip(&mut message.text, bytes);
                message.attachments.truncate(bytes / IMAGE_BYTES);
            }
        });
    }

    /// Cuts the model's words and the guard's notices in `part` to about `bytes` each.
    fn clip_words(&mut self, part: Range<usize>, bytes: usize) {
        self.edit_each(part, |message| {
            if matches!(message.source, Source::Model | Source::Guard)
                && message.replaced_steps == 0
            {
                clip(&mut message.text, bytes);
            }
        });
    }

    /// Cuts the user's messages, all but the latest, to about `bytes` each.
    fn clip_tasks(&mut self, bytes: usize) {
        self.edit_each(0..self.latest_task().unwrap_or(0), |message| {
            if message.source == Source::User {
                clip(&mut message.text, bytes);
            }
        });
    }

    /// Takes the `remembered` keys out of the results that have been cut, so each key is returned once.
    pub fn take_keys_of_cut_results(&mut self) -> Vec<String> {
        let mut keys = Vec::new();
        self.edit_each(self.all(), |message| {
            if message.text.ends_with(CUT_MARK) {
                keys.append(&mut message.remembered);
            }
        });
        keys
    }

    /// Puts a notice in the place of `part`. The user's latest message stays, wherever it stands.
    pub fn replace(&mut self, part: Range<usize>, replaced_steps: usize, text: String) {
        let task =
            self.latest_task().filter(|at| part.contains(at)).map(|at| self.messages[at].clone());
        let notice = Message { replaced_steps, ..Message::new(Source::Guard, text) };
        self.lazy_messages_mut().splice(part, std::iter::once(notice.into()).chain(task));
    }

    /// Takes the failed calls and their results out of the last step, and the step too if it has no others.
    pub fn drop_last_failures(&mut self) {
        let Some(step) = self.messages().rposition(|message| message.call_id.is_none()) else {
            return;
        };
        let messages = self.lazy_messages_mut();
        let mut results = messages.split_off(step + 1);
        let mut outcomes = results.iter().map(|result| !result.get().is_error());
        messages[step].edit(|step| step.calls.retain(|_| outcomes.next() == Some(true)));
        if !results.is_empty() && messages[step].get().calls.is_empty() {
            messages.pop();
        }
        results.retain(|result| !result.get().is_error());
        messages.append(&mut results);
    }

    /// `part` as plain lines, with each result cut to `bytes`.
    pub fn transcript(&self, part: Range<usize>, bytes: usize) -> String {
        let mut copy: Self = self.messages[part].iter().cloned().collect();
        copy.clip_results(copy.all(), bytes);
        let line = |Message { source, text, calls, attachments, .. }: &Message| {
            let speaker = match source {
                Source::Model => "assistant",
                Source::Tool => "tool",
                _ => "user",
            };
            let calls = calls.iter().map(|call| format!(" {}{}", call.name, call.arguments));
            format!(
                "{speaker}: {text}{}{}",
                calls.collect::<String>(),
                " (an image)".repeat(attachments.len())
            )
        };
        copy.messages().map(line).collect::<Vec<_>>().join("\n")
    }

    fn latest_task(&self) -> Option<usize> {
        self.messages().rposition(|message| message.source == Source::User)
    }

    /// The first index from `at` on that holds no result.
    fn after_results(&self, at: usize) -> usize {
        at + self.messages[at..]
            .iter()
            .take_while(|message| message.get().call_id.is_some())
            .count()
    }

    fn edit_each(&mut self, part: Range<usize>, mut change: impl FnMut(&mut Message)) {
        self.lazy_messages_mut()[part].iter_mut().for_each(|message| message.edit(&mut change));
    }
}
