//! Runs tools and workflows under the guard.
//!
//! A [`Runner`] holds what runs share: the [`Toolbox`] with its guard and [`Audit`] log, and the backend.
//! A [`Run`] carries one task through a [`Workflow`]. All that happens in it is a record, which
//! updates the run's state and is appended to its session, so that replaying a session resumes it.
//!
//! An [`Environment`] lends the same tools to a loop that is not ours.
//!
//! The `forgeguard` crate re-exports the part of this that is public.

mod audit;
mod backoff;
mod conversation;
mod environment;
mod error;
mod event;
mod guardrails;
mod inference;
mod journal;
mod ledger;
mod log_writer;
mod mentions;
mod native;
mod offer;
mod run;
mod runner;
mod scope;
mod sessions;
mod slot;
mod source;
mod tool_session;
mod toolbox;
mod workers;
mod workflow;

pub use audit::{Audit, Ids};
pub use backoff::BreakerSettings;
pub use environment::Environment;
pub use error::{Error, ErrorKind};
pub use event::Event;
pub use guardrails::{Check, Guardrails};
pub use log_writer::LogWriter;
pub use mentions::{IdleRule, Mentions};
pub use native::{Tool, ToolCall};
pub use run::Run;
pub use runner::{Backends, Runner, no_backend};
pub use sessions::{Found, Sessions, Summary};
pub use source::{Source, suggest};
pub use tool_session::{
    Choice, Consent, Plan, PlanStep, Proposal, Question, StepStatus, ToolSession, Unattended,
};
pub use toolbox::{
    Approval, Fittings, Installable, Installer, Stocked, ToolRules, Toolbox, WideningLimits,
};
pub use workers::Workers;
pub use workflow::{Compaction, Context, Recovery, Workflow};
