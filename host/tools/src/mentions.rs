//! Finds the rules in plugins' settings that can never apply, because they name no tool or argument.

use std::collections::BTreeSet;
use std::sync::{Mutex, PoisonError};

use forgeguard_core::{Plugin, RuleTarget, ToolSpec};
use forgeguard_sandbox::Registry;
use serde_json::Value;

use crate::{Error, suggest};

/// A name this few edits from a tool's is taken for a slip of the pen.
const MAX_TYPO_EDITS: usize = 2;

/// The names in the rules of all plugins.
pub struct RuleTargets {
    by_plugin: Vec<(String, RuleTarget)>,
    warned: Mutex<BTreeSet<String>>,
}

/// A rule that cannot apply to the tools at hand.
pub struct UnmatchedRule<'a> {
    /// The plugin whose settings hold it.
    pub plugin: &'a str,
    /// The tool that it names.
    pub tool: Option<&'a str>,
    /// What is wrong, and what may have been meant.
    pub error: Error,
}

impl RuleTargets {
    /// Those of the enabled plugins.
    pub fn of(registry: &Registry) -> Self {
        let abouts = registry.enabled().map(|entry| entry.plugin.about());
        let by_plugin = abouts.flat_map(|about| {
            about.mentions.iter().map(|mention| (about.name.clone(), mention.clone()))
        });
        Self { by_plugin: by_plugin.collect(), warned: Mutex::default() }
    }

    /// Whether no rule names anything.
    pub fn is_empty(&self) -> bool {
        self.by_plugin.is_empty()
    }

    /// One config may also serve a proxy's clients, so a rule about quite another tool is left out,
    /// unless it forbids something.
    pub fn idle<'a>(&'a self, tools: &[&ToolSpec]) -> Vec<UnmatchedRule<'a>> {
        let idle = |(plugin, mention): &'a (String, RuleTarget)| {
            Some(UnmatchedRule {
                plugin,
                tool: mention.tool.as_deref(),
                error: mistake(mention, tools)?,
            })
        };
        self.by_plugin.iter().filter_map(idle).collect()
    }

    /// For tools that are not known at the start, when it is too late to refuse. Each rule is told of once.
    pub fn warn_of_idle(&self, tools: &[&ToolSpec]) {
        for UnmatchedRule { plugin, error, .. } in self.idle(tools) {
            // The help quotes a client's names, so it would let the set grow without end.
            let message = format!("plugin `{plugin}`: {error}");
            let rule = message.lines().next().unwrap_or_default().to_owned();
            if self.warned.lock().unwrap_or_else(PoisonError::into_inner).insert(rule) {
                tracing::warn!("{}", message.replace(char::is_control, " "));
            }
        }
    }
}

fn mistake(
    RuleTarget { tool, argument, forbids }: &RuleTarget,
    all: &[&ToolSpec],
) -> Option<Error> {
    let is_meant = |spec: &&&ToolSpec| {
        tool.as_ref().is_none_or(|name| *name == spec.name || *name == spec.name.replace('.', "_"))
    };
    let meant: Vec<_> = all.iter().filter(is_meant).collect();
    if let Some(name) = tool.as_ref().filter(|_| meant.is_empty()) {
        let names = all.iter().map(|spec| spec.name.as_str());
        let is_typo = |known: &str| {
            known.len().abs_diff(name.len()) <= MAX_TYPO_EDITS
                && strsim::osa_distance(&known.to_lowercase(), &name.to_lowercase())
                    <= MAX_TYPO_EDITS
        };
        let error =
            Error::config(format_args!("a rule names the tool {name:?}, and there is none"));
        return (*forbids || names.clone().any(is_typo)).then(|| suggest(error, name, names));
    }
    let (argument, mut declared) = (argument.as_ref()?, Vec::new());
    for spec in meant {
        let schema: Value = serde_json::from_str(&spec.parameters).unwrap_or_default();
        let takes_any = schema.get("patternProperties").is_some()
            || schema.get("additionalProperties").is_some_and(|more| *more != false);
        declared.extend(schema["properties"].as_object().filter(|_| !takes_any)?.keys().cloned());
    }
    let owner =
        tool.as_ref().map_or("no tool has it".into(), |tool| format!("`{tool}` has none such"));
    let error = Error::config(format_args!("a rule names the argument {argument:?}, and {owner}"));
    (!declared.iter().any(|key| key.eq_ignore_ascii_case(argument)))
        .then(|| suggest(error, argument, declared.iter().map(String::as_str)))
}
