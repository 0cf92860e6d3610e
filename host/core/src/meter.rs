//! Reports to the `metrics` recorder, if the program has one. `docs/metrics.md` lists the series.

use std::collections::BTreeSet;
use std::sync::{Mutex, PoisonError};
use std::time::Instant;

use metrics::{counter, histogram};

use crate::{Action, Problem, Request};

/// Clients choose the names of tools, and each label value is kept for good.
const MAX_LABELS: usize = 128;
const MAX_LABEL_BYTES: usize = 64;
/// The codes of the problems that are about the order of steps.
pub const STEP_RULES: [&str; 3] = ["prerequisite-missing", "step-missing", "tool-not-allowed"];

/// Counts what a plugin did.
pub fn action(plugin: &str, action: &Action) {
    let name = match action {
        Action::Rescued(_) => "forge_plugin_rescues_total",
        Action::Rewrote => "forge_plugin_repairs_total",
        Action::Faulted(_) => "forge_plugin_faults_total",
        Action::Rejected(problem) if !problem.is_answer() => {
            if let Some(&rule) = STEP_RULES.iter().find(|rule| **rule == problem.code) {
                counter!("forge_step_enforcement_violations_total", "rule" => rule).increment(1);
            }
            "forge_plugin_rejections_total"
        }
        _ => return,
    };
    counter!(name, "plugin" => plugin.to_owned()).increment(1);
}

/// The values of one label, of which only so many are kept.
struct Labels(Mutex<BTreeSet<String>>);

impl Labels {
    const fn new() -> Self {
        Self(Mutex::new(BTreeSet::new()))
    }

    fn admit<'a>(&self, value: &'a str) -> &'a str {
        let mut known = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        if known.len() < MAX_LABELS && value.len() <= MAX_LABEL_BYTES {
            known.insert(value.to_owned());
        }
        if known.contains(value) { value } else { "other" }
    }
}

/// Counts a call to a tool. `verdict` is `ok`, `cancelled` or the class of its error, which a plugin chooses.
pub fn tool_call(tool: Option<&str>, verdict: &str) {
    static TOOLS: Labels = Labels::new();

    let tool = tool.map_or("other", |name| TOOLS.admit(name));
    let verdict =
        if ["ok", "cancelled", "denied", "invalid"].contains(&verdict) { verdict } else { "error" };
    counter!("forge_tool_calls_total", "tool" => tool.to_owned(), "verdict" => verdict.to_owned())
        .increment(1);
}

/// Counts a retry. A tool that is not offered has the label `other`.
pub(crate) fn retry(problems: &[Problem], request: &Request) {
    static TOOLS: Labels = Labels::new();

    let tool = match problems.iter().find_map(|problem| problem.meta.get("tool")?.as_str()) {
        None => "none",
        Some(name) if request.tools.get(name).is_none() => "other",
        Some(name) => TOOLS.admit(name),
    };
    counter!("forge_retry_nudge_total", "tool" => tool.to_owned()).increment(1);
}

/// Counts a turn that goes to a stronger model.
pub(crate) fn escalation(cause: &str) {
    static CAUSES: Labels = Labels::new();

    counter!("forge_escalations_total", "cause" => CAUSES.admit(cause).to_owned()).increment(1);
}

/// Times a step until it is dropped.
pub struct StepTimer(&'static str, Instant);

impl StepTimer {
    /// `step_type` is its label.
    pub fn start(step_type: &'static str) -> Self {
        Self(step_type, Instant::now())
    }
}

impl Drop for StepTimer {
    fn drop(&mut self) {
        histogram!("forge_step_duration_seconds", "step_type" => self.0).record(self.1.elapsed());
    }
}
