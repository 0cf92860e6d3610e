//! A request for a reply, in any protocol.
//!
//! When a client hangs up, hyper drops the handler or the response body. That drops the exchange,
//! which closes the backend's connection and so stops the generation.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use forgeguard_core::{
    Delivery, GuardError, Listener, Model, Outcome, PrepareError, Report, Request,
};
use forgeguard_llm::chat::ReasoningReplay;
use forgeguard_llm::protocol::messages::Messages;
use forgeguard_llm::{ApiError, BackendError, ClientRequest, Exchange, Protocol};
use http::StatusCode;

use crate::observed::Arrival;
use crate::queue::Slot;
use crate::response::{self, Response, backend_failed};
use crate::routes::Admitted;
use crate::usage::{self, Observation};
use crate::{Adaptations, Pipeline, Proxy, Served};

/// A request for the guard loop.
pub(crate) struct Job {
    proxy: Arc<Proxy>,
    pipeline: Arc<Pipeline>,
    request: Request,
    pub(crate) exchange: Exchange,
    arrival: Option<Arrival>,
    observation: Option<Observation>,
    slot: Slot,
    /// When its body was in, and how long it then took to read.
    start: Instant,
    reading: Duration,
}

impl Proxy {
    pub(crate) async fn chat(
        self: Arc<Self>,
        protocol: &'static dyn Protocol,
        body: &Bytes,
        admitted: Admitted<'_>,
    ) -> Result<Response, ApiError> {
        let Admitted { pipeline, credentials, caller, arrival, headers, mut slot } = admitted;
        let start = Instant::now();
        let client = ClientRequest::parse(protocol, body, &self.tools)?;
        let is_limited = caller.is_some_and(|caller| caller.allowed_tools.is_some());
        if is_limited && client.has_unchecked_tools() {
            return Err(ApiError::invalid_request(
                "this key has `allowed_tools`, and so may offer only function tools",
            ));
        }
        let Adaptations { prompted, ref answer_tool, reasoning_replay } = pipeline.adaptations;
        let mut request = client.request.clone();
        (request.facts.prompted, request.facts.caller) = (prompted, caller.cloned());
        answer_tool.iter().for_each(|tool| request.offer_answer_tool(tool));
        let (guardable, streams, has_tools) =
            (client.check_guardable(), client.stream, !request.tools.is_empty());
        let is_guarded = has_tools
            || is_limited
            || request.reply_format.is_some() && guardable.is_ok()
            || pipeline.guard.holds_replies()
            || reasoning_replay == Some(ReasoningReplay::None);
        let litellm_session = client.parameter::<String>("litellm_session_id").ok().flatten();
        let session = usage::header(headers, "x-claude-code-session-id")
            .map(|id| (id.to_owned(), "claude_code"));
        let session = session
            .or_else(|| Some((litellm_session.filter(|id| !id.trim().is_empty())?, "litellm")));

        let mut exchange = Exchange::new(Arc::clone(&self.backend), client, credentials.clone())
            .await
            .map_err(backend_failed)?;
        exchange.reasoning_replay = reasoning_replay;
        let (model, name) = (exchange.model().to_owned(), caller.map(|caller| caller.name.clone()));
        let observation = Observation { model, session, credentials, caller: name };
        let observation = Some(observation).filter(|_| !usage::is_from_subagent(headers));
        self.queue.line_up(&mut slot)?;
        if !is_guarded && exchange.is_native() {
            slot.wait().await;
            pipeline.guard.send(&request, &mut exchange).await.map_err(unguarded_failed)?;
            let answer = exchange.take_answer().map_err(backend_failed)?;
            if !streams || answer.is_stream() {
                return self.pass_on(answer, slot, observation).await.map_err(backend_failed);
            }
            // The client would read nothing out of a whole reply.
            exchange.reuse_as_first_attempt(answer);
        }
        guardable?;
        let mut job = Job {
            proxy: self,
            pipeline,
            request,
            exchange,
            arrival,
            observation,
            slot,
            start,
            reading: start.elapsed(),
        };
        if streams {
            return job.stream(protocol).await;
        }
        let (delivery, report) = job.run(None::<&mut Infallible>).await?;
        let body = job.exchange.writer().whole(job.exchange.final_answer(delivery));
        Ok(response::with_report(response::json(StatusCode::OK, body), &report))
    }

