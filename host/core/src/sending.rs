//! Gets a request accepted. If the backend refuses its shape, it is prepared again with what that has shown, and such a
//! try is no retry of the model.

use std::sync::Arc;

use crate::prepare::{Preparation, Prepared};
use crate::{
    Action, Attempt, BackendInfo, Chain, Event, GuardError, LazyMessage, Model, PrepareError,
    Report, Request, RetryFailure,
};

/// A server names one fault at a time.
const MAX_RESENDS: u32 = 10;
/// Each makes compaction cut deeper.
const MAX_OVERFLOWS: u32 = 3;

/// Sends the attempts at one request.
pub(crate) struct Sender<'a> {
    chain: &'a Chain,
    /// `None` if the caller sends the request itself.
    pub(crate) client: Option<&'a Request>,
    /// How often the backend has found the request too long, if it may be compacted.
    overflows: Option<u32>,
    pub(crate) prepared: Prepared,
}

impl<'a> Sender<'a> {
    pub(crate) async fn new(
        chain: &'a Chain,
        client: &'a Request,
        compacts: bool,
        backend: &BackendInfo,
        report: &mut Report,
    ) -> Result<Self, PrepareError> {
        let overflows = compacts.then_some(0);
        let prepared = prepare(chain, client, overflows, backend, report).await?;
        Ok(Self { chain, client: Some(client), overflows, prepared })
    }

    /// Prepares the request for another backend.
    pub(crate) async fn start_over(
        &mut self,
        backend: &BackendInfo,
        report: &mut Report,
    ) -> Result<(), PrepareError> {
        if let Some(client) = self.client {
            *self =
                Self::new(self.chain, client, self.overflows.is_some(), backend, report).await?;
        }
        Ok(())
    }

    /// For a request that the caller has sent as it is.
    pub(crate) fn unprepared(chain: &'a Chain, request: Request) -> Self {
        let prepared = Prepared { checked: Arc::new(request), sent: Request::default() };
        Self { chain, client: None, overflows: None, prepared }
    }

    /// Starts an inference. This fills in the `request`, `events` and `refusals` of `attempt`.
    pub(crate) async fn send<M: Model>(
        &mut self,
        model: &mut M,
        attempt: Attempt<'_>,
        report: &mut Report,
    ) -> Result<(), GuardError<M::Error>> {
        let mut resends = 0;
        loop {
            let whole = self.adapt_retry(attempt.appended, model, report).await?;
            let (request, appended) = whole
                .as_ref()
                .map_or((&self.prepared.sent, attempt.appended), |whole| (whole, &[]));
            let attempt = Attempt {
                request,
                appended,
                events: &report.events,
                refusals: &self.chain.refusals,
                ..attempt
            };
            let Err(error) = model.ask(attempt).await else {
                if resends > 0 {
                    report.record("guard", Action::Resent);
                }
                return Ok(());
            };
            let is_full = M::retry_failure(&error) == RetryFailure::ContextFull;
            match &mut self.overflows {
                _ if model.has_learnt() && resends < MAX_RESENDS => {}
                Some(count) if is_full && *count < MAX_OVERFLOWS => *count += 1,
                _ => return Err(GuardError::Model(error)),
            }
            let Some(client) = self.client else { return Err(GuardError::Model(error)) };
            let backend = model.backend();
            self.prepared =
                Box::pin(prepare(self.chain, client, self.overflows, &backend, report)).await?;
            resends += 1;
        }
    }

    /// The request with the messages of a retry in it, if those have had to be changed for the backend.
    async fn adapt_retry<M: Model>(
        &self,
        appended: &[LazyMessage],
        model: &mut M,
        report: &mut Report,
    ) -> Result<Option<Request>, PrepareError> {
        if appended.is_empty() || self.client.is_none() {
            return Ok(None);
        }
        let mut whole = self.prepared.sent.clone();
        whole.conversation.lazy_messages_mut().extend_from_slice(appended);
        let (before, backend, mut own) =
            (whole.conversation.clone(), model.backend(), Report::default());
        let mut preparation =
            Preparation { chain: self.chain, backend: &backend, report: &mut own };
        let mut checked = Request::clone(&self.prepared.checked);
        let adapted = Box::pin(preparation.adapt(&mut whole, &mut checked)).await;
        add_news(own, report);
        adapted.map(|()| Some(whole).filter(|whole| !whole.conversation.is_same(&before)))
    }
}

async fn prepare(
    chain: &Chain,
    client: &Request,
    overflows: Option<u32>,
    backend: &BackendInfo,
    report: &mut Report,
) -> Result<Prepared, PrepareError> {
    let mut own = Report::default();
    let prepared =
        Preparation { chain, backend, report: &mut own }.prepare(client, overflows).await;
    add_news(own, report);
    prepared
}

/// A request may be prepared several times, and what is done to it each time is reported once. Each fault counts.
fn add_news(own: Report, report: &mut Report) {
    for event in own.events {
        let is_same =
            |known: &Event| (&known.plugin, &known.action) == (&event.plugin, &event.action);
        if matches!(event.action, Action::Faulted(_)) || !report.events.iter().any(is_same) {
            tracing::debug!("{} {}", event.plugin, event.action);
            report.record(&event.plugin, event.action);
        }
    }
}
