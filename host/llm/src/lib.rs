//! Wire formats and model backends.
//!
//! Chat Completions is the common form. A [`chat::Request`] is a client's request in any
//! [`Protocol`], with the fields that the guard acts on decoded and all others kept as bytes. An
//! [`Exchange`] binds one to a [`Backend`]: it is the model that the guard loop asks, and it writes
//! the client's answer.

mod answer;
mod backend;
pub mod chat;
mod error;
mod exchange;
mod messages;
mod object;
mod ollama;
mod responses;
mod unparsed;

pub use answer::Writer;
pub use backend::{
    Backend, BackendConfig, BackendKind, Credentials, Response, Sampling, SetupError, is_loopback,
    is_placeholder_key, only_model,
};
pub use error::{ApiError, BackendError};
pub use exchange::Exchange;

/// The APIs that clients speak.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Protocol {
    /// OpenAI Chat Completions.
    Chat,
    /// Anthropic Messages.
    Messages,
    /// OpenAI Responses.
    Responses,
}

fn fresh_id(prefix: &str) -> String {
    format!("{prefix}{:024x}", fastrand::u128(..) >> 32)
}

fn unix_time() -> u64 {
    std::time::SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs()
}
