//! The extension module `forgeguard._native`.
//!
//! Rust never calls Python. Work runs as a [`Job`](job::Job) on Tokio's threads, and posts JSON messages that the
//! Python side collects and answers. So no thread of ours needs the GIL, or can touch an interpreter that is exiting.

mod check;
mod closable;
mod hooks;
mod job;
mod json;
mod logs;
mod outbox;
mod process;
mod proxy;
mod run;
mod runtime;
mod session;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

#[pyo3::pymodule]
mod _native {
    use std::ffi::OsString;
    use std::process::ExitCode;

    use pyo3::prelude::*;

    #[pymodule_export]
    use crate::{
        closable::note_exit,
        job::Job,
        logs::{log_fileno, set_log_level, take_logs},
        proxy::Proxy,
        run::check_workflow,
        runtime::{Environment, Runtime},
    };

    #[pymodule_export]
    const VERSION: &str = env!("CARGO_PKG_VERSION");

    /// Runs the `forgeguard` command, and returns its status.
    #[pyfunction]
    fn main(py: Python<'_>, words: Vec<OsString>) -> u8 {
        let status = py.detach(|| forgeguard::cli::main(words));
        // An `ExitCode` can be compared, but not read.
        (0..=u8::MAX).find(|&code| ExitCode::from(code) == status).unwrap_or(1)
    }
}
