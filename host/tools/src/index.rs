//! The tools that may be called, and where each of them runs.

use std::sync::Arc;

use forgeguard_core::{ToolSet, ToolSpec};
use forgeguard_nats::Pool;
use forgeguard_sandbox::ToolSource;

use crate::Tool;

/// Where a tool runs.
#[derive(Clone)]
pub(crate) enum Executor {
    Plugin(Arc<ToolSource>),
    Native(Tool),
    Host(AuthorityTool),
    /// On the MCP server of this name.
    Server(String),
    Worker(Pool),
}

/// The two tools that the host runs itself, because they widen its grants.
#[derive(Clone, Copy)]
pub(crate) enum AuthorityTool {
    Permissions,
    Install,
}

/// A tool, and where it comes from.
#[derive(Clone)]
pub struct ToolEntry {
    /// As the model is offered it.
    pub spec: ToolSpec,
    /// Why it cannot work as things are set.
    pub lack: Option<String>,
    pub(crate) executor: Executor,
}

impl ToolEntry {
    pub(crate) fn new(spec: ToolSpec, executor: Executor) -> Self {
        Self { lack: spec.unavailable(), spec, executor }
    }

    /// A closure of the embedding program.
    pub fn native(tool: &Tool) -> Self {
        Self::new(tool.spec.clone(), Executor::Native(tool.clone()))
    }

    /// The plugin that runs it here, if one does.
    pub fn plugin(&self) -> Option<&ToolSource> {
        if let Executor::Plugin(plugin) = &self.executor { Some(plugin) } else { None }
    }

    /// Where it runs, in a word or two.
    pub fn place(&self) -> String {
        match &self.executor {
            Executor::Plugin(plugin) => plugin.name.clone(),
            Executor::Native(_) | Executor::Host(_) => "(host)".into(),
            Executor::Server(name) => format!("(MCP: {name})"),
            Executor::Worker(_) => "(workers)".into(),
        }
    }

    /// Whether the model is told of it.
    pub fn is_offered(&self) -> bool {
        self.spec.unavailable().is_none()
    }

    /// Whether it can run on another machine than its caller.
    pub(crate) fn suits_worker(&self) -> bool {
        self.spec.answer_argument().is_none()
            && self
                .plugin()
                .is_some_and(|plugin| !plugin.needs.iter().any(|need| need.is_served_by_caller()))
    }
}

/// Tools that can be looked up by name.
pub struct ToolIndex {
    /// All of them, those that cannot work included.
    pub tools: Vec<ToolEntry>,
    /// The offered ones, with their compiled schemas.
    pub set: Arc<ToolSet>,
}

impl ToolIndex {
    /// Indexes `tools`.
    pub fn new(tools: Vec<ToolEntry>) -> Arc<Self> {
        let offered = tools.iter().filter(|tool| tool.is_offered());
        Arc::new(Self { set: Arc::new(ToolSet::new(offered.map(|tool| tool.spec.clone()))), tools })
    }

    /// The tool with exactly this name.
    pub fn get(&self, name: &str) -> Option<&ToolEntry> {
        self.tools.iter().find(|tool| tool.spec.name == name)
    }
}
