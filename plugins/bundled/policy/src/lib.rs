//! The operator's rules on which calls may be made, and when. All that they need is in the history.

mod arguments;
mod order;
mod repeats;
mod results;

use std::cell::LazyCell;
use std::collections::BTreeMap;

use forgeguard_plugin::{About, Call, Condition, Plugin, Problem, Turn, Validator, Verdict};
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::Value;

use self::arguments::Denial;
use self::order::Prerequisite;
use self::repeats::Repeats;

/// One refuses the reply, and a model reads only a few.
const MAX_PROBLEMS: usize = 64;

/// The `[policy]` table.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Policy {
    allowed_tools: Option<Vec<String>>,
    allowed_by_step: Vec<Vec<String>>,
    required_steps: Vec<String>,
    terminal_tools: Vec<String>,
    prerequisites: BTreeMap<String, Vec<Prerequisite>>,
    required_parameters: BTreeMap<String, Vec<String>>,
    deny: Vec<Denial>,
    repeats: Repeats,
}

impl Policy {
    /// Adds the names in the rules to `about`, for the host to find those that can never apply.
    fn mention_names(&self, mut about: About) -> About {
        for denial in &self.deny {
            about = about.mentions(denial.tool.as_deref(), denial.argument.as_deref(), true);
        }
        let mut names = Vec::new();
        names.extend(
            self.required_steps.iter().chain(&self.terminal_tools).map(|tool| (tool, None)),
        );
        for (tool, keys) in &self.required_parameters {
            names.extend(keys.iter().map(|key| (tool, Some(key))));
        }
        for (waiting, needs) in &self.prerequisites {
            names.extend(needs.iter().flat_map(|need| match need {
                Prerequisite::Tool(tool) => [(waiting, None), (tool, None)],
                Prerequisite::Table { tool, match_arg } => {
                    [waiting, tool].map(|tool| (tool, match_arg.as_ref()))
                }
            }));
        }
        names.into_iter().fold(about, |about, (tool, key)| {
            about.mentions(Some(tool), key.map(String::as_str), false)
        })
    }

    /// A name with a dot also answers to an underscore, and a rule under that name must hold.
    fn spell_as_offered(&mut self, turn: &Turn) {
        let offered = LazyCell::new(|| turn.tool_names());
        let spell = |name: &mut String| {
            let is_meant = |tool: &&String| tool.contains('.') && tool.replace('.', "_") == *name;
            if name.contains('_')
                && !offered.contains(name)
                && let Some(tool) = offered.iter().find(is_meant)
            {
                name.clone_from(tool);
            }
        };
        let lists = self
            .allowed_by_step
            .iter_mut()
            .chain(&mut self.allowed_tools)
            .chain([&mut self.required_steps, &mut self.terminal_tools]);
        lists
            .flatten()
            .chain(self.deny.iter_mut().flat_map(|denial| &mut denial.tool))
            .for_each(spell);
        for Prerequisite::Tool(tool) | Prerequisite::Table { tool, .. } in
            self.prerequisites.values_mut().flatten()
        {
            spell(tool);
        }
        respell_keys(&mut self.prerequisites, spell);
        respell_keys(&mut self.required_parameters, spell);
    }
}

fn respell_keys<T>(lists: &mut BTreeMap<String, Vec<T>>, spell: impl Fn(&mut String)) {
    for (mut tool, list) in std::mem::take(lists) {
        spell(&mut tool);
        lists.entry(tool).or_default().extend(list);
    }
}

impl Plugin for Policy {
    fn about() -> Result<About, String> {
        let policy: Self = forgeguard_plugin::settings()?;
        if policy.required_steps.is_empty() != policy.terminal_tools.is_empty() {
            return Err("`required_steps` and `terminal_tools` only work together".into());
        }
        if let Some(tool) =
            policy.terminal_tools.iter().find(|tool| policy.required_steps.contains(tool))
        {
            return Err(format!("`{tool}` cannot be both a required step and a terminal tool"));
        }
        policy.deny.iter().try_for_each(|denial| denial.regex().map(drop))?;
        policy.repeats.check()?;
        let about = policy.mention_names(forgeguard_plugin::about!().order(320));
        let mut table: BTreeMap<String, IgnoredAny> = forgeguard_plugin::settings()?;
        table.remove("repeats");
        // With no rule of the operator's, few replies can be at fault.
        Ok(match table.is_empty() {
            true => about
                .only_if([Condition::AllowedTools, Condition::Workflow])
                .only_if(repeats::CONDITIONS),
            false => about,
        })
    }
}

impl Validator for Policy {
    #[expect(clippy::expect_used, reason = "they were checked at load, and a trap fails closed")]
    fn validate(_: &str, calls: Vec<Call>, turn: &Turn) -> Verdict {
        let mut policy: Self = forgeguard_plugin::settings().expect("the settings are valid");
        policy.spell_as_offered(turn);
        let mut problems = policy.check_order(&calls, turn);
        let facts = turn.facts();
        if let allowed_tools @ Some(_) = facts.caller.and_then(|caller| caller.allowed_tools) {
            problems.extend(Self { allowed_tools, ..Self::default() }.check_order(&calls, turn));
        }
        if let Some(rules) = facts.workflow {
            let workflow: Self =
                serde_json::from_value(rules).expect("the host keeps to the contract");
            problems.extend(workflow.check_order(&calls, turn));
        }
        for call in &calls {
            if problems.len() >= MAX_PROBLEMS {
                break;
            }
            let faults = policy.check_arguments(call).expect("the patterns are valid");
            problems.extend(faults.into_iter().map(|problem: Problem| problem.in_call(call)));
        }
        problems.extend(policy.repeats.find(&calls, turn));
        problems.into_iter().collect()
    }
}

/// Arguments that do not parse are another validator's to refuse.
fn decode(arguments: &str) -> Value {
    serde_json::from_str(arguments).unwrap_or_default()
}

fn listed<T: AsRef<str>>(tools: &[T]) -> String {
    tools.iter().map(AsRef::as_ref).collect::<Vec<_>>().join(", ")
}

forgeguard_plugin::export!(Policy: Validator);
