//! What the operator says about single tools.

use std::collections::BTreeMap;
use std::num::NonZeroU32;
use std::time::Duration;

use serde::Deserialize;

/// Whether a tool's calls run.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Approval {
    /// They do.
    #[default]
    Allow,
    /// Each does if the session approves it.
    Ask,
    /// None does.
    Deny,
}

/// `[tools.NAME]`.
#[derive(Debug, Clone, Copy, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct ToolRules {
    approval: Option<Approval>,
    timeout_ms: Option<NonZeroU32>,
}

/// Whether `written` means `tool`. A dot, a hyphen and an underscore are alike, and a final `*` is any rest.
pub fn name_matches(written: &str, tool: &str) -> bool {
    let (start, is_open) =
        written.strip_suffix('*').map_or((written, false), |start| (start, true));
    (tool.len() == start.len() || is_open && tool.len() > start.len())
        && start.bytes().zip(tool.bytes()).all(|pair| {
            pair.0 == pair.1 || [pair.0, pair.1].iter().all(|byte| b"_.-".contains(byte))
        })
}

pub(crate) struct Rules(pub(crate) BTreeMap<String, ToolRules>);

impl Rules {
    pub(crate) fn approval(&self, tool: &str) -> Option<Approval> {
        self.closest(tool, |rules| rules.approval)
    }

    pub(crate) fn timeout(&self, tool: &str) -> Option<Duration> {
        self.closest(tool, |rules| rules.timeout_ms)
            .map(|ms| Duration::from_millis(ms.get().into()))
    }

    fn closest<T>(&self, tool: &str, key: impl Fn(&ToolRules) -> Option<T>) -> Option<T> {
        let set = self.0.iter().filter(|(written, _)| name_matches(written, tool));
        let set = set.filter_map(|(written, rules)| Some((written, key(rules)?)));
        set.max_by_key(|(written, _)| (*written == tool, !written.ends_with('*'), written.len()))
            .map(|(_, value)| value)
    }
}
