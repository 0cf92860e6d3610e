//! The messages between callers and workers, and the caller's view of a pool.

use std::time::Duration;

use forgeguard_core::{Call, Output, ToolSpec};
use forgeguard_nats::{ChannelError, Pool};
use forgeguard_sandbox::Remembered;
use serde::{Deserialize, Serialize};

use crate::index::Executor;
use crate::{Consent, Proposal, ToolEntry};

/// For a worker's last message to arrive.
pub(crate) const GRACE: Duration = Duration::from_secs(1);

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[expect(clippy::large_enum_variant, reason = "nearly every message is a call")]
pub(crate) enum ToWorker {
    List,
    Call {
        call: Call,
        timeout_ms: Option<u64>,
        for_program: bool,
        request: String,
        session: Option<String>,
        #[serde(default, skip_serializing_if = "Remembered::is_empty")]
        remembered: Remembered,
    },
    Consent(Consent),
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum ToCaller {
    Tools(Vec<RemoteTool>),
    Propose(Proposal),
    Done(Output),
}

#[derive(Serialize, Deserialize)]
pub(crate) struct RemoteTool {
    pub(crate) spec: ToolSpec,
    pub(crate) plugin: String,
    pub(crate) lack: Option<String>,
}

/// A pool of workers, as their caller sees it.
pub struct Workers {
    pool: Pool,
    tools: Vec<RemoteTool>,
}

impl Workers {
    /// Asks one of them which tools they serve.
    pub async fn find(pool: Pool) -> Result<Self, ChannelError> {
        let list = async || {
            let mut channel = pool.open().await?;
            channel.send(&ToWorker::List)?;
            if let ToCaller::Tools(tools) = channel.receive().await? {
                Ok(tools)
            } else {
                Err(ChannelError::Incompatible)
            }
        };
        let tools = match list().await {
            Err(ChannelError::Connection) => list().await,
            listed => listed,
        };
        Ok(Self { tools: tools?, pool })
    }

    pub(crate) fn entries(&self, is_disabled: impl Fn(&str) -> bool) -> Vec<ToolEntry> {
        let tool = |RemoteTool { spec, lack, .. }: &RemoteTool| ToolEntry {
            spec: spec.clone(),
            lack: lack.as_ref().map(|lack| format!("{lack} on the workers")),
            executor: Executor::Worker(self.pool.clone()),
        };
        self.tools.iter().filter(|tool| !is_disabled(&tool.plugin)).map(tool).collect()
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    /// The messages hold types of other modules, and workers of another release must read them.
    #[test]
    fn the_first_versions_messages_are_read_and_written_unchanged() {
        for line in include_str!("../../../tests/fixtures/stored/worker-messages-1.jsonl").lines() {
            let written = match serde_json::from_str::<ToWorker>(line) {
                Ok(message) => json!(message),
                Err(_) => json!(serde_json::from_str::<ToCaller>(line).unwrap()),
            };
            assert_eq!(written, serde_json::from_str::<Value>(line).unwrap());
        }
    }
}
