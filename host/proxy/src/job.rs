//! One guarded request, from the guard loop to the records of it.

use std::mem::take;
use std::sync::Arc;
use std::time::{Duration, Instant};

use forgeguard_core::{Delivery, Listener, Outcome, Report, Request};
use forgeguard_llm::protocol::responses::Keeper;
use forgeguard_llm::{ApiError, Claim, Router, Writer};

use crate::admission::Slot;
use crate::observed::Arrival;
use crate::recording::{Copying, Recording};
use crate::response::guard_failed;
use crate::usage::Asker;
use crate::{Pipeline, Proxy, dashboard};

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
    /// Whether the client has hung up on the answer that is judged in its copy.
    pub(crate) is_abandoned: bool,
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
        let mut recording = Recording::begin(self);
        let Recording { job, report, streamed, .. } = &mut recording;
        let Pipeline { guard, shadow, .. } = &*job.pipeline;
        let mut listener = listener.map(|listener| Copying(listener, streamed.as_mut()));
        job.router.begin();
        let result =
            guard.run(job.request.clone(), &mut job.router, listener.as_mut(), report).await;
        if let Some(shadow) = shadow {
            *report = Box::pin(crate::shadow::judge(shadow, &job.request, take(report))).await;
        }
        job.router.finish(report);
        job.slot = None;
        job.log(report);
        let result = result.map_err(|error| {
            let reason = dashboard::reason(&error);
            (guard_failed(error, report), reason)
        });
        if result.is_ok() {
            let observation = job.asker.take().map(|asker| asker.at(job.router.exchange()));
            let tokens = job.router.usage().and_then(|usage| usage["prompt_tokens"].as_u64());
            job.proxy.usage.record(observation, tokens);
        }
        let report = recording.finish(&result);
        result.map(|delivery| (delivery, report)).map_err(|(error, _)| error)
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
