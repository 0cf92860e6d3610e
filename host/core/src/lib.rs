//! The request and the guard loop, with no I/O and no WebAssembly engine.
//!
//! A [`Request`] holds a [`Conversation`] and the offered tools. [`Guard::run`] serves one in these steps, each of
//! which is a module:
//!
//! 1. `prepare`: the preparers of a [`Chain`] edit a copy of the request. If the backend refuses its shape, `sending`
//!    has it prepared again.
//! 2. `model`: a [`Model`] is sent that copy as an [`Attempt`], and gives a [`Reply`]. While the reply streams, the
//!    `gate` lets prose that cannot be part of a call through to a [`Listener`], and a [`Watch`] may stop it.
//! 3. `reading`: the parsers look for calls in the reply's text.
//! 4. `judge`: the validators repair the calls, and name each [`Problem`] that remains.
//! 5. `decide`: the reply becomes a [`Delivery`], or the model is asked again with a `nudge`, or a stronger model
//!    takes the turn, or the loop gives up and uses its `fallbacks`.
//!
//! A [`Report`] records what each plugin did. This crate knows no dialect or repair rule, and writes no
//! nudge. All of that is behind [`Plugin`].

mod about;
mod call;
mod chain;
mod check;
mod conversation;
mod decide;
mod delivery;
mod error;
mod fallbacks;
mod gate;
mod guard;
pub mod json;
mod json_reply;
mod judge;
mod layout;
mod marker;
mod message;
pub mod meter;
mod model;
mod nudge;
mod output;
mod plugin;
mod prepare;
mod reading;
mod reply;
mod report;
mod request;
mod rules;
mod schema;
mod sending;
mod span;
mod streaming;
mod tools;
mod validate;
mod watch;
mod workflow;

pub use about::{About, Condition, Need, Phase, Role, RuleTarget, RunsOn, Trigger};
pub use call::{Call, Meta, Problem};
pub use chain::Chain;
pub use check::CheckOutcome;
pub use conversation::{
    CallLog, Conversation, Detail, LazyMessage, MessageDecoder, PastCall, Step, compaction,
};
pub use delivery::Delivery;
pub use error::GuardError;
pub use guard::Guard;
pub use marker::Marker;
pub use message::{Attachment, Message, ROLE, ResultStatus, SIGNED_REASONING, Source};
pub use model::{Attempt, Listener, Model, Progress, RetryFailure};
pub use output::Output;
pub use plugin::{Fault, Note, ParseInput, ParserOutput, Pending, Plugin, PluginResult, Verdict};
pub use prepare::{BackendInfo, PrepareError, ToolSupport};
pub use reply::{MALFORMED_CALL, Reply, Text};
pub use report::{Action, Event, Outcome, Report, Tokens, abridged};
pub use request::{Caller, Facts, Parameters, Request, ToolChoice};
pub use rules::{OnExhausted, Rules, TextReplies};
pub use span::{Span, SpanKind};
pub use tools::{ToolSet, ToolSpec};
pub use validate::ValidatorFault;
pub use watch::Watch;
pub use workflow::{Prerequisite, WorkflowRules};
