//! Wire formats and model backends.
//!
//! A [`chat::Request`] is a client's request, with the fields that the guard acts on decoded and
//! all others kept as bytes. A [`chat::Exchange`] binds one to a [`Backend`]: it is the model that
//! the guard loop asks, and it writes the client's answer.

mod backend;
pub mod chat;
mod error;
mod object;

pub use backend::{Backend, BackendConfig, BackendKind, Credentials, Response, SetupError};
pub use error::{ApiError, BackendError};
