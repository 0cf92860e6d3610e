//! Chooses the tools that stay in the prompt.

use forgeguard_plugin::ToolSpec;
use forgeguard_syntax::fold;
use forgeguard_toolkit::ranking::rank_tools;
use serde::Deserialize;

use crate::deferred::OWN_TOOLS_BYTES;
use crate::shortening::bytes;

/// What coding agents cannot work without, and their own ways to find tools.
const ESSENTIAL: [&str; 13] = [
    "bash",
    "shell",
    "shell_command",
    "exec_command",
    "read",
    "read_file",
    "edit",
    "edit_file",
    "apply_patch",
    "write",
    "write_file",
    "write_stdin",
    "tool_search",
];

/// `[plugins.fit-context.settings]`.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Settings {
    /// The tools that are never deferred.
    keep: Vec<String>,
}

/// The bytes that the tools may take.
pub(crate) struct Budget {
    /// What the system message leaves of half the context.
    left: usize,
    /// The same, but enough for a few tools beside a system message of any size.
    least: usize,
}

impl Budget {
    pub(crate) fn new(context_bytes: usize, system_bytes: usize) -> Self {
        let left = (context_bytes / 2).saturating_sub(system_bytes);
        Self { left, least: left.max(context_bytes / 6) }
    }

    pub(crate) fn holds(&self, bytes: usize) -> bool {
        bytes <= self.least
    }

    /// For the list of the deferred tools.
    pub(crate) fn for_names(&self) -> usize {
        self.least / 4
    }

    /// Whether each of `tools` is to be described.
    pub(crate) fn choose(
        &self,
        tools: &[ToolSpec],
        task: &str,
        chosen: &[String],
        settings: &Settings,
    ) -> Vec<bool> {
        let named = |name: &str| {
            let name = fold(name);
            tools.iter().position(|tool| fold(&tool.name) == name)
        };
        let is_pinned = |tool: &ToolSpec| {
            chosen.contains(&tool.name)
                || tool.meta.contains_key("becomes-text")
                || settings.keep.iter().any(|name| fold(name) == fold(&tool.name))
        };
        let mut is_described: Vec<_> = tools.iter().map(is_pinned).collect();
        let names = self.for_names().min(tools.iter().map(|tool| tool.name.len() + 2).sum());
        let mut used = OWN_TOOLS_BYTES
            + names
            + tools.iter().filter(|tool| is_pinned(tool)).map(bytes).sum::<usize>();
        let mut fill = |order: Vec<usize>, limit: usize| {
            for at in order {
                if !is_described[at] && used + bytes(&tools[at]) <= limit {
                    (is_described[at], used) = (true, used + bytes(&tools[at]));
                }
            }
        };
        // A coding agent gets the same choice for every task, so that its prompt stays cached between conversations.
        let essential: Vec<_> = ESSENTIAL.into_iter().filter_map(named).collect();
        let limit = if essential.is_empty() { self.least } else { self.left };
        fill(if essential.is_empty() { rank_tools(task, tools) } else { essential }, self.least);
        fill((0..tools.len()).collect(), limit);
        is_described
    }
}
