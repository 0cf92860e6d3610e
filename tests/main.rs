//! Drives the real binary, with real components, over real sockets. Only the model is scripted.
//!
//! It is one test binary because each would link wasmtime.

#![allow(clippy::unwrap_used, clippy::expect_used, clippy::panic, reason = "they fail the test")]

mod guard;
mod operations;
mod pages;
mod plugins;
mod proxy;
mod runner;
mod support;
mod tools;
