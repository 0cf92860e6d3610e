//! The OpenAI Chat Completions format, on the client's side and on the backend's.

pub(crate) mod alternation;
pub(crate) mod answer;
pub mod check;
mod conventions;
pub(crate) mod decode;
pub(crate) mod draft;
mod history;
pub(crate) mod message;
mod prompt;
mod reasoning;
pub(crate) mod request;
mod split;
mod template;
mod tools;
pub(crate) mod usage;

pub use reasoning::ReasoningReplay;
pub use request::{Adaptations, Composition, Request};
pub use tools::ToolCache;
