//! Sees to it that a guarded request is recorded, however it ends.

use forgeguard_core::{Delivery, Listener, Report, Text};
use forgeguard_llm::ApiError;

use crate::Served;
use crate::dashboard::{End, Ending, Ticket};
use crate::job::Job;

/// A job under way. If it is dropped unfinished, the client has hung up.
pub(crate) struct Recording<'a> {
    pub(crate) job: &'a mut Job,
    pub(crate) report: Report,
    /// What the client has been sent so far, if the pipeline keeps replies.
    pub(crate) streamed: Option<Text>,
    ticket: Option<Ticket>,
    is_finished: bool,
}

/// Keeps a copy of what a listener is sent, if there is a place for one.
pub(crate) struct Copying<'a, L>(pub(crate) &'a mut L, pub(crate) Option<&'a mut Text>);

impl<L: Listener> Listener for Copying<'_, L> {
    fn send_text(&mut self, text: Text) -> impl Future<Output = ()> + Send {
        if let Some(copy) = &mut self.1 {
            copy.prose += &text.prose;
            copy.reasoning += &text.reasoning;
        }
        self.0.send_text(text)
    }
}

impl<'a> Recording<'a> {
    pub(crate) fn begin(job: &'a mut Job) -> Self {
        let keeps_replies = job.pipeline.keeps_replies;
        let replies = (keeps_replies || job.pipeline.shadow.is_some()).then(Vec::new);
        Self {
            report: Report { replies, ..Report::default() },
            streamed: keeps_replies.then(Text::default),
            ticket: job.proxy.dashboard.as_ref().map(|dashboard| dashboard.begin(&job.request)),
            is_finished: false,
            job,
        }
    }

    /// An error comes with its [`reason`](crate::dashboard::reason).
    pub(crate) fn finish(mut self, result: &Result<Delivery, (ApiError, String)>) -> Report {
        match result {
            Ok(delivery) => self.record(Ending::Delivered(&delivery.calls), Ok(Some(delivery))),
            Err((error, _)) if self.job.is_abandoned => self.record(Ending::Cancelled, Err(error)),
            Err((error, reason)) => {
                self.record(Ending::Failed(error.status.as_u16(), reason), Err(error))
            }
        }
        std::mem::take(&mut self.report)
    }

    fn record(&mut self, ending: Ending<'_>, result: Result<Option<&Delivery>, &ApiError>) {
        self.is_finished = true;
        let Job { pipeline, request, router, arrival, start, reading, .. } = &*self.job;
        let (report, ticket) = (&self.report, self.ticket.as_ref());
        if let Some(ticket) = ticket {
            let added = report.first_reply_at.map(|whole| *reading + whole.elapsed());
            ticket.finish(&End { request, report, ending, total: start.elapsed(), added });
        }
        if let Some(arrival) = arrival {
            let prose = self.streamed.take().map(|streamed| {
                router.exchange().author().whole_prose(streamed, result.ok().flatten())
            });
            pipeline.show(&Served {
                ticket,
                prose: prose.as_deref(),
                is_cancelled: matches!(result, Ok(None)),
                ..arrival.served(request, report, router.usage(), result)
            });
        }
    }
}

impl Drop for Recording<'_> {
    fn drop(&mut self) {
        if !self.is_finished {
            self.job.router.finish(&mut self.report);
            self.record(Ending::Cancelled, Ok(None));
        }
    }
}
