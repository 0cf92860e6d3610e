//! The loop that anyone would write: it runs the calls that the backend has parsed, shows the model every
//! error, and takes text as the answer.

use std::sync::Arc;

use forgeguard_core::{
    Attempt, Call, MALFORMED_CALL, Message, Meta, Model, Output, Reply, Request, Source, ToolSet,
};
use forgeguard_llm::{BackendError, Destination, Router};
use forgeguard_runner::Recovery;
use forgeguard_scenario::{Answer, Members, Scenario};
use forgeguard_tools::{Error, ErrorKind, Toolbox, Unattended};

use crate::cases::offered;
use crate::trace::Trace;
use crate::transcript;

/// How a guarding proxy says that the model gave no valid reply.
const GAVE_UP: u16 = 422;
const UNPARSED: &str = "Error: that tool call could not be parsed.";

pub(crate) async fn run(
    scenario: &Scenario,
    toolbox: &Arc<Toolbox>,
    (destination, is_proxy): (&Destination, bool),
    sampling: &Meta,
    trace: &mut Trace,
) -> Result<(), Error> {
    let (environment, all) = (toolbox.environment(Arc::new(Unattended)), toolbox.offered());
    let tools: Vec<_> = offered(scenario)
        .filter_map(|name| all.iter().find(|tool| tool.name == *name).cloned())
        .collect();
    let system =
        (!scenario.system.is_empty()).then(|| Message::new(Source::System, &scenario.system));
    let conversation =
        system.into_iter().chain([Message::new(Source::User, &scenario.task)]).collect();
    let mut request =
        Request { conversation, tools: ToolSet::new(tools).into(), ..Request::default() };
    sampling.iter().for_each(|(name, value)| request.set_parameter(name, value));
    while trace.answer.is_none() && trace.inferences < scenario.max_iterations() {
        trace.inferences += 1;
        let reply = patient_reply(destination, &request).await;
        let reply = reply.map_err(|error| blame(&error, is_proxy))?;
        trace.transcript.add_reply(&reply);
        let Reply { content, mut calls, finish_reason, .. } = reply;
        let messages = &mut request.conversation;
        tracing::debug!("{}", serde_json::json!({"content": content, "calls": calls}));
        if finish_reason.as_deref() == Some(MALFORMED_CALL) {
            messages.push(Message::new(Source::Model, content));
            messages.push(Message::new(Source::Guard, UNPARSED));
            trace.transcript.add_notice(UNPARSED);
            continue;
        }
        if calls.is_empty() {
            trace.answer = Some(Answer::Text(content));
            break;
        }
        let mut results = Vec::new();
        for (index, Call { id, name, arguments, .. }) in calls.iter_mut().enumerate() {
            let written = Some(arguments.trim()).filter(|text| !text.is_empty()).unwrap_or("{}");
            let parsed = serde_json::from_str::<Members>(written);
            let output = match &parsed {
                Ok(_) if !scenario.tools.contains_key(name) => {
                    Output::error("invalid", format!("There is no tool named `{name}`."))
                }
                Ok(_) => environment.call_as_written(name, written).await,
                Err(error) => Output::error(
                    "invalid",
                    format!("The arguments are not a JSON object: {error}."),
                ),
            };
            trace.transcript.add_result(transcript::written(name, written), &output);
            trace.add_call(scenario, name, parsed.as_ref().ok(), &output);
            // Servers refuse a history with broken arguments, or with no ids.
            *arguments = parsed.map_or("{}", |_| written).to_owned();
            if id.is_empty() {
                *id = format!("c{:04}{index:04}", trace.inferences);
            }
            results.push(Message::result(id, output.content, output.is_error));
        }
        messages.push(Message::model(content, calls));
        results.into_iter().for_each(|result| messages.push(result));
    }
    Ok(())
}

/// Waits for a failing backend just as a workflow does, so that its failures cost every arm the same.
async fn patient_reply(
    destination: &Destination,
    request: &Request,
) -> Result<Reply, BackendError> {
    let (recovery, mut waits) = (Recovery::default(), 0);
    loop {
        let error = match reply(destination, request).await {
            Err(error) if error.is_transient() => error,
            ended => return ended,
        };
        let delay = recovery.backend_delay(&error, waits).ok_or(error)?;
        tokio::time::sleep(delay).await;
        waits += 1;
    }
}

/// That of the first backend that gives one.
async fn reply(destination: &Destination, request: &Request) -> Result<Reply, BackendError> {
    let mut router = Router::without_client(destination, request).await?;
    loop {
        let reply = router.infer(Attempt::first(request)).await;
        if reply.is_ok() || !router.fail_over().await {
            return reply;
        }
    }
}

fn blame(error: &BackendError, is_proxy: bool) -> Error {
    let kind = match error {
        _ if error.is_overflow() => ErrorKind::ContextFull,
        BackendError::Refused(refusal) if is_proxy && refusal.status == GAVE_UP => {
            ErrorKind::InvalidReplies
        }
        _ => ErrorKind::Backend,
    };
    Error::new(kind, error.in_full())
}
