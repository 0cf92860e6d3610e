//! A worker's side. Each line has an environment of its own, which ends with it.

use std::sync::Arc;

use async_trait::async_trait;
use forgeguard_core::{Arguments, Facts, History, Output, Step, Turn};
use forgeguard_nats::{Line, Listener, Lost};
use tokio::sync::{mpsc, oneshot, watch};
use tokio::task::JoinSet;

use super::{GRACE, Served, ToCaller, ToWorker};
use crate::scope::Scope;
use crate::toolbox::{Shelf, Stocked};
use crate::{Consent, Ids, Proposal, Runner, ToolSession, Toolbox};

/// A worker with this many is silent, so callers turn to another.
const MAX_LINES: usize = 256;

impl Runner {
    /// Serves callers until `stop`, and then finishes the calls in progress.
    pub async fn serve(&self, mut listener: Listener, stop: impl Future<Output = ()>) {
        let shelf =
            Shelf::new(self.toolbox.tools().into_iter().filter(Stocked::suits_worker).collect());
        let (stopping, mut lines, mut stop) =
            (watch::Sender::new(false), JoinSet::new(), std::pin::pin!(stop));
        loop {
            tokio::select! {
                () = &mut stop => break,
                Some(_) = lines.join_next() => {}
                line = listener.accept(), if lines.len() < MAX_LINES => {
                    let Some(line) = line else { break };
                    lines.spawn(serve(line, Arc::clone(&self.toolbox), Arc::clone(&shelf), stopping.subscribe()));
                }
            }
        }
        drop(listener);
        stopping.send_replace(true);
        while lines.join_next().await.is_some() {}
    }
}

/// The order of calls is for the caller to judge, who has their history.
struct InOrder;

impl History for InOrder {
    fn steps(&self, _: Option<usize>) -> Vec<Step> {
        Vec::new()
    }

    fn has_succeeded(&self, _: &str, _: Arguments<'_>) -> bool {
        true
    }
}

struct Caller(mpsc::Sender<(Proposal, oneshot::Sender<Consent>)>);

#[async_trait]
impl ToolSession for Caller {
    async fn approve(&self, proposal: &Proposal) -> Consent {
        let (reply, consent) = oneshot::channel();
        let _ = self.0.send((proposal.clone(), reply)).await;
        consent.await.unwrap_or(Consent::Unasked)
    }
}

async fn serve(
    mut line: Line,
    toolbox: Arc<Toolbox>,
    shelf: Arc<Shelf>,
    mut stopping: watch::Receiver<bool>,
) -> Result<(), Lost> {
    let (caller, mut proposals) = mpsc::channel(1);
    let facts = Facts { attempt: 1, after_user: true, ..Facts::default() };
    let turn = Arc::new(Turn { tools: Arc::clone(&shelf.set), history: Arc::new(InOrder), facts });
    let session = Arc::new(Caller(caller));
    let mut scope = Scope {
        toolbox,
        shelf,
        held: Arc::default(),
        session,
        turn,
        ids: Ids::fresh(None),
        timeout: None,
        trail: Arc::default(),
    };
    // The id of a session that was lost with another worker must not mean one here.
    scope.held.holdings.number_processes_after(fastrand::u32(1..1_000_000) * 1000);
    let mut message = line.receive().await?;
    loop {
        match message {
            ToWorker::List => {
                let tools = scope.shelf.tools.iter().map(|tool| Served {
                    spec: tool.spec.clone(),
                    plugin: tool.place(),
                    lack: tool.lack.clone(),
                });
                line.send(&ToCaller::Tools(tools.collect()))?;
            }
            ToWorker::Call { call, timeout_ms, for_program, request, session, remembered } => {
                *scope.held.holdings.remembered() = remembered;
                let timeout = timeout_ms.map(std::time::Duration::from_millis);
                Arc::make_mut(&mut scope.turn).facts.for_program = for_program;
                (scope.ids, scope.timeout) = (Ids { request, session, caller: None }, timeout);
                let mut work = std::pin::pin!(scope.call(&call.name, &call.arguments));
                let mut waiting = None;
                let output = loop {
                    tokio::select! {
                        (_, output) = &mut work => break output,
                        Some((proposal, reply)) = proposals.recv() => {
                            line.send(&ToCaller::Propose(proposal))?;
                            waiting = Some(reply);
                        }
                        // If the caller has gone, this ends the work.
                        message = line.receive() => match (message?, waiting.take()) {
                            (ToWorker::Consent(consent), Some(reply)) => reply.send(consent).unwrap_or(()),
                            _ => return Err(Lost::Garbled),
                        }
                    }
                };
                if let Err(lost) = line.send(&ToCaller::Done(output)) {
                    line.send(&ToCaller::Done(Output::error(
                        "fault",
                        format!("The call has run, but {lost}."),
                    )))?;
                }
            }
            ToWorker::Consent(_) => return Err(Lost::Garbled),
        }
        message = tokio::select! {
            biased;
            message = line.receive() => message?,
            _ = stopping.wait_for(|stopping| *stopping) => break,
        };
    }
    // The last result may still be on its way.
    let _ = tokio::time::timeout(GRACE, line.closed()).await;
    Ok(())
}
