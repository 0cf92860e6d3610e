//! Runs a workflow whose tools may be Python functions, or asks the model once.

use std::sync::Arc;
use std::time::Duration;

use forgeguard::{Error, Run, Tool, ToolOutput, Workflow};
use forgeguard_core::{Call, Message, Meta, Request, Source};
use forgeguard_llm::ClientRequest;
use forgeguard_llm::chat::check::read_tools;
use forgeguard_runner::Runner;
use pyo3::prelude::*;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::hooks::{Interests, PythonHooks};
use crate::job::Link;
use crate::json;
use crate::session::PythonSession;

#[derive(Deserialize)]
pub(crate) struct Task {
    /// The keys of a workflow file, but for `system`.
    workflow: Meta,
    system: String,
    functions: Vec<Function>,
    text: String,
    history: Option<Vec<PastMessage>>,
    session: Option<String>,
    priority: Option<i32>,
    interests: Interests,
}

#[derive(Deserialize)]
struct Function {
    name: String,
    description: String,
    parameters: Value,
    /// In seconds.
    timeout: Option<f64>,
    read_only: bool,
}

#[derive(Deserialize)]
struct PastMessage {
    source: Source,
    text: String,
    #[serde(default)]
    calls: Vec<Call>,
    call_id: Option<String>,
    #[serde(default)]
    is_error: bool,
}

impl Function {
    fn into_tool(self, link: &Arc<Link>) -> Tool {
        let (link, name) = (Arc::clone(link), self.name.clone());
        let call = move |arguments| {
            let (link, call) = (Arc::clone(&link), json!({"name": name, "arguments": arguments}));
            async move {
                let output = link.ask("call", call).await;
                output.unwrap_or_else(|| ToolOutput::error("lost", "The tool gave no result."))
            }
        };
        let timeout = self.timeout.and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
        let tool = Tool::new(&self.name, &self.description, self.parameters, call)
            .timeout(timeout.unwrap_or(Duration::MAX));
        if self.read_only { tool.read_only().idempotent().parallel_safe() } else { tool }
    }
}

impl From<PastMessage> for Message {
    fn from(PastMessage { source, text, calls, call_id, is_error }: PastMessage) -> Self {
        match call_id {
            Some(id) => Self::result(&id, text, is_error),
            None => Self { calls, ..Self::new(source, text) },
        }
    }
}

/// Raises if the keys of a workflow are wrong. Its tools are checked when it runs.
#[pyfunction]
pub(crate) fn check_workflow(workflow: &[u8]) -> PyResult<()> {
    Workflow::from_table(json::table(json::read(workflow)?)).map(drop).map_err(json::value_error)
}

pub(crate) async fn run(runner: &Runner, task: Task, link: Arc<Link>) -> Result<Value, Error> {
    let Task { mut workflow, system, functions, text, history, session, priority, interests } =
        task;
    // Python has filled in the prompt, so its braces are text.
    workflow.insert("system".into(), "{prompt}".into());
    let tools = functions.into_iter().map(|function| function.into_tool(&link));
    let workflow = tools.fold(Workflow::from_table(json::table(workflow))?, Workflow::native_tool);
    let hooks = PythonHooks::new(Arc::clone(&link), interests);
    let mut run = Run::new(runner, &workflow, Some(text))
        .var("prompt", system)
        .hooks(&hooks)
        .tool_session(PythonSession { link: Arc::clone(&link), tokens_remaining: None })
        .on_event(|event| link.tell("event", event));
    if let Some(history) = history {
        run = run.history(history.into_iter().map(Message::from).collect());
    }
    run = session.into_iter().fold(run, Run::session);
    run = priority.into_iter().fold(run, Run::priority);
    Ok(json!(run.await?))
}

/// In the form of Chat Completions.
#[derive(Deserialize)]
pub(crate) struct Inference {
    messages: Value,
    tools: Value,
    sampling: Meta,
    interests: Interests,
}

/// The reply goes to Python as a message.
pub(crate) async fn infer(
    runner: &Runner,
    inference: Inference,
    link: Arc<Link>,
) -> Result<Value, Error> {
    let Inference { messages, tools, sampling, interests } = inference;
    let wrong = |error: forgeguard_llm::ApiError| Error::config(error.message());
    let client = ClientRequest::from_json(&json!({"messages": messages})).map_err(wrong)?;
    let conversation = client.request.conversation.messages().cloned().collect();
    let mut request = Request {
        conversation,
        tools: read_tools(&tools).map_err(wrong)?.into(),
        ..Request::default()
    };
    request.facts.parallel_calls = true;
    sampling.iter().for_each(|(name, value)| request.set_parameter(name, value));
    runner.infer(request, &PythonHooks::new(link, interests)).await.map(|()| Value::Null)
}
