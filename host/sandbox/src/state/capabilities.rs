//! The interfaces of `capabilities.wit`. Those that only pass a request on are here.

mod processes;
mod remembered;
mod stored_values;

use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use async_trait::async_trait;
use forgeguard_core::{Need, Output};

use self::processes::Processes;
pub use self::remembered::Remembered;
use self::stored_values::StoredValues;
use crate::Grants;
use crate::bindings::{catalog, mcp, session, tools, types};
use crate::clock::Clock;
use crate::state::State;

/// Of the requests that stop a call's clock, which would otherwise never run out.
const MAX_WAITS: u32 = 1000;

/// What tools keep between their calls in one environment. Dropping it ends their processes.
#[derive(Default)]
pub struct PluginState {
    processes: Mutex<Processes>,
    stored_values: Mutex<StoredValues>,
    remembered: Mutex<Remembered>,
    granted: Mutex<Grants>,
}

impl PluginState {
    /// Adds to the general grants. Only a person's yes may lead here.
    pub fn grant(&self, more: &Grants) {
        let mut granted = self.granted();
        *granted = std::mem::take(&mut *granted).and(more);
    }

    /// What the tools' results have asked to have remembered.
    pub fn remembered(&self) -> MutexGuard<'_, Remembered> {
        lock(&self.remembered)
    }

    /// Gives commands this folder as their `/tmp`, in place of a new one.
    pub fn keep_scratch_in(&self, folder: PathBuf) {
        lock(&self.processes).scratch_path = Some(folder);
    }

    /// The next process gets the id after this one.
    pub fn number_processes_after(&self, id: u32) {
        lock(&self.processes).last_id = id;
    }

    /// Whether a command is still running.
    pub fn has_running_processes(&self) -> bool {
        lock(&self.processes).is_any_running()
    }

    /// What has been added to the general grants.
    pub fn granted(&self) -> MutexGuard<'_, Grants> {
        lock(&self.granted)
    }
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// A request for the resources of an MCP server.
pub enum McpQuery {
    /// A page of them, from this cursor.
    Resources(Option<String>),
    /// A page of templates.
    Templates(Option<String>),
    /// The one with this URI.
    Read(String),
}

/// What the runner does for a tool. `capabilities.wit` documents the methods.
#[async_trait]
#[allow(missing_docs, reason = "see above")]
pub trait Services: Send + Sync {
    /// The error says why it may not run.
    async fn approve_command(
        &self,
        script: &str,
        folder: Option<&Path>,
        cause: String,
        reason: Option<String>,
    ) -> Result<(), String>;
    async fn update_plan(&self, plan: &str) -> Result<(), String>;
    async fn ask(
        &self,
        questions: &str,
        timeout: Option<Duration>,
    ) -> Result<Option<Vec<String>>, String>;
    fn tokens_remaining(&self) -> Option<u64>;
    async fn new_context(&self) -> Result<(), String>;
    fn installable(&self) -> String;
    fn mcp_servers(&self) -> Vec<String>;
    async fn query_mcp(&self, server: &str, query: McpQuery) -> Result<String, String>;
    fn tool_names(&self) -> Vec<String>;
    async fn call_tool(&self, name: &str, arguments: &str) -> Output;
}

/// What a tool's call can reach beyond its own instance.
pub struct Environment {
    /// Shared with the other calls.
    pub plugin_state: Arc<PluginState>,
    /// For this call.
    pub services: Arc<dyn Services>,
}

/// What an instance has only while it runs a tool's call.
pub(crate) struct ToolCallContext {
    environment: Environment,
    pub(crate) clock: Clock,
    waits: u32,
}

impl ToolCallContext {
    pub(crate) fn new(environment: Environment) -> Box<Self> {
        Box::new(Self { environment, clock: Clock::default(), waits: 0 })
    }
}

impl State {
    fn plugin_state(&self) -> Result<Arc<PluginState>, String> {
        self.tool_call
            .as_ref()
            .map(|tool_call| Arc::clone(&tool_call.environment.plugin_state))
            .ok_or_else(only_in_tools)
    }

    fn services(&self, need: Need) -> Result<Arc<dyn Services>, String> {
        let tool_call = self.tool_call.as_ref().ok_or_else(only_in_tools)?;
        self.access.require(need)?;
        Ok(Arc::clone(&tool_call.environment.services))
    }

    async fn off_the_clock<T>(&mut self, wait: impl Future<Output = T>) -> Result<T, String> {
        let tool_call = self.tool_call.as_mut().ok_or_else(only_in_tools)?;
        if tool_call.waits == MAX_WAITS {
            return Err(format!(
                "One call may make at most {MAX_WAITS} further calls or requests."
            ));
        }
        tool_call.waits += 1;
        Ok(tool_call.clock.stopped_for(wait).await)
    }
}

fn only_in_tools() -> String {
    "This works only while a tool runs.".to_owned()
}

impl session::Host for State {
    async fn update_plan(&mut self, plan: String) -> Result<(), String> {
        self.services(Need::Session)?.update_plan(&plan).await
    }

    async fn ask(
        &mut self,
        questions: String,
        timeout_ms: Option<u32>,
    ) -> Result<Option<Vec<String>>, String> {
        let (services, timeout) = (self.services(Need::Session)?, timeout_ms.map(milliseconds));
        let answers = self.off_the_clock(services.ask(&questions, timeout)).await?;
        answers.map_err(|refusal| self.access.record(refusal))
    }

    async fn tokens_remaining(&mut self) -> Result<Option<u64>, String> {
        Ok(self.services(Need::Session)?.tokens_remaining())
    }

    async fn new_context(&mut self) -> Result<(), String> {
        self.services(Need::Session)?.new_context().await
    }
}

fn milliseconds(count: u32) -> Duration {
    Duration::from_millis(count.into())
}

impl catalog::Host for State {
    fn installable(&mut self) -> Result<String, String> {
        Ok(self.services(Need::Catalog)?.installable())
    }
}

impl mcp::Host for State {
    async fn servers(&mut self) -> Result<Vec<String>, String> {
        Ok(self.services(Need::Mcp)?.mcp_servers())
    }

    async fn list_resources(
        &mut self,
        server: String,
        cursor: Option<String>,
    ) -> Result<String, String> {
        self.services(Need::Mcp)?.query_mcp(&server, McpQuery::Resources(cursor)).await
    }

    async fn list_templates(
        &mut self,
        server: String,
        cursor: Option<String>,
    ) -> Result<String, String> {
        self.services(Need::Mcp)?.query_mcp(&server, McpQuery::Templates(cursor)).await
    }

    async fn read_resource(&mut self, server: String, uri: String) -> Result<String, String> {
        self.services(Need::Mcp)?.query_mcp(&server, McpQuery::Read(uri)).await
    }
}

impl tools::Host for State {
    async fn names(&mut self) -> Result<Vec<String>, String> {
        Ok(self.services(Need::Tools)?.tool_names())
    }

    async fn call(&mut self, name: String, arguments: String) -> Result<types::Output, String> {
        let services = self.services(Need::Tools)?;
        self.off_the_clock(services.call_tool(&name, &arguments)).await.map(Into::into)
    }
}
