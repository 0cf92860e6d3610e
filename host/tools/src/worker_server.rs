//! A worker's side. Each channel has an environment of its own, which ends with it.

use std::sync::Arc;

use async_trait::async_trait;
use forgeguard_core::{CallLog, Conversation, Output};
use forgeguard_nats::{Channel, ChannelError, Listener};
use tokio::sync::{mpsc, oneshot, watch};
use tokio::task::JoinSet;

use crate::scope::CallScope;
use crate::workers::{GRACE, RemoteTool, ToCaller, ToWorker};
use crate::{Consent, Ids, Proposal, ToolEntry, ToolIndex, ToolSession, Toolbox};

/// With this many a worker accepts no more, so callers turn to another.
const MAX_CHANNELS: usize = 256;

impl Toolbox {
    /// Serves callers until `stop`, and then finishes the calls in progress.
    pub async fn serve(self: &Arc<Self>, mut listener: Listener, stop: impl Future<Output = ()>) {
        let index =
            ToolIndex::new(self.tools().into_iter().filter(ToolEntry::suits_worker).collect());
        let (stopping, mut channels, mut stop) =
            (watch::Sender::new(false), JoinSet::new(), std::pin::pin!(stop));
        loop {
            tokio::select! {
                () = &mut stop => break,
                Some(_) = channels.join_next() => {}
                channel = listener.accept(), if channels.len() < MAX_CHANNELS => {
                    let Some(channel) = channel else { break };
                    channels.spawn(serve(channel, Arc::clone(self), Arc::clone(&index), stopping.subscribe()));
                }
            }
        }
        drop(listener);
        stopping.send_replace(true);
        while channels.join_next().await.is_some() {}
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
    mut channel: Channel,
    toolbox: Arc<Toolbox>,
    index: Arc<ToolIndex>,
    mut stopping: watch::Receiver<bool>,
) -> Result<(), ChannelError> {
    let (caller, mut proposals) = mpsc::channel(1);
    let request =
        CallScope::direct_request(&index, Conversation::with_call_log(CallLog::kept_elsewhere()));
    let session = Arc::new(Caller(caller));
    let mut scope =
        CallScope::new(toolbox, index, Arc::default(), session, request, Ids::fresh(None));
    // The id of a session that was lost with another worker must not mean one here.
    scope.state.plugin_state.number_processes_after(fastrand::u32(1..1_000_000) * 1000);
    let mut message = channel.receive().await?;
    loop {
        match message {
            ToWorker::List => {
                let tools = scope.index.tools.iter().map(|tool| RemoteTool {
                    spec: tool.spec.clone(),
                    plugin: tool.place(),
                    lack: tool.lack.clone(),
                });
                channel.send(&ToCaller::Tools(tools.collect()))?;
            }
            ToWorker::Call { call, timeout_ms, for_program, request, session, remembered } => {
                *scope.state.plugin_state.remembered() = remembered;
                let timeout = timeout_ms.map(std::time::Duration::from_millis);
                Arc::make_mut(&mut scope.request).facts.for_program = for_program;
                (scope.ids, scope.timeout) =
                    (Ids { request, session, caller: None, traceparent: None }, timeout);
                let mut work = std::pin::pin!(scope.call(&call.name, &call.arguments));
                let mut waiting = None;
                let output = loop {
                    tokio::select! {
                        (_, output) = &mut work => break output,
                        Some((proposal, reply)) = proposals.recv() => {
                            channel.send(&ToCaller::Propose(proposal))?;
                            waiting = Some(reply);
                        }
                        // If the caller has gone, this ends the work.
                        message = channel.receive() => match (message?, waiting.take()) {
                            (ToWorker::Consent(consent), Some(reply)) => reply.send(consent).unwrap_or(()),
                            _ => return Err(ChannelError::Incompatible),
                        }
                    }
                };
                if let Err(lost) = channel.send(&ToCaller::Done(output)) {
                    channel.send(&ToCaller::Done(Output::error(
                        "fault",
                        format!("The call has run, but {lost}."),
                    )))?;
                }
            }
            ToWorker::Consent(_) => return Err(ChannelError::Incompatible),
        }
        message = tokio::select! {
            biased;
            message = channel.receive() => message?,
            _ = stopping.wait_for(|stopping| *stopping) => break,
        };
    }
    // The last result may still be on its way.
    let _ = tokio::time::timeout(GRACE, channel.closed()).await;
    Ok(())
}
