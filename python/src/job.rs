//! Work in progress, and its messages to Python and back.

use std::collections::HashMap;
use std::panic::AssertUnwindSafe;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use forgeguard::Error;
use futures_util::FutureExt;
use pyo3::prelude::*;
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use tokio::sync::oneshot;
use tokio::task::JoinHandle;

use crate::json;
use crate::outbox::Outbox;
use crate::process::{Local, Process};

/// For the work to be dropped, which ends the processes that it holds.
const STOP_TIMEOUT: Duration = Duration::from_secs(2);

/// A job's way to Python. A message is `[kind, data, id]`, and only those that want an answer have an id.
pub(crate) struct Link {
    outbox: Outbox,
    next_id: AtomicU64,
    unanswered: Mutex<HashMap<u64, oneshot::Sender<Value>>>,
}

impl Link {
    pub(crate) fn tell(&self, kind: &str, data: impl Serialize) {
        self.outbox.post(json!([kind, data, null]), usize::MAX);
    }

    /// `None` if the answer is null. Dropping the future withdraws the question.
    pub(crate) async fn ask<T: DeserializeOwned>(&self, kind: &str, data: Value) -> Option<T> {
        let (id, (sender, answer)) =
            (self.next_id.fetch_add(1, Ordering::Relaxed), oneshot::channel());
        self.unanswered().insert(id, sender);
        let _pending = Pending { link: self, id };
        self.outbox.post(json!([kind, data, id]), usize::MAX);
        serde_json::from_value::<Option<T>>(answer.await.ok()?).ok().flatten()
    }

    fn unanswered(&self) -> MutexGuard<'_, HashMap<u64, oneshot::Sender<Value>>> {
        self.unanswered.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

struct Pending<'a> {
    link: &'a Link,
    id: u64,
}

impl Drop for Pending<'_> {
    fn drop(&mut self) {
        if self.link.unanswered().remove(&self.id).is_some() {
            self.link.tell("withdrawn", self.id);
        }
    }
}

/// Work that runs until it posts `done` or `failed`, or until it is stopped or dropped.
#[pyclass(frozen, module = "forgeguard._native")]
pub(crate) struct Job(Local<Running>);

struct Running {
    link: Arc<Link>,
    task: Mutex<Option<JoinHandle<()>>>,
}

impl Running {
    fn abort(&self) -> Option<JoinHandle<()>> {
        self.task.lock().unwrap_or_else(PoisonError::into_inner).take().inspect(JoinHandle::abort)
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        self.abort();
    }
}

impl Job {
    pub(crate) fn spawn<F>(work: impl FnOnce(Arc<Link>) -> F) -> PyResult<Self>
    where
        F: Future<Output = Result<Value, Error>> + Send + 'static,
    {
        let (next_id, unanswered) = Default::default();
        let link = Arc::new(Link { outbox: Outbox::new()?, next_id, unanswered });
        let (work, own) = (AssertUnwindSafe(work(Arc::clone(&link))), Arc::clone(&link));
        let task = Process::start()?.tokio.spawn(async move {
            match work.catch_unwind().await {
                Ok(Ok(result)) => own.tell("done", result),
                Ok(Err(error)) => own.tell(
                    "failed",
                    json!({"kind": error.kind(), "message": error.to_string(), "details": error.details()}),
                ),
                Err(_) => own.tell("failed", json!({"kind": "panic", "message": "the runtime has panicked"})),
            }
        });
        Local::new(Running { link, task: Some(task).into() }).map(Self)
    }
}

#[pymethods]
impl Job {
    fn fileno(&self) -> PyResult<i32> {
        Ok(self.0.get()?.link.outbox.fileno())
    }

    fn take(&self) -> PyResult<String> {
        Ok(self.0.get()?.link.outbox.take()?)
    }

    fn answer(&self, id: u64, answer: &[u8]) -> PyResult<()> {
        let answer = json::read(answer)?;
        if let Some(waiting) = self.0.get()?.link.unanswered().remove(&id) {
            let _ = waiting.send(answer);
        }
        Ok(())
    }

    fn stop(&self, py: Python<'_>) {
        let task = self.0.get().ok().and_then(Running::abort);
        if let Some(task) = task.filter(|task| !task.is_finished()) {
            let ended = async { tokio::time::timeout(STOP_TIMEOUT, task).await };
            drop(py.detach(|| self.0.process.tokio.block_on(ended)));
        }
    }
}
