//! Drives the real binary, with real components, over real sockets. Only the model is scripted.
//!
//! It is one test binary because each would link wasmtime.

#![allow(clippy::unwrap_used, clippy::expect_used, clippy::panic, reason = "they fail the test")]

mod access;
mod audit;
mod authoring;
mod backends;
mod cli;
mod code_mode;
mod confinement;
mod context;
mod contract;
mod crowds;
mod dashboard;
mod eval;
mod failed_steps;
mod false_success;
mod faults;
mod file_tools;
mod guard;
mod knowledge;
mod ladder;
mod languages;
mod limits;
mod loading;
mod logs;
mod managed;
mod mcp;
mod middleware;
mod network;
mod no_worse;
mod patch;
mod policy;
mod profiles;
mod prompted;
mod properties;
mod protection;
mod protocols;
mod real;
mod recovery;
mod reload;
mod repairs;
mod replicas;
mod rescue;
mod runs;
mod scarcity;
mod session_tools;
mod sessions;
mod shell;
mod stored;
mod streams;
mod support;
mod toolbox;
mod wire;
mod workers;
mod write_back;
