//! Finds what is wrong with a workflow, before any inference.

use std::collections::BTreeMap;
use std::sync::Arc;

use forgeguard_core::{Prerequisite, WorkflowRules};
use forgeguard_tools::{Error, SourceFile, ToolEntry, ToolIndex, name_matches, suggest};

use super::{Workflow, template};
use crate::Runner;

/// The members of a request that are the runner's or the operator's to set.
const OWN_MEMBERS: [&str; 7] =
    ["messages", "model", "n", "stream", "stream_options", "tool_choice", "tools"];

/// It runs the `verify` command, whether or not the model is offered it.
pub(crate) const VERIFYING_TOOL: &str = "Bash";

/// A workflow that is fit to run.
pub(crate) struct Plan {
    pub(crate) system: String,
    pub(crate) index: Arc<ToolIndex>,
    /// A tool for answering is among the terminal ones.
    pub(crate) rules: WorkflowRules,
}

impl Workflow {
    pub(crate) fn plan(
        &self,
        runner: &Runner,
        vars: &BTreeMap<String, String>,
    ) -> Result<Plan, Error> {
        let (tools, mut rules) = (self.find_tools(runner)?, self.rules.clone());
        let names: Vec<_> = tools.iter().map(|tool| tool.spec.name.as_str()).collect();
        runner.toolbox.warn_of_idle_rules(self.native_tools.iter().map(|tool| tool.spec()));
        // It may be a native tool of another workflow, so this is no error.
        for written in runner.toolbox.idle_rules() {
            if !names.iter().any(|name| name_matches(written, name)) {
                tracing::warn!("[tools.{written:?}] names no tool of a plugin or of this workflow");
            }
        }
        for ToolEntry { spec, .. } in &tools {
            if spec.answer_argument().is_some() && !rules.terminal_tools.contains(&spec.name) {
                rules.terminal_tools.push(spec.name.clone());
            }
        }
        check_rules(&rules, &names, runner.has_policy, &self.source)?;
        self.check_match_args(&tools)?;
        let check_warm =
            |name: &String| check_listed(name, &names, &["context", "keep_warm"], &self.source);
        self.context.keep_warm.iter().try_for_each(check_warm)?;
        self.check_settings()?;
        self.check_verify(runner)?;
        Ok(Plan { system: self.system_prompt(vars)?, index: ToolIndex::new(tools), rules })
    }

    fn find_tools(&self, runner: &Runner) -> Result<Vec<ToolEntry>, Error> {
        let native = self.native_tools.iter().map(ToolEntry::native);
        let (all, mut found): (Vec<_>, Vec<ToolEntry>) =
            (native.chain(runner.toolbox.tools()).collect(), Vec::new());
        for (at, written) in self.tools.iter().enumerate() {
            let wrong = |message: String| self.source.error_at(&["tools", written], message);
            if self.tools[..at].contains(written) {
                return Err(wrong(format!("`{written}` is listed twice")));
            }
            let meant: Vec<_> = match all.iter().find(|tool| tool.spec.name == *written) {
                Some(tool) => vec![tool],
                None => all.iter().filter(|tool| name_matches(written, &tool.spec.name)).collect(),
            };
            if meant.is_empty() {
                let error = wrong(format!("no plugin offers a tool named {written:?}"));
                return Err(suggest(
                    error,
                    written,
                    all.iter().map(|tool| tool.spec.name.as_str()),
                ));
            }
            for tool @ ToolEntry { spec, lack, .. } in meant {
                if let Some(lack) = lack.as_ref().filter(|_| !written.ends_with('*')) {
                    let fate = if tool.is_offered() { "cannot work" } else { "is left out" };
                    tracing::warn!("`{}` {fate}: it {lack}", spec.name);
                }
                if tool.is_offered() && found.iter().all(|other| other.spec.name != spec.name) {
                    found.push(tool.clone());
                }
            }
        }
        Ok(found)
    }

    fn check_verify(&self, runner: &Runner) -> Result<(), Error> {
        let Some(verify) = &self.verify else { return Ok(()) };
        let shell =
            runner.toolbox.tools().into_iter().find(|tool| tool.spec.name == VERIFYING_TOOL);
        let fault = match shell {
            _ if verify.command.trim().is_empty() => Some("is empty".to_owned()),
            Some(shell) => shell.lack,
            None => Some("needs the plugin `shell`, which is disabled".to_owned()),
        };
        let Some(fault) = fault else { return Ok(()) };
        let message = format_args!("the `verify` command {fault}");
        Err(if verify.is_approved {
            Error::config(message)
        } else {
            self.source.error_at(&["verify"], message)
        })
    }

    /// A misspelt argument would hold its tool back for ever.
    fn check_match_args(&self, tools: &[ToolEntry]) -> Result<(), Error> {
        for (waiting, need) in self
            .rules
            .prerequisites
            .iter()
            .flat_map(|(tool, needs)| needs.iter().map(move |need| (tool, need)))
        {
            let Prerequisite::Matching { tool, match_arg: Some(key) } = need else { continue };
            for spec in tools
                .iter()
                .map(|tool| &tool.spec)
                .filter(|spec| [waiting, tool].contains(&&spec.name))
            {
                let schema: serde_json::Value =
                    serde_json::from_str(&spec.parameters).unwrap_or_default();
                if let Some(declared) =
                    schema["properties"].as_object().filter(|declared| !declared.contains_key(key))
                {
                    let error = self.source.error_at(
                        &["prerequisites", waiting],
                        format_args!("`{}` has no argument {key:?}", spec.name),
                    );
                    return Err(suggest(error, key, declared.keys().map(String::as_str)));
                }
            }
        }
        Ok(())
    }

