//! Reliable tool calls from small self-hosted models, with guardrails in WebAssembly sandboxes.
//!
//! A [`Runtime`] loads the plugins once. It then runs [`Workflow`]s, calls single tools, or lends its
//! [`Guardrails`] to a loop of your own. It needs a Tokio runtime with I/O and time enabled.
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

mod authority;
mod backend;
#[doc(hidden)]
pub mod cli;
mod config;
mod options;
mod plugins;
mod profiles;
mod runtime;

pub use forgeguard_core::Output as ToolOutput;
pub use forgeguard_runner::{
    Check, Compaction, Context, Error, ErrorKind, Event, Guardrails, Recovery, Run, Tool, ToolCall,
    Workflow,
};
pub use runtime::{Builder, Runtime};
