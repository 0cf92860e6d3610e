//! A request for a reply, in any protocol.
//!
//! When a client hangs up, hyper drops the handler or the response body. That drops the router,
//! which closes the backend's connection and so stops the generation.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Instant;

use bytes::Bytes;
use forgeguard_core::{GuardError, Model, Report};
use forgeguard_llm::protocol::chat::Chat;
use forgeguard_llm::protocol::messages::Messages;
use forgeguard_llm::protocol::responses::{Owner, Responses};
use forgeguard_llm::{ApiError, BackendError, Protocol, Purpose, Router, traceparent};
use http::StatusCode;
use sha2::{Digest, Sha256};

use crate::job::Job;
use crate::response::{self, Response, backend_failed, guard_failed};
use crate::routes::Admitted;
use crate::usage::Asker;
use crate::{Pipeline, Proxy};

impl Proxy {
    pub(crate) async fn chat(
        self: Arc<Self>,
        protocol: &'static dyn Protocol,
        body: &Bytes,
        admitted: Admitted<'_>,
    ) -> Result<Response, ApiError> {
        let start = Instant::now();
        let resumed = (protocol.name() == Responses.name())
            .then(|| self.responses.resume(body, owner(&admitted)));
        let (resumed, keeper) = resumed.transpose()?.unzip();
        let whole = resumed.as_ref().unwrap_or(body);
        // A stored conversation has come in beside the body.
        let mut stored = self.budget.claim();
        stored.grow_for_request(if whole.len() == body.len() { 0 } else { whole.len() })?;
        let (client, structure) = match self.decode(protocol, whole) {
            // An observer leaves it to the backend to refuse a request.
            Err(_) if admitted.pipeline.shadow.is_some() && protocol.name() == Chat.name() => {
                let path = "/v1/chat/completions";
                return Box::pin(self.relay_post(path, body.clone(), Purpose::Inference, admitted))
                    .await;
            }
            decoded => decoded?,
        };
        let Admitted { pipeline, credentials, caller, arrival, headers, slot } = admitted;
        let is_limited = caller.is_some_and(|caller| caller.allowed_tools.is_some());
        if is_limited && client.has_unchecked_tools() {
            return Err(ApiError::invalid_request(
                "this key has `allowed_tools`, and so may offer only function tools",
            ));
        }
        let Pipeline { guard, shadow, answer_tool, .. } = &*pipeline;
        let mut request = client.request.clone();
        request.facts.caller = caller.cloned();
        answer_tool.iter().for_each(|tool| request.offer_answer_tool(tool));
        let (guardable, streams, is_observed) =
            (client.check_guardable(), client.stream, shadow.is_some());
        let is_guarded = !request.tools.is_empty()
            || is_limited
            || request.reply_format.is_some() && guardable.is_ok()
            || shadow.as_ref().unwrap_or(guard).holds_replies();

        let (asker, destination) =
            (Asker::of(&client, headers, caller), self.routes.find(client.model())?);
        let router = Router::new(destination, client.into(), credentials).await;
        let mut job = Box::new(Job {
            proxy: self,
            pipeline,
            request,
            router: router.map_err(backend_failed)?,
            keeper,
            arrival,
            asker,
            traceparent: traceparent(headers).map(str::to_owned),
            slot: Some(slot),
            _claims: [stored, structure],
            is_abandoned: false,
            start,
            reading: start.elapsed(),
        });
        if (!is_guarded || is_observed) && job.router.exchange().is_relayable() {
            let answer = job.unguarded_answer().await.map_err(unguarded_failed)?;
            // Another backend may have taken over, and a client that streams would read nothing out of a whole reply.
            if job.router.exchange().is_relayable() && (!streams || answer.is_stream()) {
                let is_judged = is_guarded && guardable.is_ok();
                return job.relay(answer, is_judged).await.map_err(backend_failed);
            }
            job.router.reuse_as_first_attempt(answer);
        }
        guardable?;
        if streams {
            return job.stream(protocol).await;
        }
        let (delivery, report) = job.run(None::<&mut Infallible>).await?;
        let body = job.writer().whole(job.router.final_answer(delivery));
        Ok(response::with_report(
            response::json(StatusCode::OK, job.proxy.budget.hold(body)),
            &report,
        ))
    }

    pub(crate) async fn count_tokens(
        &self,
        body: &Bytes,
        admitted: Admitted<'_>,
    ) -> Result<Response, ApiError> {
        let (client, _claim) = self.decode(&Messages, body)?;
        let mut request = client.request.clone();
        request.facts.caller = admitted.caller.cloned();
        let destination = self.routes.find(client.model())?;
        let exchange =
            destination.bind(client, admitted.credentials).await.map_err(backend_failed)?;
        // The backend may be the one that counts, and must get nothing that a preparer would hide.
        let mut report = Report::default();
        let prepared =
            admitted.pipeline.guard.prepare(&request, &exchange.backend(), &mut report).await;
        self.count_faults(&request, &report);
        let prepared = prepared.map_err(|error| unguarded_failed(error.into()))?;
        let counted = exchange.count_tokens(&prepared).await.map_err(backend_failed)?;
        Ok(response::json(StatusCode::OK, counted.to_string()))
    }
}

impl Job {
    /// The answer of the first backend that gives one.
    async fn unguarded_answer(
        &mut self,
    ) -> Result<forgeguard_llm::Response, GuardError<BackendError>> {
        loop {
            let mut report = Report::default();
            let sent = self.pipeline.guard.send(&self.request, &mut self.router, &mut report).await;
            self.proxy.count_faults(&self.request, &report);
            let error = match sent {
                Ok(()) => match self.router.take_answer().await {
                    Ok(answer) => return Ok(answer),
                    Err(error) => GuardError::Model(error),
                },
                Err(error) => error,
            };
            if !self.router.fail_over().await {
                return Err(error);
            }
        }
    }
}

/// The caller, or with no callers the key that the client has for the backend.
fn owner(Admitted { caller, credentials, .. }: &Admitted<'_>) -> Owner {
    let name = caller.map(|caller| caller.name.as_bytes());
    Sha256::digest(name.or(credentials.tokens().next()).unwrap_or_default()).into()
}

fn unguarded_failed(error: GuardError<BackendError>) -> ApiError {
    guard_failed(error, &Report::default())
}
