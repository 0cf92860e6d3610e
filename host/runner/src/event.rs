//! What a run reports as it goes.

use std::collections::BTreeMap;
use std::time::Duration;

use forgeguard_core::{Output, Report, Tokens};
use forgeguard_tools::{ErrorKind, ToolCall};
use serde::Serialize;

/// Something that has happened in a run. As JSON, `event` holds its name in snake case.
#[derive(Debug, Clone, Serialize)]
#[serde(tag = "event", rename_all = "snake_case")]
#[non_exhaustive]
#[allow(missing_docs, reason = "each variant's line explains its fields")]
pub enum Event {
    /// The model is being asked for the `iteration`th time, with about this many tokens.
    #[non_exhaustive]
    Asking { iteration: u32, tokens: usize },
    /// A plugin acted on a reply.
    #[non_exhaustive]
    Guarded { plugin: String, action: String },
    /// On a route with several backends, a turn has ended at `backend`. `escalation` is the code of the problem for which
    /// a stronger model was asked, and `tokens` has those of each backend.
    #[non_exhaustive]
    Routed { backend: String, escalation: Option<String>, tokens: BTreeMap<String, Tokens> },
    /// The model said this on its way.
    #[non_exhaustive]
    Said { text: String },
    /// A call has passed the validators.
    #[non_exhaustive]
    ToolStarted { call: ToolCall },
    /// The model gets this result.
    #[non_exhaustive]
    ToolFinished { call: ToolCall, output: Output },
    /// A tool, or else the backend, is tried again after a delay.
    #[non_exhaustive]
    Retrying { tool: Option<String>, cause: String, delay_ms: u64 },
    /// The failed calls to these tools were taken out of the conversation.
    #[non_exhaustive]
    RolledBack { tools: Vec<String> },
    /// The conversation was shortened.
    #[non_exhaustive]
    Compacted { tokens_before: usize, tokens_after: usize },
    /// The conversation has passed a share of its budget, and the model is told so.
    #[non_exhaustive]
    ContextWarning { tokens: usize, budget: usize },
    /// A more urgent run took the backend. This one goes on afterwards.
    #[non_exhaustive]
    Preempted {},
    /// The model means to finish, and the workflow's `verify` command is run.
    #[non_exhaustive]
    Verifying { command: String },
    /// That command has ended. The run finishes unless this is an error.
    #[non_exhaustive]
    Verified { output: Output },
    /// The run has ended with this result.
    #[non_exhaustive]
    Finished { output: Output },
    /// The run has ended without one.
    #[non_exhaustive]
    Failed { kind: ErrorKind, message: String },
}

impl Event {
    pub(crate) fn guarded(event: &forgeguard_core::Event) -> Self {
        Self::Guarded { plugin: event.plugin.clone(), action: event.action.to_string() }
    }

    pub(crate) fn routed(report: &Report) -> Self {
        Self::Routed {
            backend: report.backend().map(ToString::to_string).unwrap_or_default(),
            escalation: report.escalation().map(str::to_owned),
            tokens: report
                .backends
                .iter()
                .map(|(name, tokens)| (name.to_string(), *tokens))
                .collect(),
        }
    }

    pub(crate) fn retrying(tool: Option<&str>, cause: impl ToString, delay: Duration) -> Self {
        let delay_ms = (delay.as_secs_f64() * 1000.0).round() as u64;
        Self::Retrying { tool: tool.map(str::to_owned), cause: cause.to_string(), delay_ms }
    }
}

pub(crate) type Observer<'a> = dyn Fn(&Event) + Send + Sync + 'a;
