//! All the tools there are, and what guards them.

mod entry;
mod rules;
mod widening;

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, PoisonError};

use forgeguard_core::{Guard, Need, Plugin, Role, ToolSet, ToolSpec};
use forgeguard_mcp::Servers;
use forgeguard_sandbox::{Registry, ToolSource, WasmPlugin};

pub(crate) use self::entry::{Entry, Trail};
use self::rules::Rules;
pub(crate) use self::rules::means;
pub use self::rules::{Approval, ToolRules};
pub(crate) use self::widening::Widening;
pub use self::widening::{Installable, Installer, WideningLimits};
use crate::{Audit, IdleRule, Mentions, Tool, Workers};

/// Where a tool runs.
#[derive(Clone)]
pub(crate) enum Callee {
    Plugin(Arc<ToolSource>),
    Native(Tool),
    Host(Widening),
    /// On the MCP server of this name.
    Server(String),
    Worker(Arc<Workers>),
}

/// A tool, and where it comes from.
#[derive(Clone)]
pub struct Stocked {
    /// As the model is offered it.
    pub spec: ToolSpec,
    /// Why it cannot work as things are set.
    pub lack: Option<String>,
    pub(crate) callee: Callee,
}

impl Stocked {
    pub(crate) fn new(spec: ToolSpec, callee: Callee) -> Self {
        Self { lack: spec.unavailable(), spec, callee }
    }

    /// The plugin that runs it here, if one does.
    pub fn plugin(&self) -> Option<&ToolSource> {
        if let Callee::Plugin(plugin) = &self.callee { Some(plugin) } else { None }
    }

    /// Where it runs, in a word or two.
    pub fn place(&self) -> String {
        match &self.callee {
            Callee::Plugin(plugin) => plugin.name.clone(),
            Callee::Native(_) | Callee::Host(_) => "(host)".into(),
            Callee::Server(name) => format!("(MCP: {name})"),
            Callee::Worker(_) => "(workers)".into(),
        }
    }

    pub(crate) fn is_offered(&self) -> bool {
        self.spec.unavailable().is_none()
    }

    /// Whether it can run away from whoever it works for.
    pub(crate) fn suits_worker(&self) -> bool {
        self.spec.answer_argument().is_none()
            && self
                .plugin()
                .is_some_and(|plugin| !plugin.needs.iter().any(|need| need.is_callers()))
    }
}

/// Some tools, with their schemas' validators.
pub(crate) struct Shelf {
    pub(crate) tools: Vec<Stocked>,
    pub(crate) set: Arc<ToolSet>,
}

impl Shelf {
    pub(crate) fn new(tools: Vec<Stocked>) -> Arc<Self> {
        let offered = tools.iter().filter(|tool| tool.is_offered());
        Arc::new(Self { set: Arc::new(ToolSet::new(offered.map(|tool| tool.spec.clone()))), tools })
    }

    pub(crate) fn get(&self, name: &str) -> Option<&Stocked> {
        self.tools.iter().find(|tool| tool.spec.name == name)
    }
}

/// What a [`Toolbox`] has besides its plugins.
#[derive(Default)]
pub struct Fittings {
    /// By the name, or the start of the names, that they are for.
    pub rules: BTreeMap<String, ToolRules>,
    /// For the tools whose rules have none, except one for answering.
    pub approval: Approval,
    /// Where calls are recorded.
    pub audit: Option<Audit>,
    /// Their tools are added.
    pub servers: Servers,
    /// Their tools take the place of those of the same name.
    pub workers: Option<Workers>,
    /// What a person may add.
    pub limits: WideningLimits,
}

/// The tools, with the validators, rules and filters around them.
pub struct Toolbox {
    pub(crate) guard: Guard,
    pub(crate) filters: Vec<Arc<WasmPlugin>>,
    pub(crate) rules: Rules,
    pub(crate) mentions: Mentions,
    pub(crate) approval: Approval,
    pub(crate) audit: Option<Audit>,
    pub(crate) servers: Servers,
    pub(crate) limits: WideningLimits,
    /// With the count of the servers' changes that it reflects.
    shelf: Mutex<(u64, Arc<Shelf>)>,
}

