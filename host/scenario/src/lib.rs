//! An evaluation's scenario: what its tools answer, and how a run is graded.
//!
//! `docs/scenarios.md` explains each key. The host reads and grades with this crate, and the
//! `scenario` plugin answers calls with it.

#![allow(missing_docs, reason = "the fields are the keys of the file")]

mod grading;
mod matcher;
mod tool;

use std::collections::BTreeMap;
use std::num::{NonZeroU32, NonZeroUsize};

use serde::{Deserialize, Serialize};
use serde_json::Value;

pub use self::grading::{Answer, Expect};
pub use self::tool::Tool;

pub type Members = serde_json::Map<String, Value>;

const DEFAULT_ITERATIONS: u32 = 15;

#[derive(Debug, Clone, Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
pub struct Scenario {
    #[serde(default = "own_tier")]
    pub tier: String,
    #[serde(default)]
    pub system: String,
    pub task: String,
    #[serde(default)]
    pub required_steps: Vec<String>,
    pub terminal_tool: String,
    max_iterations: Option<NonZeroU32>,
    pub budget_tokens: Option<NonZeroUsize>,
    #[serde(default)]
    pub state: Members,
    pub tools: BTreeMap<String, Tool>,
    pub expect: Expect,
    /// Each has one key, the tool.
    pub solution: Vec<BTreeMap<String, Members>>,
    #[serde(default, skip_serializing)]
    variants: BTreeMap<String, Variant>,
}

fn own_tier() -> String {
    "own".to_owned()
}

#[derive(Debug, Clone, Deserialize)]
#[serde(deny_unknown_fields)]
struct Variant {
    stateful: Option<bool>,
    budget_tokens: Option<NonZeroUsize>,
}

/// The keys that lead to a mistake, and what it is.
pub type Mistake = (Vec<String>, String);

impl Scenario {
    pub fn max_iterations(&self) -> u32 {
        self.max_iterations.map_or(DEFAULT_ITERATIONS, NonZeroU32::get)
    }

    /// The scenarios that a file of this name stands for.
    pub fn variants(&self, name: &str) -> Vec<(String, Self)> {
        let vary = |(name, variant): (&String, &Variant)| {
            let mut scenario = Self {
                budget_tokens: variant.budget_tokens.or(self.budget_tokens),
                ..self.clone()
            };
            if variant.stateful == Some(false) {
                scenario.tools.values_mut().for_each(Tool::drop_stateful_rules);
                scenario.expect.state.clear();
            }
            (name.clone(), scenario)
        };
        if self.variants.is_empty() {
            vec![(name.to_owned(), self.clone())]
        } else {
            self.variants.iter().map(vary).collect()
        }
    }

    /// A tool's result, or its error.
    pub fn call(
        &self,
        tool: &str,
        arguments: &Members,
        state: &mut Members,
    ) -> Result<String, String> {
        self.tools
            .get(tool)
            .ok_or_else(|| format!("There is no tool named `{tool}`."))?
            .answer(arguments, state)
    }

    /// The solution's calls.
    pub fn calls(&self) -> impl Iterator<Item = (&String, &Members)> {
        self.solution.iter().flatten()
    }

    /// Finds a name that means nothing, and a solution that does not pass. Either would be scored as
    /// the model's failure.
    pub fn check(&self) -> Result<(), Mistake> {
        let mistake = |keys: &[&str], message| {
            Err((keys.iter().map(|&key| key.to_owned()).collect(), message))
        };
        let named = [
            ("terminal_tool", std::slice::from_ref(&self.terminal_tool)),
            ("required_steps", &self.required_steps),
        ];
        for (key, names) in named {
            if let Some(name) = names.iter().find(|name| !self.tools.contains_key(*name)) {
                return mistake(&[key, name], format!("{name:?} is not among the `tools`"));
            }
        }
        for (name, tool) in &self.tools {
            tool.check().or_else(|message| mistake(&["tools", name, "rules"], message))?;
        }
        let calls: Vec<_> = self.calls().collect();
        let is_whole = self.solution.iter().all(|step| step.len() == 1)
            && calls.len() <= self.max_iterations() as usize;
        let Some(((_, answer), steps)) =
            calls.split_last().filter(|((last, _), _)| is_whole && **last == self.terminal_tool)
        else {
            return mistake(&["solution"], "a solution has one call in each step, ends with the terminal tool, and fits `max_iterations`".into());
        };
        let mut state = self.state.clone();
        let results: Vec<_> = calls
            .iter()
            .map(|(tool, arguments)| (*tool, self.call(tool, arguments, &mut state)))
            .collect();
        let has_succeeded =
            |step: &&String| results.iter().any(|(tool, result)| tool == step && result.is_ok());
        if let Some(step) = self
            .required_steps
            .iter()
            .chain([&self.terminal_tool])
            .find(|step| !has_succeeded(step))
        {
            return mistake(&["solution"], format!("in the solution, `{step}` does not succeed"));
        }
        let made: Vec<_> = steps.iter().map(|(tool, _)| (*tool).clone()).collect();
        let graded = self.expect.grade(&Answer::Call((*answer).clone()), &made, &state);
        graded
            .or_else(|cause| mistake(&["solution"], format!("the solution does not pass: {cause}")))
    }
}
