//! The OpenAI Chat Completions format, on the client's side and on the backend's.

mod answer;
pub mod check;
mod decode;
mod exchange;
mod history;
mod message;
mod prompt;
mod reasoning;
mod request;
mod tools;
mod usage;

pub use answer::EventWriter;
pub use exchange::Exchange;
pub use reasoning::ReasoningReplay;
pub use request::{Adaptations, Composition, Request};
pub use tools::ToolCache;
