//! Runs workflows under the guard.
//!
//! A [`Runner`] holds what runs share: the toolbox and the backend. A [`Run`] carries one task through a
//! [`Workflow`]. Everything that happens in it is a record, which updates the run's state and is appended to
//! its session, so that replaying a session resumes it. [`Guardrails`] judge the replies of a caller's own loop.
//!
//! The `forgeguard` crate re-exports the part of this that is public.

mod backoff;
mod binding;
mod changes;
mod database;
mod event;
mod guardrails;
mod inference;
mod journal;
mod offer;
mod run;
mod runner;
mod sessions;
mod slot;
mod workflow;

pub use binding::Hooks;
pub use changes::{Changes, Obstacle, Undone};
pub use event::Event;
pub use guardrails::{Check, Guardrails};
pub use run::Run;
pub use runner::{Backends, Runner, no_backend};
pub use sessions::{Found, Sessions, Summary};
pub use workflow::{Compaction, Context, Recovery, Workflow};
