//! All the tools there are, and what guards them.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, PoisonError};

use forgeguard_core::{Guard, Need, Plugin, Role, ToolSpec};
use forgeguard_mcp::Servers;
use forgeguard_sandbox::{PluginState, Registry, ToolSource, WasmPlugin};

use crate::index::Executor;
use crate::rules::Rules;
use crate::{
    Approval, Audit, AuthorityLimits, RuleTargets, ToolEntry, ToolIndex, ToolRules, UnmatchedRule,
    Workers, name_matches,
};

/// What a [`Toolbox`] has besides its plugins.
#[derive(Default)]
pub struct ToolboxConfig {
    /// The `[tools]` table, by tool name or by a prefix that ends in `*`.
    pub rules: BTreeMap<String, ToolRules>,
    /// The approval rule of the tools that have none of their own. A tool for answering is exempt.
    pub approval: Approval,
    /// Where calls are recorded.
    pub audit: Option<Audit>,
    /// MCP servers, whose tools are added.
    pub servers: Servers,
    /// Workers, whose tools replace the local ones of the same name.
    pub workers: Option<Workers>,
    /// What a person may add.
    pub limits: AuthorityLimits,
}

/// The tools, with the validators, rules and filters around them.
pub struct Toolbox {
    /// Judges the calls, and the replies of the models that make them.
    pub guard: Guard,
    pub(crate) filters: Vec<Arc<WasmPlugin>>,
    pub(crate) rules: Rules,
    pub(crate) mentions: RuleTargets,
    pub(crate) approval: Approval,
    /// Where replies and calls are recorded.
    pub audit: Option<Audit>,
    pub(crate) servers: Arc<Servers>,
    workers: Option<Arc<Workers>>,
    /// What a person may add, and the grants that tools start with.
    pub limits: Arc<AuthorityLimits>,

    /// Paired with the number of changes that the MCP servers had made when it was built.
    index: Mutex<(u64, Arc<ToolIndex>)>,
}

impl Toolbox {
    /// `guard` has the validators of `registry`.
    pub fn new(guard: Guard, registry: &Registry, toolbox_config: ToolboxConfig) -> Self {
        let ToolboxConfig { rules, approval, audit, servers, workers, limits } = toolbox_config;
        let index = first_index(registry, &servers, workers.as_ref(), &limits);
        Self {
            guard,
            filters: filters(registry),
            rules: Rules(rules),
            mentions: RuleTargets::of(registry),
            approval,
            audit,
            servers: servers.into(),
            workers: workers.map(Arc::new),
            limits: limits.into(),
            index: Mutex::new((0, index)),
        }
    }

    /// One with the same settings, servers and workers, and other plugins.
    #[must_use]
    pub fn reloaded(&self, guard: Guard, registry: &Registry) -> Self {
        let index = first_index(registry, &self.servers, self.workers.as_deref(), &self.limits);
        Self {
            guard,
            filters: filters(registry),
            rules: Rules(self.rules.0.clone()),
            mentions: RuleTargets::of(registry),
            approval: self.approval,
            audit: self.audit.as_ref().map(|audit| audit.of_plugins(registry)),
            servers: Arc::clone(&self.servers),
            workers: self.workers.clone(),
            limits: Arc::clone(&self.limits),
            index: Mutex::new((0, index)),
        }
    }

    /// All of them, those that cannot work included.
    pub fn tools(&self) -> Vec<ToolEntry> {
        self.index().tools.clone()
    }

    /// It changes when the tools of an MCP server do.
    pub fn server_changes(&self) -> tokio::sync::watch::Receiver<u64> {
        self.servers.changes()
    }

    /// Those that a model is to be told of.
    pub fn offered(&self) -> Vec<ToolSpec> {
        self.index().set.specs().cloned().collect()
    }

    /// The keys of `[tools]` that mean no tool. Those of an MCP server that is off or down do not count.
    pub fn idle_rules(&self) -> Vec<&str> {
        let index = self.index();
        let is_idle = |written: &&str| {
            !self.is_of_absent_server(written)
                && !index.tools.iter().any(|tool| name_matches(written, &tool.spec.name))
        };
        self.rules.0.keys().map(String::as_str).filter(is_idle).collect()
    }

