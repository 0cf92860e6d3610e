//! Drives the real binary, with real components, over real sockets. Only the model is scripted.
//!
//! It is one test binary because each would link wasmtime.

#![allow(clippy::unwrap_used, clippy::expect_used, clippy::panic, reason = "they fail the test")]

mod cli;
mod contract;
mod faults;
mod guard;
mod ladder;
mod loading;
mod policy;
mod prompted;
mod properties;
mod repairs;
mod rescue;
mod streams;
mod support;
mod wire;
