//! Runs a call on a worker. It is sent once, whatever comes of it.

use std::time::Duration;

use forgeguard_core::{Call, Output, ToolSpec};
use forgeguard_nats::{Channel, ChannelError, Pool};

use super::CallScope;
use crate::Proposal;
use crate::workers::{GRACE, ToCaller, ToWorker};

pub(super) async fn call(
    pool: &Pool,
    call: &Call,
    spec: &ToolSpec,
    timeout: Option<Duration>,
    scope: &CallScope,
) -> Output {
    // The channel is taken out of the mutex, so a cancelled call drops it, which closes it.
    let mut place = if spec.is("stateful") { Some(scope.state.channel.lock().await) } else { None };
    let kept = place.as_mut().and_then(|place| place.take()).filter(Channel::is_open);
    let losses = if kept.is_some() { " Its sessions are gone." } else { "" };
    let unsent = |lost| {
        Output::error("unavailable", format!("The call was not made: {lost}.{losses}"))
            .without_effect()
    };
    let opened = match kept {
        Some(channel) => Ok(channel),
        None => pool.open().await,
    };
    let (request, session) = (scope.ids.request.clone(), scope.ids.session.clone());
    let sent = opened.and_then(|channel| {
        channel
            .send(&ToWorker::Call {
                call: call.clone(),
                timeout_ms: timeout.map(|time| time.as_millis().try_into().unwrap_or(u64::MAX)),
                for_program: scope.request.facts.for_program,
                request,
                session,
                remembered: scope.state.plugin_state.remembered().clone(),
            })
            .map(|()| channel)
    });
    let mut channel = match sent {
        Ok(channel) => channel,
        Err(lost) => return unsent(lost),
    };
    match outcome(&mut channel, timeout, scope).await {
        Ok(output) => {
            place.iter_mut().zip([channel]).for_each(|(place, channel)| **place = Some(channel));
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

async fn outcome(
    channel: &mut Channel,
    timeout: Option<Duration>,
    scope: &CallScope,
) -> Result<Output, ChannelError> {
    let patience = timeout.map_or(Duration::MAX, |timeout| timeout + GRACE);
    loop {
        match tokio::time::timeout(patience, channel.receive())
            .await
            .map_err(|_| ChannelError::Connection)??
        {
            ToCaller::Done(output) => return Ok(output),
            ToCaller::Propose(proposal @ (Proposal::Call { .. } | Proposal::Command { .. })) => {
                let consent = tokio::select! {
                    consent = scope.approve(&proposal) => consent,
                    () = channel.closed() => return Err(ChannelError::Connection),
                };
                channel.send(&ToWorker::Consent(consent))?;
            }
            _ => return Err(ChannelError::Incompatible),
        }
    }
}
