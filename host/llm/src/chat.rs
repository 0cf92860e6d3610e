//! The parts of Chat Completions that all protocols and providers share, since it is their common form.

mod arguments;
pub mod check;
pub(crate) mod decode;
mod error_text;
pub(crate) mod history;
pub(crate) mod message;
mod reasoning;
mod template;
pub(crate) mod tools;
pub(crate) mod usage;

pub use reasoning::ReasoningReplay;
pub use tools::ToolCache;
