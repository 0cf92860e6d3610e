//! The OpenAI Chat Completions format, on the client's side and on the backend's.

mod answer;
mod decode;
mod exchange;
mod history;
mod message;
mod request;
mod tools;

pub use answer::EventWriter;
pub use exchange::Exchange;
pub use request::Request;
pub use tools::ToolCache;
