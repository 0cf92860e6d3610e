//! What happened to one request.

use std::fmt;
use std::ops::AddAssign;
use std::sync::Arc;
use std::time::Instant;

use serde::{Deserialize, Serialize};

use crate::{Fault, Note, Problem, Reply};

const LOGGED_EVENTS: usize = 16;

/// How a reply came to be delivered.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Outcome {
    /// The first reply was good as it came.
    #[default]
    Passed,
    /// The first reply was mended, at no extra inference.
    Repaired,
    /// The model was asked again, and a reply was good.
    Retried,
    /// A stronger model gave the reply.
    Escalated,
    /// The calls passed the validators, but a parser failed on the text beside them.
    Unchecked,
    /// No reply was good.
    Exhausted,
}

impl Outcome {
    /// The word used in headers and logs.
    pub fn name(self) -> &'static str {
        match self {
            Self::Passed => "passed",
            Self::Repaired => "repaired",
            Self::Retried => "retried",
            Self::Escalated => "escalated",
            Self::Unchecked => "unchecked",
            Self::Exhausted => "exhausted",
        }
    }
}

/// Something that a plugin did to a request or a reply.
#[derive(Debug, Clone, PartialEq)]
pub enum Action {
    /// Changed the request.
    Prepared {
        /// How many edits it made.
        edits: usize,
        /// An estimate of how much shorter the prompt has become.
        saved_tokens: usize,
    },
    /// Sent the request again in another form, after the backend had refused it.
    Resent,
    /// Sent the request to another backend, after one had failed.
    FailedOver,
    /// Handed the turn to a stronger model.
    Escalated {
        /// The code of the problem that led to it.
        cause: String,
    },
    /// Took the turn back from the stronger model, which had failed.
    SteppedBack,
    /// Found this many calls in the text.
    Rescued(usize),
    /// Kept a call that was only quoted or thought about from being delivered.
    Shielded,
    /// Replaced the calls.
    Rewrote,
    /// Remarked on a repair.
    Noted(Note),
    /// Refused the reply.
    Rejected(Problem),
    /// Wrote this for the model.
    Nudged(String),
    /// Wrote the schema that the next reply is to be decoded under.
    Constrained,
    /// Kept the model's prose, because a retry only repeated the last step.
    DroppedRepeat,
    /// Delivered a reply that had only advisory problems.
    DeliveredDespiteDoubt,
    /// Gave no answer.
    Faulted(Fault),
}

/// Leaves out messages and values, which may quote the conversation, so it is fit for a log.
impl fmt::Display for Action {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Prepared { edits, saved_tokens } => {
                write!(
                    f,
                    "made {edits} edit{} to the request",
                    if *edits == 1 { "" } else { "s" }
                )?;
                if *saved_tokens > 0 {
                    write!(f, ", which saved about {saved_tokens} tokens")
                } else {
                    Ok(())
                }
            }
            Self::Resent => write!(f, "sent the request again in another form"),
            Self::FailedOver => write!(f, "moved to another backend"),
            Self::Escalated { cause } => write!(f, "escalated for {}", cause.escape_debug()),
            Self::SteppedBack => write!(f, "got nothing from the stronger model"),
            Self::Rescued(1) => write!(f, "rescued 1 call"),
            Self::Rescued(count) => write!(f, "rescued {count} calls"),
            Self::Shielded => write!(f, "kept a mere mention from becoming a call"),
            Self::Rewrote => write!(f, "repaired the calls"),
            Self::Noted(note) => write!(f, "noted {}", note.code.escape_debug()),
            Self::Rejected(problem) if problem.is_answer() => write!(f, "answered a call itself"),
            Self::Rejected(problem) => write!(f, "rejected {}", problem.code.escape_debug()),
            Self::Nudged(_) => write!(f, "nudged"),
            Self::Constrained => write!(f, "asked for constrained decoding"),
            Self::DroppedRepeat => write!(f, "dropped a call that had already succeeded"),
            Self::DeliveredDespiteDoubt => write!(f, "delivered a reply that was only doubted"),
            Self::Faulted(_) => write!(f, "failed"),
        }
    }
}

/// An action and who took it.
#[derive(Debug, Clone, PartialEq)]
pub struct Event {
    /// Which reply it concerns, from 1.
    pub attempt: u32,
    /// The plugin's name, or `guard` for the loop itself.
    pub plugin: String,
    /// What it did.
    pub action: Action,
}

/// What one backend has counted for a request.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Tokens {
    /// Of all prompts that it has read.
    pub prompt: u64,
    /// Of all replies that it has written.
    pub completion: u64,
}

impl AddAssign for Tokens {
    fn add_assign(&mut self, more: Self) {
        self.prompt = self.prompt.saturating_add(more.prompt);
        self.completion = self.completion.saturating_add(more.completion);
    }
}

/// The record of one guarded request.
#[derive(Debug, Clone, Default)]
pub struct Report {
    /// How it ended.
    pub outcome: Outcome,
    /// How many replies the model gave.
    pub attempts: u32,
    /// What the plugins did, in order.
    pub events: Vec<Event>,
    /// When the first reply was whole. All time after that is the guard's.
    pub first_reply_at: Option<Instant>,
    /// The model's replies as they came, if this is `Some` to begin with.
    pub replies: Option<Vec<Reply>>,
    /// The backends that were asked, by name. The one that had the request last comes last.
    pub backends: Vec<(Arc<str>, Tokens)>,
    /// Whether the guard has only watched, so that this tells what it would have done.
    pub is_observed: bool,
}

impl Report {
    /// The name of the backend that has answered.
    pub fn backend(&self) -> Option<&Arc<str>> {
        self.backends.last().map(|(name, _)| name)
    }

    /// Why the turn went to a stronger model, if it did.
    pub fn escalation(&self) -> Option<&str> {
        self.events.iter().find_map(|event| match &event.action {
            Action::Escalated { cause } => Some(&**cause),
            _ => None,
        })
    }

    /// What was wrong with the latest reply.
    pub fn last_problems(&self) -> impl Iterator<Item = &Problem> {
        self.events.iter().filter_map(|event| match &event.action {
            Action::Rejected(problem) if event.attempt == self.attempts => Some(problem),
            _ => None,
        })
    }

    /// Notes an action on the latest reply. What is done to the request counts towards the first.
    pub fn record(&mut self, plugin: &str, action: Action) {
        self.events.push(Event {
            attempt: self.attempts.max(1),
            plugin: plugin.to_owned(),
            action,
        });
    }
}

/// `text` with its middle left out if it has more than `chars` characters. A reply's call usually stands at its end.
pub fn abridged(text: &str, chars: usize) -> String {
    let surplus = text.chars().count().saturating_sub(chars);
    if surplus == 0 {
        return text.to_owned();
    }
    let head: String = text.chars().take(chars / 2).collect();
    let tail: String = text.chars().skip(chars / 2 + surplus).collect();
    format!("{head} [… {surplus} left out …] {tail}")
}

/// One line for the log.
impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mood = if self.is_observed { "would be " } else { "" };
        write!(f, "{mood}{} at attempt {}", self.outcome.name(), self.attempts)?;
        for (index, event) in self.events.iter().take(LOGGED_EVENTS).enumerate() {
            write!(f, "{} {} {}", if index == 0 { ":" } else { "," }, event.plugin, event.action)?;
        }
        Ok(())
    }
}
