//! The guard loop, with no I/O and no WebAssembly engine.
//!
//! [`Guard::run`] asks a [`Model`] for a [`Reply`], has the parsers of a [`Chain`] look for calls
//! in it and the validators judge them, and asks again with a nudge until a reply passes. While a
//! reply streams, prose that cannot be part of a call goes straight to a [`Listener`].
//!
//! This crate knows no dialect, repair rule or wording. All of that is behind [`Plugin`].

mod about;
mod call;
mod chain;
mod check;
mod delivery;
mod fallbacks;
mod gate;
mod guard;
mod history;
pub mod json;
mod judge;
mod layout;
mod marker;
pub mod meter;
mod model;
mod nudge;
mod output;
mod plugin;
mod prompt;
mod reading;
mod report;
mod rules;
mod schema;
mod span;
mod tools;
mod turn;
mod validate;
mod workflow;

pub use about::{About, Mention, Need, Phase, Role, RunsOn};
pub use call::{Call, Meta, Problem};
pub use chain::Chain;
pub use check::Checked;
pub use delivery::Delivery;
pub use guard::{Guard, GuardError};
pub use history::{Arguments, History, PastCall, Step};
pub use marker::Marker;
pub use model::{
    Ask, Listener, MALFORMED_CALL, Message, Model, Progress, Reply, RetryFailure, Text,
};
pub use output::Output;
pub use plugin::{Answer, Fault, Note, ParseInput, Parsed, Pending, Plugin, Verdict};
pub use prompt::{Prompt, Unworded};
pub use report::{Action, Event, Outcome, Report};
pub use rules::{OnExhausted, Rules, TextReplies};
pub use span::{Span, SpanKind};
pub use tools::{ToolSet, ToolSpec};
pub use turn::{Caller, Facts, ToolChoice, Turn};
pub use validate::ValidatorFault;
pub use workflow::{Prerequisite, WorkflowRules};
