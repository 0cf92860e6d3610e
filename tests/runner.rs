//! Workflows, sessions, and the guard in a program's own loop.

mod context;
pub(crate) mod eval;
mod failed_steps;
mod middleware;
mod no_workflow;
mod recovery;
mod runs;
mod sessions;
mod undo;
mod verifying;
