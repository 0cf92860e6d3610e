//! Uses MCP servers, and is one.
//!
//! [`Servers`] are the operator's, whose tools the runner calls like any others. [`serve_stdio`] and
//! [`serve_http`] offer the [`Tools`] of a runner to an MCP host.

mod client;
mod results;
mod server;
mod upstream;

pub use client::{ServerSettings, Servers, StartError};
pub use server::{Door, Offered, Person, Refusal, Tools, serve_http, serve_stdio};

/// Of one message, in either direction.
const MAX_MESSAGE_BYTES: usize = 32 << 20;

fn implementation() -> rmcp::model::Implementation {
    rmcp::model::Implementation::new("forgeguard", env!("CARGO_PKG_VERSION"))
}