    pub(super) fn check_settings(&self) -> Result<(), Error> {
        let Self { context, source, .. } = self;
        let is_share = |share: &f64| *share > 0.0 && *share <= 1.0;
        let rules: [(bool, &[&str], &str); 4] = [
            (
                is_share(&context.threshold),
                &["context", "threshold"],
                "`threshold` must be above 0 and at most 1",
            ),
            (
                context.warn_at.iter().all(is_share),
                &["context", "warn_at"],
                "each of `warn_at` must be above 0 and at most 1",
            ),
            (
                context.budget_tokens != Some(0),
                &["context", "budget_tokens"],
                "`budget_tokens` must be above 0",
            ),
            (self.max_iterations > 0, &["max_iterations"], "`max_iterations` must be above 0"),
        ];
        if let Some((_, keys, message)) = rules.into_iter().find(|(holds, ..)| !holds) {
            return Err(source.error_at(keys, message));
        }
        match OWN_MEMBERS.into_iter().find(|key| self.sampling.contains_key(*key)) {
            Some(key) => Err(source
                .error_at(&["sampling", key], format_args!("`{key}` is not a workflow's to set"))),
            None => Ok(()),
        }
    }

    fn system_prompt(&self, given: &BTreeMap<String, String>) -> Result<String, Error> {
        let mut used = Vec::new();
        let filled = template::fill(&self.system, |name| {
            used.push(name);
            given.get(name).or(self.vars.get(name)).map(String::as_str)
        });
        let filled = filled.map_err(|name| {
            let error = self.source.error_at(&["system"], format_args!("the variable {{{name}}} has no value"));
            error.help(format_args!("pass `--var {name}=VALUE`, set it under [vars], or write {{{{{name}}}}} for the braces themselves"))
        })?;
        match given.keys().chain(self.vars.keys()).find(|name| !used.contains(&name.as_str())) {
            Some(name) => {
                let error = self.source.error_at(
                    &["vars", name],
                    format_args!("the system prompt has no variable {name:?}"),
                );
                Err(suggest(error, name, used.into_iter()))
            }
            None => Ok(filled),
        }
    }
}

/// Whether `rules` can be kept with these tools.
pub(crate) fn check_rules(
    rules: &WorkflowRules,
    tools: &[&str],
    has_policy: bool,
    source: &SourceFile,
) -> Result<(), Error> {
    let WorkflowRules { required_steps, terminal_tools, prerequisites } = rules;
    required_steps
        .iter()
        .try_for_each(|name| check_listed(name, tools, &["required_steps"], source))?;
    terminal_tools
        .iter()
        .try_for_each(|name| check_listed(name, tools, &["terminal_tool"], source))?;
    for waiting in prerequisites.keys() {
        check_listed(waiting, tools, &["prerequisites"], source)?;
        let mut needed: Vec<_> = needs(rules, waiting).collect();
        needed
            .iter()
            .try_for_each(|name| check_listed(name, tools, &["prerequisites", waiting], source))?;
        let mut next = 0;
        while let Some(name) = needed.get(next) {
            let further: Vec<_> =
                needs(rules, name).filter(|further| !needed.contains(further)).collect();
            needed.extend(further);
            next += 1;
        }
        if needed.contains(&waiting.as_str()) {
            return Err(source.error_at(
                &["prerequisites", waiting],
                format_args!("`{waiting}` would have to wait for itself"),
            ));
        }
    }
    if let Some(name) = required_steps.iter().find(|name| terminal_tools.contains(name)) {
        return Err(source.error_at(
            &["required_steps", name],
            format_args!("`{name}` ends the run, so it cannot be a required step"),
        ));
    }
    if !required_steps.is_empty() && terminal_tools.is_empty() {
        let error = source
            .error_at(&["required_steps"], "required steps need a terminal tool to hold back");
        return Err(error.help("add `respond` to `tools`, or set `terminal_tool`"));
    }
    let orders_calls = !required_steps.is_empty() || !prerequisites.is_empty();
    if orders_calls && !has_policy {
        return Err(Error::config(
            "required steps and prerequisites need the `policy` plugin, which is disabled",
        ));
    }
    Ok(())
}

fn needs<'a>(rules: &'a WorkflowRules, tool: &str) -> impl Iterator<Item = &'a str> {
    let needs = rules.prerequisites.get(tool).into_iter().flatten();
    needs.map(|(Prerequisite::Tool(tool) | Prerequisite::Matching { tool, .. })| tool.as_str())
}

fn check_listed(
    name: &str,
    tools: &[&str],
    keys: &[&str],
    source: &SourceFile,
) -> Result<(), Error> {
    if tools.contains(&name) {
        return Ok(());
    }
    let error = source
        .error_at(&[keys, &[name]].concat(), format_args!("{name:?} is not among the `tools`"));
    Err(suggest(error, name, tools.iter().copied()))
}
