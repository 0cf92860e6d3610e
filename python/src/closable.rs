//! A value that Python can end at once, though a traceback may keep its object alive.

use std::sync::OnceLock;
use std::thread::{self, ThreadId};

use pyo3::exceptions::{PyRuntimeError, PySystemExit};
use pyo3::prelude::*;
use tokio::runtime::Runtime;
use tokio::sync::watch;

use crate::process::Local;

static EXITING_THREAD: OnceLock<ThreadId> = OnceLock::new();

/// Says that this thread is ending the interpreter, so that all others are daemons.
#[pyfunction]
pub(crate) fn note_exit() {
    EXITING_THREAD.get_or_init(|| thread::current().id());
}

pub(crate) struct Closable<T>(Local<watch::Sender<Option<T>>>);

impl<T: Clone + Send + Sync + 'static> Closable<T> {
    pub(crate) fn new(value: T) -> PyResult<Self> {
        Local::new(watch::Sender::new(Some(value))).map(Self)
    }

    pub(crate) fn tokio(&self) -> &'static Runtime {
        &self.0.process.tokio
    }

    pub(crate) fn get(&self) -> PyResult<T> {
        self.0.get()?.borrow().clone().ok_or_else(|| match EXITING_THREAD.get() {
            // It ends a daemon thread without a traceback.
            Some(&exiting) if exiting != thread::current().id() => PySystemExit::new_err(()),
            _ => PyRuntimeError::new_err("it has been closed"),
        })
    }

    pub(crate) fn closed(&self) -> PyResult<impl Future<Output = ()> + use<T>> {
        let mut changes = self.0.get()?.subscribe();
        Ok(async move { drop(changes.wait_for(Option::is_none).await) })
    }

    /// Hands the value to `end` and drops it, unless it is closed already or is the parent process's.
    pub(crate) fn close(&self, py: Python<'_>, end: impl AsyncFnOnce(T) + Send) {
        if let Some(value) = self.0.get().ok().and_then(|value| value.send_replace(None)) {
            let tokio = self.tokio();
            py.detach(|| tokio.block_on(end(value)));
        }
    }
}
