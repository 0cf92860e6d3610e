//! The library in front of a scripted model.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use forgeguard::{Builder, Environment, Error, Run, Runtime, Tool, ToolOutput, Workflow};
use serde_json::{Value, json};

use super::proxy::PATIENCE;
use super::{Backend, Person, Setup, Step};

pub(crate) struct Bench {
    pub(crate) runtime: Runtime,
    pub(crate) environment: Environment,
    pub(crate) backend: Backend,
    pub(crate) setup: Setup,
    events: Mutex<Vec<Value>>,
}

impl Bench {
    pub(crate) async fn start() -> Self {
        Self::with(Setup::new(), "").await
    }

    /// Paths in `config` start in the setup's folder.
    pub(crate) async fn with(setup: Setup, config: &str) -> Self {
        Self::built(setup, config, |builder| builder).await
    }

    pub(crate) async fn built(
        setup: Setup,
        config: &str,
        change: impl FnOnce(Builder) -> Builder,
    ) -> Self {
        let cache = format!("{}/forgeguard", env!("CARGO_TARGET_TMPDIR"));
        let setup = setup.file(
            "library.toml",
            format!("cache_dir = {cache:?}\nsessions = 'sessions.db'\n{config}"),
        );
        let backend = Backend::start().await;
        let builder =
            Runtime::builder().config(setup.path("library.toml")).backend_url(&backend.url());
        let runtime = change(builder).build().await.unwrap();
        Self {
            environment: runtime.environment(),
            runtime,
            backend,
            setup,
            events: Mutex::default(),
        }
    }

    /// A run whose events are kept.
    pub(crate) fn run<'a>(&'a self, workflow: &'a Workflow, task: &str) -> Run<'a> {
        self.events.lock().unwrap().clear();
        self.runtime
            .run(workflow, task)
            .on_event(|event| self.events.lock().unwrap().push(json!(event)))
    }

    /// The result when the model replies with `steps`.
    pub(crate) async fn play(&self, workflow: &Workflow, steps: &[Step]) -> Result<String, Error> {
        self.backend.script(steps.to_vec());
        self.run(workflow, "Go ahead.").await.map(|output| output.content)
    }

    pub(crate) fn events(&self, name: &str) -> Vec<Value> {
        self.events.lock().unwrap().iter().filter(|event| event["event"] == name).cloned().collect()
    }

    /// The structured result of a call that must succeed.
    pub(crate) async fn json(&self, tool: &str, arguments: Value) -> Value {
        let output = self.call(tool, arguments).await;
        assert!(!output.is_error, "{}", output.content);
        output.structured.unwrap()
    }

    /// The message of a call that must fail.
    pub(crate) async fn error(&self, tool: &str, arguments: Value) -> String {
        let output = self.call(tool, arguments).await;
        assert!(output.is_error, "{}", output.content);
        output.content
    }

    pub(crate) async fn attended(setup: Setup, config: &str, person: &Person) -> Self {
        Self::built(setup, config, |builder| builder.tool_session(person.clone())).await
    }

    pub(crate) async fn call(&self, tool: &str, arguments: Value) -> ToolOutput {
        self.environment.call_tool(tool, &arguments).await
    }
}

/// A tool whose result depends on how often it has run before, and the count of its runs.
pub(crate) fn counting(
    name: &str,
    result: impl Fn(usize) -> ToolOutput + Send + Sync + 'static,
) -> (Tool, impl Fn() -> usize) {
    let runs = Arc::new(AtomicUsize::new(0));
    let count = Arc::clone(&runs);
    let work = move |_| std::future::ready(result(runs.fetch_add(1, Ordering::SeqCst)));
    (Tool::new(name, "", json!({"type": "object"}), work), move || count.load(Ordering::SeqCst))
}

pub(crate) async fn until(holds: impl Fn() -> bool) {
    let wait = async {
        while !holds() {
            tokio::time::sleep(Duration::from_millis(5)).await;
        }
    };
    tokio::time::timeout(PATIENCE, wait).await.unwrap();
}
