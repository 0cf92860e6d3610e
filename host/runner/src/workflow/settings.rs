//! The `[context]` and `[recovery]` tables of a workflow.

use serde::Deserialize;

/// What becomes of the middle of a conversation that has grown too long.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum Compaction {
    /// Results are shortened, then emptied, then the model's words, and last whole steps go.
    #[default]
    Tiered,
    /// All of it goes.
    Sliding,
    /// A model sums it up.
    Summary,
    /// Nothing.
    None,
}

/// How the conversation is kept within its budget.
#[derive(Debug, Clone, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct Context {
    /// The most that a request may hold. Without it, the backend's first overflow sets one.
    pub budget_tokens: Option<usize>,
    /// How to shorten the conversation.
    pub compaction: Compaction,
    /// The share of the budget at which to do so. The default is 0.75.
    pub threshold: f64,
    /// How many of the first steps to leave alone. The default is 0.
    pub keep_first: usize,
    /// How many of the latest. The default is 2.
    pub keep_recent: usize,
    /// The shares of the budget at which the model is warned.
    pub warn_at: Vec<f64>,
    /// The most for the descriptions of tools. The least recently used leave the prompt.
    pub tool_budget_tokens: Option<usize>,
    /// Tools that never do.
    pub keep_warm: Vec<String>,
}

impl Default for Context {
    fn default() -> Self {
        Self {
            budget_tokens: None,
            compaction: Compaction::default(),
            threshold: 0.75,
            keep_first: 0,
            keep_recent: 2,
            warn_at: Vec::new(),
            tool_budget_tokens: None,
            keep_warm: Vec::new(),
        }
    }
}

/// What is done about failures.
#[derive(Debug, Clone, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct Recovery {
    /// The classes of error after which a call is run again, if its tool is idempotent or it had no
    /// effect. The default is `timeout` and `unavailable`.
    pub retryable_errors: Vec<String>,
    /// How often. The default is 2.
    pub tool_retries: u32,
    /// How often a request that the backend failed is sent again. The default is 4.
    pub backend_retries: u32,
    /// The first delay, which then doubles up to a minute. The default is 500.
    pub backoff_ms: u32,
    /// Whether a step that would end the run is taken out, for the model to plan again.
    pub rollback_step: bool,
    /// How often in one run. The default is 2.
    pub max_rollbacks: u32,
}

impl Default for Recovery {
    fn default() -> Self {
        Self {
            retryable_errors: vec!["timeout".to_owned(), "unavailable".to_owned()],
            tool_retries: 2,
            backend_retries: 4,
            backoff_ms: 500,
            rollback_step: false,
            max_rollbacks: 2,
        }
    }
}