impl Toolbox {
    /// `guard` has the validators of `registry`.
    pub fn new(guard: Guard, registry: &Registry, fittings: Fittings) -> Self {
        let Fittings { rules, approval, audit, servers, workers, limits } = fittings;
        let mut tools: Vec<_> =
            registry.tool_sources().iter().flat_map(|plugin| stock(plugin, &servers)).collect();
        // A plugin must not pass for one of these.
        let own = Widening::tools(&limits);
        tools.retain(|tool| own.iter().all(|own| own.spec.name != tool.spec.name));
        tools.extend(own);
        let is_disabled = |plugin: &str| {
            registry
                .named(plugin)
                .last()
                .is_some_and(|_| registry.named(plugin).all(|entry| !entry.enabled))
        };
        for remote in workers.map(Arc::new).iter().flat_map(|workers| workers.stock(is_disabled)) {
            match tools.iter_mut().find(|tool| tool.spec.name == remote.spec.name) {
                Some(local) if local.suits_worker() => *local = remote,
                Some(_) => {}
                None => tools.push(remote),
            }
        }
        let filters =
            registry.enabled().filter(|entry| entry.plugin.about().roles.contains(&Role::Filter));
        let filters = filters.map(|entry| Arc::clone(&entry.plugin)).collect();
        let shelf = Mutex::new((0, Shelf::new(tools)));
        let mentions = Mentions::of(registry);
        Self {
            guard,
            filters,
            rules: Rules(rules),
            mentions,
            approval,
            audit,
            servers,
            limits,
            shelf,
        }
    }

    /// All of them, those that cannot work included.
    pub fn tools(&self) -> Vec<Stocked> {
        self.shelf().tools.clone()
    }

    /// Those that a model is to be told of.
    pub fn offered(&self) -> Vec<ToolSpec> {
        self.shelf().set.specs().cloned().collect()
    }

    /// The keys of `[tools]` that mean no tool. Those of an MCP server that is off or down do not count.
    pub fn idle_rules(&self) -> Vec<&str> {
        let shelf = self.shelf();
        let is_idle = |written: &&str| {
            !self.is_of_absent_server(written)
                && !shelf.tools.iter().any(|tool| means(written, &tool.spec.name))
        };
        self.rules.0.keys().map(String::as_str).filter(is_idle).collect()
    }

    /// The same for the rules of plugins, such as `[policy]`.
    pub fn idle_plugin_rules(&self) -> Vec<IdleRule<'_>> {
        let shelf = self.shelf();
        let mut idle =
            self.mentions.idle(&shelf.tools.iter().map(|tool| &tool.spec).collect::<Vec<_>>());
        idle.retain(|rule| !rule.tool.is_some_and(|tool| self.is_of_absent_server(tool)));
        idle
    }

    /// A program may bring tools of its `own` at any time, so the library can only warn of idle rules.
    pub(crate) fn warn_of_idle_rules<'a>(&self, own: impl Iterator<Item = &'a ToolSpec>) {
        let (shelf, mut tools) = (self.shelf(), Vec::from_iter(own));
        tools.extend(shelf.tools.iter().map(|tool| &tool.spec));
        self.mentions.warn_of_idle(&tools);
    }

    fn is_of_absent_server(&self, written: &str) -> bool {
        self.servers.absent().iter().any(|server| {
            means(&format!("mcp__{server}*"), written)
                || means(written, &format!("mcp__{server}__"))
        })
    }

    pub(crate) fn shelf(&self) -> Arc<Shelf> {
        let (seen, shelf) = &mut *self.shelf.lock().unwrap_or_else(PoisonError::into_inner);
        let changes = self.servers.changes();
        if *seen != changes {
            let mut tools = shelf.tools.clone();
            tools.retain(|tool| !matches!(tool.callee, Callee::Server(_)));
            for (spec, server) in self.servers.tools() {
                if tools.iter().all(|tool| tool.spec.name != spec.name) {
                    tools.push(Stocked::new(spec, Callee::Server(server)));
                }
            }
            (*seen, *shelf) = (changes, Shelf::new(tools));
        }
        Arc::clone(shelf)
    }

    /// Returns those of its tools whose names were free.
    pub(crate) fn add(&self, plugin: &Arc<ToolSource>) -> Vec<Stocked> {
        let (_, shelf) = &mut *self.shelf.lock().unwrap_or_else(PoisonError::into_inner);
        let mut added = stock(plugin, &self.servers);
        added.retain(|tool| shelf.get(&tool.spec.name).is_none());
        *shelf = Shelf::new([&shelf.tools[..], &added].concat());
        added
    }
}

fn stock(plugin: &Arc<ToolSource>, servers: &Servers) -> Vec<Stocked> {
    let lacks_server = plugin.needs.contains(&Need::Mcp) && servers.names().is_empty();
    let lack = plugin
        .lack
        .clone()
        .or(lacks_server.then(|| "needs a server under [mcp_servers]".to_owned()));
    let tool = |spec: &ToolSpec| Stocked {
        lack: spec.unavailable().or(lack.clone()),
        ..Stocked::new(spec.clone(), Callee::Plugin(Arc::clone(plugin)))
    };
    plugin.tools.iter().map(tool).collect()
}
