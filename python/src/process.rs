//! What belongs to one process. After `fork`, the child has the parent's memory and none of its threads.

use std::sync::OnceLock;

use pyo3::exceptions::PyRuntimeError;
use pyo3::prelude::*;
use tokio::runtime::Runtime;

use crate::outbox::Outbox;

/// A child hangs its own state behind its parent's. Reading the chain takes no lock that a fork could leave held.
static FIRST: OnceLock<Box<Process>> = OnceLock::new();

pub(crate) struct Process {
    id: u32,
    pub(crate) tokio: Runtime,
    pub(crate) logs: Outbox,
    child: OnceLock<Box<Process>>,
}

impl Process {
    fn latest() -> Option<&'static Self> {
        std::iter::successors(FIRST.get(), |process| process.child.get()).last().map(|last| &**last)
    }

    pub(crate) fn started() -> Option<&'static Self> {
        Self::latest().filter(|process| process.is_current())
    }

    pub(crate) fn start() -> PyResult<&'static Self> {
        if let Some(process) = Self::started() {
            return Ok(process);
        }
        let place = Self::latest().map_or(&FIRST, |parent| &parent.child);
        let (id, tokio, logs) = (std::process::id(), Runtime::new()?, Outbox::new()?);
        crate::logs::collect();
        Ok(place.get_or_init(|| Box::new(Self { id, tokio, logs, child: OnceLock::new() })))
    }

    fn is_current(&self) -> bool {
        self.id == std::process::id()
    }
}

/// A value that only the process which made it may use or drop. A child would end the parent's commands otherwise.
pub(crate) struct Local<T> {
    value: Option<T>,
    pub(crate) process: &'static Process,
}

impl<T> Local<T> {
    pub(crate) fn new(value: T) -> PyResult<Self> {
        Ok(Self { value: Some(value), process: Process::start()? })
    }

    pub(crate) fn get(&self) -> PyResult<&T> {
        let value = self.value.as_ref().filter(|_| self.process.is_current());
        value
            .ok_or_else(|| PyRuntimeError::new_err("this work was begun before the process forked"))
    }
}

impl<T> Drop for Local<T> {
    fn drop(&mut self) {
        if self.process.is_current() {
            let _context = self.process.tokio.enter();
            self.value = None;
        } else {
            std::mem::forget(self.value.take());
        }
    }
}
