//! One guarded request, from the guard loop to the records of it.

use std::sync::Arc;
use std::time::{Duration, Instant};

use forgeguard_core::{Delivery, GuardError, Listener, Outcome, Report, Request};
use forgeguard_llm::protocol::responses::Keeper;
use forgeguard_llm::{ApiError, Claim, Router, Writer};

use crate::admission::Slot;
use crate::observed::Arrival;
use crate::response::guard_failed;
use crate::usage::Asker;
use crate::{Pipeline, Proxy, Served};

/// A request for the guard loop.
pub(crate) struct Job {
    pub(crate) proxy: Arc<Proxy>,
    pub(crate) pipeline: Arc<Pipeline>,
    pub(crate) request: Request,
    pub(crate) router: Router,
    pub(crate) keeper: Option<Keeper>,
    pub(crate) arrival: Option<Arrival>,
    pub(crate) asker: Option<Asker>,
    pub(crate) traceparent: Option<String>,
    pub(crate) slot: Option<Slot>,
    pub(crate) _claims: [Claim; 2],
    /// When its body was in, and how long it then took to read.
    pub(crate) start: Instant,
    pub(crate) reading: Duration,
}

impl Job {
    pub(crate) fn writer(&mut self) -> Writer {
        let mut writer = self.router.exchange().writer();
        if let Some(keeper) = self.keeper.take() {
            writer.keep_with(keeper);
        }
        writer
    }

    pub(crate) async fn run(
        &mut self,
        listener: Option<&mut impl Listener>,
    ) -> Result<(Delivery, Report), ApiError> {
        let Pipeline { guard, shadow, keeps_replies, .. } = &*self.pipeline;
        let ticket = self.proxy.dashboard.as_ref().map(|dashboard| dashboard.begin(&self.request));
        let replies = (*keeps_replies || shadow.is_some()).then(Vec::new);
        let mut report = Report { replies, ..Report::default() };
        self.router.begin();
        let result = guard.run(self.request.clone(), &mut self.router, listener, &mut report).await;
        if let Some(shadow) = shadow {
            report = Box::pin(crate::shadow::judge(shadow, &self.request, report)).await;
        }
        self.router.finish(&mut report);
        self.slot = None;
        self.log(&report);
        let result = result.map_err(|error: GuardError<_>| guard_failed(error, &report));
        let usage = self.router.usage();
        if result.is_ok() {
            let observation = self.asker.take().map(|asker| asker.at(self.router.exchange()));
            let tokens = usage.as_ref().and_then(|usage| usage["prompt_tokens"].as_u64());
            self.proxy.usage.record(observation, tokens);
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

    fn log(&self, report: &Report) {
        if report.outcome != Outcome::Passed || report.backends.len() > 1 {
            tracing::info!(
                outcome = report.outcome.name(),
                attempts = report.attempts,
                backend = report.backend().map(|name| &**name),
                caller = self.request.facts.caller.as_ref().map(|caller| &*caller.name),
                traceparent = self.traceparent,
                "{report}"
            );
        }
    }
}
