//! Wire formats and model backends.
//!
//! A [`Protocol`] reads a client's body into a [`ClientRequest`], which holds the guard's protocol-neutral request.
//! [`Routes`] finds the backends for its model, and a [`Router`] over those is the model that the guard loop asks.
//! An [`Exchange`] binds the request to one [`Backend`], and makes the [`Writer`] of the client's answer. The backend's
//! [`BackendKind`] names the provider that speaks its API, and has the [`Capabilities`] that set it apart from others.
//!
//! Chat Completions is the common wire form. Protocols translate into it, and providers out of it.

mod answer;
mod backend;
mod budget;
pub mod chat;
mod credentials;
mod error;
mod exchange;
mod object;
mod outgoing;
pub mod protocol;
mod provider;
mod router;

pub use answer::{Author, Writer};
pub use backend::{
    Backend, BackendConfig, Profile, RequestBody, Response, Sampling, SetupError, is_loopback,
    is_placeholder_key, only_model,
};
pub use budget::{Budget, Claim, OverBudget};
pub use credentials::{AuthScheme, Credentials, traceparent};
pub use error::{ApiError, BackendError};
pub use exchange::Exchange;
pub use outgoing::chat_body;
pub use protocol::{ClientRequest, Protocol};
pub use provider::{BACKEND_KINDS, BackendKind, Capabilities};
pub use router::{
    Breaker, BreakerSettings, Destination, Lease, Purpose, Relayed, RouteConfig, Router, Routes,
    Routing, model_card,
};

fn fresh_id(prefix: &str) -> String {
    format!("{prefix}{:024x}", fastrand::u128(..) >> 32)
}

fn unix_time() -> u64 {
    std::time::SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs()
}
