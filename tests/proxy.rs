//! The proxy: its protocols, its backends and who may use it.

mod access;
mod backends;
mod crowds;
pub(crate) mod dashboard;
mod logs;
pub(crate) mod managed;
mod protocols;
mod real;
mod replicas;
mod wire;
