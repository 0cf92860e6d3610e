//! Runs tool calls, with no model and no workflow.
//!
//! A [`Toolbox`] holds every tool, with the validators, approval rules, filters and [`Audit`] log around them.
//! Each call goes through a [`CallScope`], which applies those in that order. An [`Environment`] offers the
//! tools to a caller's own loop, and [`Toolbox::serve`] offers them to other machines.
//!
//! The `forgeguard` crate re-exports the part of this that is public.

mod audit;
mod authority;
mod environment;
mod error;
mod index;

mod log_writer;
mod mentions;
mod native;
mod rules;
mod scope;
mod source;
mod tool_session;
mod toolbox;
mod worker_server;
mod workers;

pub use audit::{Audit, Ids, random_id};
pub use authority::{AuthorityLimits, Installable, Installer};
pub use environment::Environment;
pub use error::{Error, ErrorKind};
pub use index::{ToolEntry, ToolIndex};

pub use log_writer::LogWriter;
pub use mentions::{RuleTargets, UnmatchedRule};
pub use native::{Tool, ToolCall};
pub use rules::{Approval, ToolRules, name_matches};
pub use scope::{CallScope, EnvironmentState};
pub use source::{SourceFile, from_table, suggest};
pub use tool_session::{
    Choice, Consent, Plan, PlanStep, Proposal, Question, StepStatus, ToolSession, Unattended,
};
pub use toolbox::{Toolbox, ToolboxConfig};
pub use workers::Workers;
