//! Reliable tool calls from small self-hosted models, with guardrails in WebAssembly sandboxes.
//!
//! A [`Runtime`] loads the plugins once. It then runs [`Workflow`]s, or lends its [`Guardrails`] and a
//! tool [`Environment`] to a loop of your own. It needs a Tokio runtime with I/O and time enabled.
//!
//! ```no_run
//! use forgeguard::{Runtime, Workflow};
//!
//! # async fn example() -> Result<(), forgeguard::Error> {
//! let runtime = Runtime::builder().backend_url("http://127.0.0.1:8080").workspace("notes").build().await?;
//! let workflow = Workflow::new("You answer questions on the notes in this folder.")
//!     .tool("Read")
//!     .tool("respond")
//!     .required_step("Read");
//! let answer = runtime.run(&workflow, "What does todo.txt say?").await?;
//! println!("{}", answer.content);
//! # Ok(())
//! # }
//! ```

// The settings include those that only the command reads.
#![cfg_attr(not(feature = "cli"), allow(dead_code))]

mod authority;
mod backend;
#[cfg(feature = "cli")]
#[doc(hidden)]
pub mod cli;
mod config;
mod files;
mod options;
mod plugins;
mod profiles;
mod routes;
mod runtime;
mod toolbox;

/// For implementing [`ToolSession`].
pub use async_trait::async_trait;
pub use forgeguard_core::{Output as ToolOutput, Tokens};
pub use forgeguard_runner::{
    Check, Compaction, Context, Event, Guardrails, Recovery, Run, Workflow,
};
pub use forgeguard_tools::{
    Choice, Consent, Environment, Error, ErrorKind, Plan, PlanStep, Proposal, Question, StepStatus,
    Tool, ToolCall, ToolSession,
};
pub use runtime::{Builder, Runtime};
