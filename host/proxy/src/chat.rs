//! `POST /v1/chat/completions`.
//!
//! When a client hangs up, hyper drops the handler or the response body. That drops the exchange,
//! which closes the backend's connection and so stops the generation.

use std::convert::Infallible;
use std::sync::Arc;

use bytes::Bytes;
use forgeguard_core::{Delivery, GuardError, Listener, Outcome, Report, Text, Turn};
use forgeguard_llm::chat::{EventWriter, Exchange, Request};
use forgeguard_llm::{ApiError, BackendError, Credentials};
use futures_util::{StreamExt, stream};
use http::StatusCode;
use serde::de::IgnoredAny;
use tokio::sync::{OwnedSemaphorePermit, mpsc};

use crate::observed::Arrival;
use crate::response::{self, Response, backend_failed};
use crate::{Guarding, Proxy};

type BackendTurn = Option<OwnedSemaphorePermit>;

impl Proxy {
    pub(crate) async fn chat(
        &self,
        guarding: Arc<Guarding>,
        body: Bytes,
        credentials: Credentials,
        arrival: Option<Arrival>,
    ) -> Result<Response, ApiError> {
        let request = Request::parse(body, &self.tools, &guarding.adaptations)?;
        let is_guarded = request.needs_guard() || guarding.guard.holds_replies();
        let turn = is_guarded.then(|| request.turn()).transpose()?;
        let streams = request.stream;
        let backend_turn = match &self.backend_turn {
            Some(queue) => Arc::clone(queue).acquire_owned().await.ok(),
            None => None,
        };
        let exchange = Exchange::new(Arc::clone(&self.backend), request, credentials).await;
        let mut exchange = exchange.map_err(backend_failed)?;
        match turn {
            None => relay(exchange, backend_turn).await.map_err(backend_failed),
            Some(turn) if streams => guarding.stream(turn, exchange, backend_turn, arrival).await,
            Some(turn) => {
                let (delivery, report) = guarding
                    .run_guard(turn, &mut exchange, None::<&mut Infallible>, arrival)
                    .await?;
                Ok(response::with_report(
                    response::json(StatusCode::OK, exchange.whole(delivery)),
                    &report,
                ))
            }
        }
    }
}

impl Guarding {
    async fn run_guard(
        &self,
        turn: Turn,
        exchange: &mut Exchange,
        listener: Option<&mut impl Listener>,
        arrival: Option<Arrival>,
    ) -> Result<(Delivery, Report), ApiError> {
        let mut report = Report::default();
        let result = self.guard.run(turn, exchange, listener, &mut report).await;
        if report.outcome != Outcome::Passed {
            tracing::info!("{report}");
        }
        let result = result.map_err(|error| guard_failed(error, &report));
        if let Some((observer, arrival)) = self.observer.as_ref().zip(arrival) {
            let result = result.as_ref().map(Some).map_err(|error| error.status.as_u16());
            observer(&arrival.served(&report, exchange.usage(), result));
        }
        Ok((result?, report))
    }

    /// The head waits for the first event, so that an early failure still gets its own status.
    async fn stream(
        self: Arc<Self>,
        turn: Turn,
        mut exchange: Exchange,
        backend_turn: BackendTurn,
        arrival: Option<Arrival>,
    ) -> Result<Response, ApiError> {
        let (sender, mut parts) = mpsc::channel(1);
        let mut outlet = Outlet { writer: exchange.event_writer(), sender: sender.clone() };
        tokio::spawn(async move {
            let result = tokio::select! {
                result = self.run_guard(turn, &mut exchange, Some(&mut outlet), arrival) => result,
                () = sender.closed() => return,
            };
            drop(backend_turn);
            let last = result.map(|(delivery, report)| Part {
                events: exchange.last_events(&mut outlet.writer, delivery),
                report: Some(report),
            });
            // A client that has left is owed nothing.
            let _ = sender.send(last).await;
        });
        let crashed = || {
            ApiError::new(StatusCode::INTERNAL_SERVER_ERROR, "internal_error", "the guard stopped")
        };
        let first = parts.recv().await.ok_or_else(crashed)??;
        let rest = stream::poll_fn(move |context| parts.poll_recv(context));
        let rest = rest
            .map(|part| part.map_or_else(|error| EventWriter::error(&error), |part| part.events));
        let response = response::events(
            stream::iter([first.events]).chain(rest).map(|events| Ok(events.into())),
        );
        Ok(first.report.iter().fold(response, response::with_report))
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
        GuardError::Unworded(error) => plugin_fault(error.to_string()),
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

/// Some events of a stream. The last part has the report.
struct Part {
    events: String,
    report: Option<Report>,
}

struct Outlet {
    writer: EventWriter,
    sender: mpsc::Sender<Result<Part, ApiError>>,
}

impl Listener for Outlet {
    async fn hear(&mut self, text: Text) {
        // If the client has left, the task that runs the guard is about to notice.
        let _ = self.sender.send(Ok(Part { events: self.writer.text(text), report: None })).await;
    }
}

/// Passes on, byte for byte, the answer to a request in which there is nothing to guard.
async fn relay(exchange: Exchange, backend_turn: BackendTurn) -> Result<Response, BackendError> {
    let answer = exchange.relay().await?;
    if !answer.is_event_stream() {
        let body = answer.bytes().await?;
        return match serde_json::from_slice::<IgnoredAny>(&body) {
            Ok(_) => Ok(response::json(StatusCode::OK, body)),
            Err(error) => Err(BackendError::Malformed(error.to_string())),
        };
    }
    Ok(response::events(stream::try_unfold(
        (answer, backend_turn),
        async |(mut answer, backend_turn)| {
            let chunk = answer.chunk().await.inspect_err(|error| tracing::warn!("{error}"))?;
            Ok(chunk.map(|chunk| (chunk, (answer, backend_turn))))
        },
    )))
}
