//! The loaded plugins with their backend, and the tools of one conversation.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use forgeguard::cli::embedded::{Background, Settings};
use forgeguard::{Error, ToolOutput};
use forgeguard_runner::Runner;
use pyo3::exceptions::{PyRuntimeError, PyValueError};
use pyo3::prelude::*;
use serde_json::{Value, json};
use tokio::sync::OnceCell;

use crate::closable::Closable;
use crate::job::{Job, Link};
use crate::session::PythonSession;
use crate::{check, json, run};

/// `command` is the one whose flags apply.
pub(crate) fn read_settings(command: &str, settings: &[u8], folder: &Path) -> PyResult<Settings> {
    let settings = Settings::new(command, json::table(json::read(settings)?), folder)
        .map_err(json::value_error)?;
    if ["run", "proxy"].contains(&command) && !settings.has_backend() {
        return Err(PyValueError::new_err(
            "no backend is set; give your model server's `backend_url`",
        ));
    }
    Ok(settings)
}

/// The plugins are loaded, and a managed backend is started, by the first job.
struct Lazy {
    settings: Settings,
    asks_model: bool,
    loaded: OnceCell<(Runner, Option<Background>)>,
}

impl Lazy {
    async fn runner(&self) -> Result<&Runner, Error> {
        Ok(&self.loaded.get_or_try_init(|| self.settings.runner(self.asks_model)).await?.0)
    }

    fn loaded(&self) -> PyResult<&Runner> {
        Ok(&self
            .loaded
            .get()
            .ok_or_else(|| PyRuntimeError::new_err("the plugins are not loaded yet"))?
            .0)
    }
}

#[pyclass(frozen, module = "forgeguard._native")]
pub(crate) struct Runtime(Closable<Arc<Lazy>>);

impl Runtime {
    fn job<F>(&self, work: impl FnOnce(Arc<Lazy>, Arc<Link>) -> F) -> PyResult<Job>
    where
        F: Future<Output = Result<Value, Error>> + Send + 'static,
    {
        let lazy = self.0.get()?;
        Job::spawn(|link| work(lazy, link))
    }
}

#[pymethods]
impl Runtime {
    #[new]
    fn new(settings: &[u8], command: &str, folder: PathBuf) -> PyResult<Self> {
        let (settings, asks_model) = (read_settings(command, settings, &folder)?, command == "run");
        Closable::new(Lazy { settings, asks_model, loaded: OnceCell::new() }.into()).map(Self)
    }

    fn is_loaded(&self) -> bool {
        self.0.get().is_ok_and(|lazy| lazy.loaded.initialized())
    }

    fn load(&self) -> PyResult<Job> {
        self.job(|lazy, _| async move { lazy.runner().await.map(|_| Value::Null) })
    }

    fn run(&self, task: &[u8]) -> PyResult<Job> {
        let task = json::read(task)?;
        self.job(|lazy, link| async move { run::run(lazy.runner().await?, task, link).await })
    }

    fn infer(&self, request: &[u8]) -> PyResult<Job> {
        let request = json::read(request)?;
        self.job(|lazy, link| async move { run::infer(lazy.runner().await?, request, link).await })
    }

    fn context_tokens(&self) -> PyResult<Job> {
        self.job(|lazy, _| async move { Ok(lazy.runner().await?.context_tokens().await?.into()) })
    }

    /// Blocks, since plugins have deadlines and nothing else is waited for.
    fn check(&self, py: Python<'_>, turn: &[u8]) -> PyResult<String> {
        let lazy = self.0.get()?;
        let checking = check::check(lazy.loaded()?.guard(), json::read(turn)?);
        Ok(py.detach(|| self.0.tokio().block_on(checking)).to_string())
    }

    fn environment(&self) -> PyResult<Environment> {
        Closable::new(self.0.get()?.loaded()?.environment()).map(Environment)
    }

    /// Stops a managed backend. MCP servers end with the last job that is in progress.
    fn close(&self, py: Python<'_>) {
        self.0.close(py, async |lazy| {
            if let Some((_, Some(servers))) = lazy.loaded.get() {
                servers.stop().await;
            }
        });
    }
}

#[pyclass(frozen, module = "forgeguard._native")]
pub(crate) struct Environment(Closable<forgeguard::Environment>);

#[pymethods]
impl Environment {
    fn tools(&self) -> PyResult<String> {
        Ok(self.0.get()?.tools().to_string())
    }

    fn call(
        &self,
        name: String,
        arguments: String,
        tokens_remaining: Option<u64>,
    ) -> PyResult<Job> {
        let (environment, closed) = (self.0.get()?, self.0.closed()?);
        Job::spawn(|link| async move {
            let environment =
                environment.with_tool_session(PythonSession { link, tokens_remaining });
            Ok(json!(tokio::select! {
                output = environment.call_as_written(&name, &arguments) => output,
                () = closed => ToolOutput::error("interrupted", "The environment was closed during this call."),
            }))
        })
    }

    fn close(&self, py: Python<'_>) {
        self.0.close(py, async |environment| drop(environment));
    }
}
