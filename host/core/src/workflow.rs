//! A workflow's rules on the order of calls. The host only carries them to the validators.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

/// A workflow's required steps, terminal tools and prerequisites, with the keys of the `[policy]` table.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct WorkflowRules {
    /// Tools that must succeed before a terminal one.
    pub required_steps: Vec<String>,
    /// Tools whose success ends the work.
    pub terminal_tools: Vec<String>,
    /// By the tool that has to wait.
    pub prerequisites: BTreeMap<String, Vec<Prerequisite>>,
}

/// A call that must have succeeded first.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(untagged, deny_unknown_fields)]
#[serde(
    expecting = "a prerequisite must be a tool's name or { tool = \"...\", match_arg = \"...\" }"
)]
pub enum Prerequisite {
    /// Any call to this tool.
    Tool(String),
    /// The same, or one that had the same value for an argument.
    Matching {
        /// The tool.
        tool: String,
        /// The argument.
        match_arg: Option<String>,
    },
}

impl WorkflowRules {
    /// Makes `tool` wait for `needed`.
    pub fn add_prerequisite(&mut self, tool: &str, needed: &str, match_arg: Option<&str>) {
        let needed = Prerequisite::Matching {
            tool: needed.to_owned(),
            match_arg: match_arg.map(str::to_owned),
        };
        self.prerequisites.entry(tool.to_owned()).or_default().push(needed);
    }
}
