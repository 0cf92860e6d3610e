//! Hands the log to Python's `logging`.

use std::fmt::{Debug, Write};
use std::sync::atomic::{AtomicU8, Ordering};

use pyo3::prelude::*;
use serde_json::json;
use tracing::field::Field;
use tracing::{Event, Level, Subscriber};
use tracing_subscriber::Layer;
use tracing_subscriber::filter::{LevelFilter, Targets};
use tracing_subscriber::layer::Context;
use tracing_subscriber::prelude::*;

use crate::process::Process;

/// Lines beyond these are dropped while a handler is stuck.
const MAX_WAITING_LINES: usize = 10_000;

/// On the scale of `logging`.
static THRESHOLD: AtomicU8 = AtomicU8::new(30);

struct Lines;

impl<S: Subscriber> Layer<S> for Lines {
    fn on_event(&self, event: &Event<'_>, _: Context<'_, S>) {
        let level = match *event.metadata().level() {
            Level::ERROR => 40,
            Level::WARN => 30,
            Level::INFO => 20,
            _ => 10,
        };
        if level >= THRESHOLD.load(Ordering::Relaxed)
            && let Some(process) = Process::started()
        {
            let mut line = String::new();
            event.record(&mut |field: &Field, value: &dyn Debug| {
                let _ = match field.name() {
                    "message" => write!(line, "{value:?}"),
                    name => write!(line, " {name}={value:?}"),
                };
            });
            process.logs.post(json!([level, line]), MAX_WAITING_LINES);
        }
    }
}

/// As in the command, libraries stay at warnings, and `rmcp` is silent: their lines may hold credentials.
pub(crate) fn collect() {
    let filter = Targets::new().with_default(Level::WARN).with_target("forgeguard", Level::DEBUG);
    let filter = filter.with_target("rmcp", LevelFilter::OFF);
    tracing_subscriber::registry().with(Lines).with(filter).try_init().ok();
}

#[pyfunction]
pub(crate) fn set_log_level(level: i64) {
    THRESHOLD.store(level.max(0).try_into().unwrap_or(u8::MAX), Ordering::Relaxed);
}

#[pyfunction]
pub(crate) fn log_fileno() -> PyResult<i32> {
    Ok(Process::start()?.logs.fileno())
}

#[pyfunction]
pub(crate) fn take_logs() -> PyResult<String> {
    Ok(Process::start()?.logs.take()?)
}