    /// The same for the rules of plugins, such as `[policy]`.
    pub fn idle_plugin_rules(&self) -> Vec<UnmatchedRule<'_>> {
        let index = self.index();
        let mut idle =
            self.mentions.idle(&index.tools.iter().map(|tool| &tool.spec).collect::<Vec<_>>());
        idle.retain(|rule| !rule.tool.is_some_and(|tool| self.is_of_absent_server(tool)));
        idle
    }

    /// A program may bring tools of its `own` at any time, so the library can only warn of idle rules.
    pub fn warn_of_idle_rules<'a>(&self, own: impl Iterator<Item = &'a ToolSpec>) {
        let (index, mut tools) = (self.index(), Vec::from_iter(own));
        tools.extend(index.tools.iter().map(|tool| &tool.spec));
        self.mentions.warn_of_idle(&tools);
    }

    fn is_of_absent_server(&self, written: &str) -> bool {
        self.servers.absent().iter().any(|server| {
            name_matches(&format!("mcp__{server}*"), written)
                || name_matches(written, &format!("mcp__{server}__"))
        })
    }

    pub(crate) fn index(&self) -> Arc<ToolIndex> {
        let (seen, index) = &mut *self.index.lock().unwrap_or_else(PoisonError::into_inner);
        let changes = *self.servers.changes().borrow();
        if *seen != changes {
            let mut tools = index.tools.clone();
            tools.retain(|tool| !matches!(tool.executor, Executor::Server(_)));
            for (spec, server) in self.servers.tools() {
                if tools.iter().all(|tool| tool.spec.name != spec.name) {
                    tools.push(ToolEntry::new(spec, Executor::Server(server)));
                }
            }
            (*seen, *index) = (changes, ToolIndex::new(tools));
        }
        Arc::clone(index)
    }

    /// Returns those of its tools whose names were free.
    pub(crate) fn add(&self, plugin: &Arc<ToolSource>) -> Vec<ToolEntry> {
        let (_, index) = &mut *self.index.lock().unwrap_or_else(PoisonError::into_inner);
        let mut added = plugin_entries(plugin, &self.servers);
        added.retain(|tool| index.get(&tool.spec.name).is_none());
        *index = ToolIndex::new([&index.tools[..], &added].concat());
        added
    }
}

fn filters(registry: &Registry) -> Vec<Arc<WasmPlugin>> {
    let filters =
        registry.enabled().filter(|entry| entry.plugin.about().roles.contains(&Role::Filter));
    filters.map(|entry| Arc::clone(&entry.plugin)).collect()
}

/// The tools of MCP servers join it when it is first used.
fn first_index(
    registry: &Registry,
    servers: &Servers,
    workers: Option<&Workers>,
    limits: &AuthorityLimits,
) -> Arc<ToolIndex> {
    let mut tools: Vec<_> =
        registry.tool_sources().iter().flat_map(|plugin| plugin_entries(plugin, servers)).collect();
    // A plugin must not pass for one of these.
    let own = limits.tools();
    tools.retain(|tool| own.iter().all(|own| own.spec.name != tool.spec.name));
    tools.extend(own);
    let is_disabled = |plugin: &str| {
        registry
            .named(plugin)
            .last()
            .is_some_and(|_| registry.named(plugin).all(|entry| !entry.enabled))
    };
    for remote in workers.iter().flat_map(|workers| workers.entries(is_disabled)) {
        match tools.iter_mut().find(|tool| tool.spec.name == remote.spec.name) {
            Some(local) if local.suits_worker() => *local = remote,
            Some(_) => {}
            None => tools.push(remote),
        }
    }
    ToolIndex::new(tools)
}

fn plugin_entries(plugin: &Arc<ToolSource>, servers: &Servers) -> Vec<ToolEntry> {
    let lacks_server = plugin.needs.contains(&Need::Mcp) && servers.names().is_empty();
    let lack = plugin
        .lack(&PluginState::default())
        .or(lacks_server.then(|| "needs a server under [mcp_servers]".to_owned()));
    let tool = |spec: &ToolSpec| ToolEntry {
        lack: spec.unavailable().or(lack.clone()),
        ..ToolEntry::new(spec.clone(), Executor::Plugin(Arc::clone(plugin)))
    };
    plugin.tools.iter().map(tool).collect()
}
