//! Runs calls on other machines. A call is sent once, whatever comes of it.

mod serving;

use std::sync::Arc;
use std::time::Duration;

use forgeguard_core::{Call, Output, ToolSpec};
use forgeguard_nats::{Line, Lost, Pool};
use forgeguard_sandbox::Remembered;
use serde::{Deserialize, Serialize};

use crate::scope::Scope;
use crate::toolbox::{Callee, Stocked};
use crate::{Consent, Proposal};

/// For a worker's last message to arrive.
const GRACE: Duration = Duration::from_secs(1);

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[expect(clippy::large_enum_variant, reason = "nearly every message is a call")]
enum ToWorker {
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
enum ToCaller {
    Tools(Vec<Served>),
    Propose(Proposal),
    Done(Output),
}

#[derive(Serialize, Deserialize)]
struct Served {
    spec: ToolSpec,
    plugin: String,
    lack: Option<String>,
}

/// A pool of workers, as their caller sees it.
pub struct Workers {
    pool: Pool,
    tools: Vec<Served>,
}

impl Workers {
    /// Asks one of them which tools they serve.
    pub async fn find(pool: Pool) -> Result<Self, Lost> {
        let list = async || {
            let mut line = pool.open().await?;
            line.send(&ToWorker::List)?;
            if let ToCaller::Tools(tools) = line.receive().await? {
                Ok(tools)
            } else {
                Err(Lost::Garbled)
            }
        };
        let tools = match list().await {
            Err(Lost::Connection) => list().await,
            listed => listed,
        };
        Ok(Self { tools: tools?, pool })
    }

    pub(crate) fn stock(self: &Arc<Self>, is_disabled: impl Fn(&str) -> bool) -> Vec<Stocked> {
        let tool = |Served { spec, lack, .. }: &Served| Stocked {
            spec: spec.clone(),
            lack: lack.as_ref().map(|lack| format!("{lack} on the workers")),
            callee: Callee::Worker(Arc::clone(self)),
        };
        self.tools.iter().filter(|tool| !is_disabled(&tool.plugin)).map(tool).collect()
    }

    pub(crate) async fn call(
        &self,
        call: &Call,
        spec: &ToolSpec,
        timeout: Option<Duration>,
        scope: &Scope,
    ) -> Output {
        // The line is out of its place during the call, so a cancelled call closes it.
        let mut place = if spec.is("stateful") { Some(scope.held.line.lock().await) } else { None };
        let kept = place.as_mut().and_then(|place| place.take()).filter(Line::is_open);
        let losses = if kept.is_some() { " Its sessions are gone." } else { "" };
        let unsent = |lost| {
            Output::error("unavailable", format!("The call was not made: {lost}.{losses}"))
                .without_effect()
        };
        let opened = match kept {
            Some(line) => Ok(line),
            None => self.pool.open().await,
        };
        let (request, session) = (scope.ids.request.clone(), scope.ids.session.clone());
        let sent = opened.and_then(|line| {
            line.send(&ToWorker::Call {
                call: call.clone(),
                timeout_ms: timeout.map(|time| time.as_millis().try_into().unwrap_or(u64::MAX)),
                for_program: scope.turn.facts.for_program,
                request,
                session,
                remembered: scope.held.holdings.remembered().clone(),
            })
            .map(|()| line)
        });
        let mut line = match sent {
            Ok(line) => line,
            Err(lost) => return unsent(lost),
        };
        match outcome(&mut line, timeout, scope).await {
            Ok(output) => {
                place.iter_mut().zip([line]).for_each(|(place, line)| **place = Some(line));
                output
            }
            Err(lost) => Output::error(
                "lost",
                format!(
                    "`{}` has no result: {lost}.{losses} The call may have had its effect. Check before you repeat it.",
                    call.name
                ),
            ),
        }
    }
}

async fn outcome(
    line: &mut Line,
    timeout: Option<Duration>,
    scope: &Scope,
) -> Result<Output, Lost> {
    let patience = timeout.map_or(Duration::MAX, |timeout| timeout + GRACE);
    loop {
        match tokio::time::timeout(patience, line.receive())
            .await
            .map_err(|_| Lost::Connection)??
        {
            ToCaller::Done(output) => return Ok(output),
            ToCaller::Propose(proposal @ (Proposal::Call { .. } | Proposal::Command { .. })) => {
                let consent = tokio::select! {
                    consent = scope.approve(&proposal) => consent,
                    () = line.closed() => return Err(Lost::Connection),
                };
                line.send(&ToWorker::Consent(consent))?;
            }
            _ => return Err(Lost::Garbled),
        }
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
