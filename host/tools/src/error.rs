//! Why something could not be done.

use std::fmt;

use forgeguard_core::ValidatorFault;
use serde::Serialize;
use serde_json::Value;

/// Why a run, or getting ready for one, has failed.
#[derive(Debug, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    kind: ErrorKind,
    message: String,
    details: Option<Box<Value>>,
}

/// What a caller may want to tell apart.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum ErrorKind {
    /// A setting, a workflow or an argument is wrong.
    Config,
    /// The backend gave no reply, or its circuit breaker is open.
    Backend,
    /// The model's replies stayed invalid.
    InvalidReplies,
    /// A tool failed fatally, or too often in a row.
    ToolFailed,
    /// The model was asked `max_iterations` times.
    MaxIterations,
    /// The conversation cannot be made to fit.
    ContextFull,
    /// A validator failed, or the engine could not start.
    Plugin,
    /// The session could not be read or written.
    Session,
    /// The caller gave up.
    Cancelled,
}

impl Error {
    #[doc(hidden)]
    pub fn new(kind: ErrorKind, message: impl fmt::Display) -> Self {
        Self { kind, message: message.to_string(), details: None }
    }

    /// Adds the facts from which a binding makes an error of its own language.
    #[doc(hidden)]
    #[must_use]
    pub fn with_details(self, details: Value) -> Self {
        Self { details: Some(details.into()), ..self }
    }

    #[doc(hidden)]
    pub fn details(&self) -> Option<&Value> {
        self.details.as_deref()
    }

    /// What kind of error it is.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }

    /// Adds a line that says what to do about it.
    #[doc(hidden)]
    #[must_use]
    pub fn help(self, help: impl fmt::Display) -> Self {
        Self { message: format!("{}\n  help: {help}", self.message), ..self }
    }

    #[doc(hidden)]
    pub fn config(message: impl fmt::Display) -> Self {
        Self::new(ErrorKind::Config, message)
    }

    #[doc(hidden)]
    pub fn validator(fault: ValidatorFault) -> Self {
        Self::new(ErrorKind::Plugin, fault)
    }
}
