//! A run's model: the backend, behind the slot, the backoff and the run's budgets.

use forgeguard_core::compaction::clip;
use forgeguard_core::{
    Attempt, BackendInfo, Conversation, LazyMessage, Message, Model, Progress, Reply, Request,
    RetryFailure, Source,
};
use forgeguard_llm::{BackendError, Exchange};
use forgeguard_tools::{Error, ErrorKind};

use crate::backoff::{Breaker, MAX_DELAY, delays};
use crate::event::Observer;
use crate::slot::Ticket;
use crate::{Event, Recovery};

/// What is left of a refused reply that would not fit whole. The nudge quotes what matters.
const REFUSED_BYTES: usize = 200;

pub(crate) enum Failure {
    /// The backend could not hold the conversation.
    Overflow(BackendError),
    /// With the messages of a retry it would pass its budget.
    NoRoom,
    OutOfIterations,
    Other(Error),
}

impl From<BackendError> for Failure {
    fn from(error: BackendError) -> Self {
        match error.is_overflow() {
            true => Self::Overflow(error),
            false => Self::Other(Error::new(ErrorKind::Backend, error.in_full())),
        }
    }
}

/// What all inferences of a run go through: the circuit breaker, the priority queue and the backoff.
#[derive(Clone, Copy)]
pub(crate) struct InferenceContext<'a> {
    pub(crate) breaker: &'a Breaker,
    pub(crate) ticket: Option<&'a Ticket<'a>>,
    pub(crate) recovery: &'a Recovery,
    pub(crate) observer: &'a Observer<'a>,
    /// Whether compaction could still help. If not, a backend that is out of memory can only be waited for.
    pub(crate) can_shrink: bool,
}

impl InferenceContext<'_> {
    /// One whole reply, however many tries it takes.
    pub(crate) async fn infer(
        self,
        exchange: &mut Exchange,
        attempt: Attempt<'_>,
    ) -> Result<Reply, Failure> {
        let mut delays = delays(self.recovery.backoff_ms, self.recovery.backend_retries);
        self.breaker.admit().map_err(Failure::Other)?;
        loop {
            let answer = self.try_once(exchange, attempt).await;
            let needs_change = |error: &BackendError| {
                exchange.has_learnt() || error.is_overflow() && self.can_shrink
            };
            let error = match answer {
                Err(error) if error.is_transient() && !needs_change(&error) => error,
                answer => {
                    self.breaker.record(false);
                    return Ok(answer?);
                }
            };
            self.breaker.record(true);
            let Some(delay) = delays.next().filter(|_| self.breaker.admit().is_ok()) else {
                return Err(error.into());
            };
            let delay = delay.max(error.retry_after().unwrap_or_default().min(MAX_DELAY));
            (self.observer)(&Event::retrying(None, &error, delay));
            tokio::time::sleep(delay).await;
        }
    }

    /// One try. If a more urgent run cuts it short, it starts again after that run.
    pub(crate) async fn try_once(
        self,
        exchange: &mut Exchange,
        attempt: Attempt<'_>,
    ) -> Result<Reply, BackendError> {
        let Some(ticket) = self.ticket else { return exchange.infer(attempt).await };
        loop {
            match ticket.in_turn(exchange.infer(attempt)).await {
                Some(ended) => return ended,
                None => (self.observer)(&Event::Preempted {}),
            }
        }
    }
}

/// The model for one step. A reply is handed on only when it is whole, since it may be asked for again.
pub(crate) struct StepModel<'a> {
    pub(crate) inference_context: InferenceContext<'a>,
    pub(crate) exchange: Exchange,
    /// The inferences of the run so far, retries included.
    pub(crate) iterations: u32,
    pub(crate) max_iterations: u32,
    /// The estimate for the first attempt.
    pub(crate) tokens: usize,
    /// What the messages of retries may take.
    pub(crate) spare_bytes: usize,
    pub(crate) reply: Reply,
    /// How many of the guard's events the observer has seen.
    pub(crate) shown: usize,
}

impl Model for StepModel<'_> {
    type Error = Failure;

    fn backend(&self) -> BackendInfo {
        self.exchange.backend()
    }

    fn takes_constraint(&self, request: &Request) -> bool {
        self.exchange.takes_constraint(request)
    }

    /// A run makes room itself when the context is full.
    fn retry_failure(_: &Failure) -> RetryFailure {
        RetryFailure::Unavailable
    }

    fn has_learnt(&self) -> bool {
        self.exchange.has_learnt()
    }

    async fn ask(&mut self, attempt: Attempt<'_>) -> Result<(), Failure> {
        let unseen = &attempt.events[std::mem::replace(&mut self.shown, attempt.events.len())..];
        unseen.iter().for_each(|event| (self.inference_context.observer)(&Event::guarded(event)));
        // The model never saw a request that was refused for its shape.
        self.iterations -= u32::from(self.exchange.has_learnt());
        if self.iterations >= self.max_iterations {
            return Err(Failure::OutOfIterations);
        }
        let appended = fitted(attempt.appended, self.spare_bytes).ok_or(Failure::NoRoom)?;
        self.iterations += 1;
        (self.inference_context.observer)(&Event::Asking {
            iteration: self.iterations,
            tokens: self.tokens,
        });
        self.reply = self
            .inference_context
            .infer(&mut self.exchange, Attempt { appended: appended.lazy_messages(), ..attempt })
            .await?;
        Ok(())
    }

    async fn read(&mut self, reply: &mut Reply) -> Result<Progress, Failure> {
        reply.clone_from(&self.reply);
        Ok(Progress::Complete)
    }
}

/// The messages of a retry within `room` bytes, with the refused replies shortened if need be.
fn fitted(appended: &[LazyMessage], room: usize) -> Option<Conversation> {
    let mut messages: Conversation = appended.iter().cloned().collect();
    if messages.bytes() > room {
        let replies = messages
            .lazy_messages_mut()
            .iter_mut()
            .filter(|message| message.get().source == Source::Model);
        replies.for_each(|reply| reply.edit(shorten));
    }
    Some(messages).filter(|messages| messages.bytes() <= room)
}

fn shorten(reply: &mut Message) {
    clip(&mut reply.text, REFUSED_BYTES);
    reply.clip_reasoning(REFUSED_BYTES);
    for call in reply.calls.iter_mut().filter(|call| call.arguments.len() > REFUSED_BYTES) {
        "{}".clone_into(&mut call.arguments);
    }
}