    pub(crate) async fn count_tokens(
        &self,
        body: &Bytes,
        admitted: Admitted<'_>,
    ) -> Result<Response, ApiError> {
        let client = ClientRequest::parse(&Messages, body, &self.tools)?;
        let mut request = client.request.clone();
        request.facts.caller = admitted.caller.cloned();
        let exchange = Exchange::new(Arc::clone(&self.backend), client, admitted.credentials)
            .await
            .map_err(backend_failed)?;
        // The backend may be the one that counts, and must get nothing that a preparer would hide.
        let prepared = admitted.pipeline.guard.prepare(&request, &exchange.backend()).await;
        let prepared = prepared.map_err(|error| unguarded_failed(error.into()))?;
        Ok(response::json(
            StatusCode::OK,
            exchange.count_tokens(&prepared).await.map_err(backend_failed)?.to_string(),
        ))
    }
}

fn unguarded_failed(error: GuardError<BackendError>) -> ApiError {
    guard_failed(error, &Report::default())
}

impl Job {
    pub(crate) fn keep_alive(&self) -> Duration {
        self.proxy.keep_alive
    }

    pub(crate) async fn run(
        &mut self,
        listener: Option<&mut impl Listener>,
    ) -> Result<(Delivery, Report), ApiError> {
        let ticket = self.proxy.dashboard.as_ref().map(|dashboard| dashboard.begin(&self.request));
        self.slot.wait().await;
        let mut report =
            Report { replies: self.pipeline.keeps_replies.then(Vec::new), ..Report::default() };
        let result = self
            .pipeline
            .guard
            .run(self.request.clone(), &mut self.exchange, listener, &mut report)
            .await;
        self.slot = Slot::default();
        if report.outcome != Outcome::Passed {
            let caller = self.request.facts.caller.as_ref().map(|caller| &*caller.name);
            tracing::info!(
                outcome = report.outcome.name(),
                attempts = report.attempts,
                caller,
                "{report}"
            );
        }
        let (result, usage) =
            (result.map_err(|error| guard_failed(error, &report)), self.exchange.usage());
        if result.is_ok() {
            self.proxy.usage.record(
                self.observation.take(),
                usage.as_ref().and_then(|usage| usage["prompt_tokens"].as_u64()),
            );
        }
        let (ended, dashboard_id) = (
            result.as_ref().map_err(|error| error.status.as_u16()),
            ticket.as_ref().map(|ticket| ticket.id),
        );
        if let Some(ticket) = ticket {
            let added = report.first_reply_at.map(|streamed| self.reading + streamed.elapsed());
            ticket.finish(&report, ended, self.start.elapsed(), added);
        }
        if let Some(arrival) = &self.arrival {
            self.pipeline.show(&Served {
                dashboard_id,
                ..arrival.served(&self.request, &report, usage, ended.map(Some))
            });
        }
        Ok((result?, report))
    }
}

pub(crate) fn guard_failed(error: GuardError<BackendError>, report: &Report) -> ApiError {
    let plugin_fault =
        |message| ApiError::new(StatusCode::INTERNAL_SERVER_ERROR, "plugin_fault", message);
    match error {
        GuardError::Model(error) => backend_failed(error),
        // What the guest printed is for the operator's log alone.
        GuardError::Validator(fault) => {
            plugin_fault(format!("validator `{}` failed, so the reply was withheld", fault.plugin))
        }
        GuardError::Prepare(PrepareError::Preparer { plugin, .. }) => {
            plugin_fault(format!("preparer `{plugin}` failed, so the request was not sent"))
        }
        GuardError::Prepare(error) => plugin_fault(error.to_string()),
        // Clients do not retry this status, which would only multiply the attempts.
        GuardError::Exhausted(ref problems) => {
            let cause = problems.first().map_or("", |problem| &problem.message);
            let message = format!("{error} in {} attempts: {cause}", report.attempts);
            let mut error =
                ApiError::new(StatusCode::UNPROCESSABLE_ENTITY, "retries_exhausted", message);
            error.headers.extend(response::report_headers(report));
            error
        }
    }
}
