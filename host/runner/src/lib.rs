//! Runs tools and workflows under the guard.
//!
//! A [`Runner`] holds what runs share: the guard, the [`Toolbox`], the backend and the [`Audit`] log.
//! A [`Run`] carries one task through a [`Workflow`]. All that happens in it is a record, which
//! updates the run's state and is appended to its session, so that replaying a session resumes it.
//!
//! The `forgeguard` crate re-exports the part of this that is public.

mod audit;
mod backoff;
mod conversation;
mod error;
mod event;
mod guardrails;
mod inference;
mod journal;
mod ledger;
mod native;
mod offer;
mod run;
mod runner;
mod sessions;
mod slot;
mod source;
mod toolbox;
mod workflow;

pub use audit::{Audit, Ids};
pub use backoff::BreakerSettings;
pub use error::{Error, ErrorKind};
pub use event::Event;
pub use guardrails::{Check, Guardrails};
pub use native::{Tool, ToolCall};
pub use run::Run;
pub use runner::{Backends, Runner, no_backend};
pub use sessions::{Found, Sessions, Summary};
pub use source::{Source, suggest};
pub use toolbox::{Approval, Approver, ToolRules, Toolbox};
pub use workflow::{Compaction, Context, Recovery, Workflow};
