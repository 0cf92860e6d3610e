//! The proxy: its protocols, its backends and who may use it.

mod access;
mod agents;
mod backends;
mod context;
mod crowds;
pub(crate) mod dashboard;
mod fitting;
mod launch;
mod logs;
pub(crate) mod managed;
mod memory;
mod observing;
mod ollama_api;
mod protocols;
mod real;
mod replicas;
mod routes;
mod stored_responses;
mod tls;
mod tool_kinds;
mod wire;
