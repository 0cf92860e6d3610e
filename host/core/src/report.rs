//! What happened to one request.

use std::fmt;
use std::time::Instant;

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
}

impl Report {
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

/// One line for the log.
impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} at attempt {}", self.outcome.name(), self.attempts)?;
        for (index, event) in self.events.iter().take(LOGGED_EVENTS).enumerate() {
            write!(f, "{} {} {}", if index == 0 { ":" } else { "," }, event.plugin, event.action)?;
        }
        Ok(())
    }
}
