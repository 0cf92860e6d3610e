//! A run's model: the backend, behind the slot, the backoff and the run's budgets.

use forgeguard_core::compaction::clip;
use forgeguard_core::{
    Action, Attempt, BackendInfo, Conversation, Message, Model, Progress, Reply, Request,
    RetryFailure, Source,
};
use forgeguard_llm::{BackendError, Breaker, Router};
use forgeguard_tools::{Error, ErrorKind};
use serde_json::json;

use crate::event::Observer;
use crate::slot::Ticket;
use crate::{Event, Hooks, Recovery};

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
            false => Self::Other(backend_error(error)),
        }
    }
}

pub(crate) fn backend_error(error: BackendError) -> Error {
    let status = error.status().map(|status| status.as_u16());
    let is_broken = matches!(error, BackendError::Malformed(_) | BackendError::Aborted(_));
    Error::new(ErrorKind::Backend, error.in_full())
        .with_details(json!({"status": status, "is_broken": is_broken}))
}

/// What all inferences of a run go through: the circuit breaker, the priority queue and the backoff.
#[derive(Clone, Copy)]
pub(crate) struct InferenceContext<'a> {
    pub(crate) breaker: &'a Breaker,
    pub(crate) ticket: Option<&'a Ticket<'a>>,
    pub(crate) recovery: &'a Recovery,
    pub(crate) observer: &'a Observer<'a>,
    pub(crate) hooks: &'a dyn Hooks,
    /// Whether compaction could still help. If not, a backend that is out of memory can only be waited for.
    pub(crate) can_shrink: bool,
}

impl InferenceContext<'_> {
    /// One whole reply, however many tries it takes. A failure is left to the guard loop if another backend can take
    /// over. `waits` counts the delays since the last reply.
    pub(crate) async fn infer(
        self,
        router: &mut Router,
        attempt: Attempt<'_>,
        waits: &mut usize,
    ) -> Result<Reply, Failure> {
        if let Some(failures) = self.breaker.failures_while_open() {
            let message = format_args!(
                "the circuit breaker is open: the backend has failed {failures} times in a row"
            );
            return Err(Failure::Other(Error::new(ErrorKind::Backend, message)));
        }
        loop {
            let answer = self.try_once(router, attempt).await;
            let needs_change = |error: &BackendError| {
                router.has_learnt() || error.is_overflow() && self.can_shrink
            };
            let error = match answer {
                Err(error) if error.is_transient() && !needs_change(&error) => error,
                answer => {
                    self.breaker.record(false);
                    *waits = 0;
                    return Ok(answer?);
                }
            };
            if router.has_spare() {
                return Err(error.into());
            }
            self.breaker.record(true);
            let delay = self.recovery.backend_delay(&error, *waits);
            let Some(delay) = delay.filter(|_| self.breaker.failures_while_open().is_none()) else {
                return Err(error.into());
            };
            (self.observer)(&Event::retrying(None, &error, delay));
            tokio::time::sleep(delay).await;
            *waits += 1;
            if router.start_over() {
                return Err(error.into());
            }
        }
    }

    /// One try. If a more urgent run cuts it short, it starts again after that run.
    pub(crate) async fn try_once(
        self,
        router: &mut Router,
        attempt: Attempt<'_>,
    ) -> Result<Reply, BackendError> {
        let Some(ticket) = self.ticket else { return self.whole_reply(router, attempt).await };
        loop {
            match ticket.in_turn(self.whole_reply(router, attempt)).await {
                Some(ended) => return ended,
                None => (self.observer)(&Event::Preempted {}),
            }
        }
    }

    async fn whole_reply(
        self,
        router: &mut Router,
        attempt: Attempt<'_>,
    ) -> Result<Reply, BackendError> {
        router.ask(attempt).await?;
        self.hooks.asking();
        let reply = router.follow_to_end(attempt.watch, |reply| self.hooks.replying(reply, false));
        reply.await.inspect(|reply| self.hooks.replying(reply, true))
    }
}

/// The model for one step. A reply is handed on only when it is whole, since it may be asked for again.
pub(crate) struct StepModel<'a> {
    pub(crate) inference_context: InferenceContext<'a>,
    pub(crate) router: Router,
    pub(crate) waits: usize,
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
    /// Each refused reply with its nudges, as the guard has written them and as the hooks have left them.
    pub(crate) refusals: Vec<[Vec<Message>; 2]>,
}

impl StepModel<'_> {
    /// What the retries add to the request. The hooks see each refusal once.
    async fn appended(
        &mut self,
        attempt: Attempt<'_>,
        unseen: &[forgeguard_core::Event],
    ) -> Conversation {
        let problems = unseen.iter().filter_map(|event| match &event.action {
            Action::Rejected(problem) => Some(problem),
            _ => None,
        });
        let (problems, mut appended): (Vec<_>, _) = (problems.collect(), Vec::new());
        let refusals = attempt.appended.chunk_by(|_, next| next.get().source != Source::Model);
        for (at, refusal) in refusals.map(<[_]>::to_vec).enumerate().collect::<Vec<_>>() {
            let written: Vec<_> = refusal.iter().map(|message| message.get().clone()).collect();
            // A stronger model has refusals of its own at the same places.
            if self.refusals.get(at).is_none_or(|[known, _]| *known != written) {
                let mut reworded = written.clone();
                self.inference_context.hooks.refused(&mut reworded, &problems).await;
                self.refusals.splice(at.., [[written, reworded]]);
            }
            appended.extend_from_slice(&self.refusals[at][1]);
        }
        appended.into_iter().collect()
    }
}

impl Model for StepModel<'_> {
    type Error = Failure;

    fn backend(&self) -> BackendInfo {
        self.router.backend()
    }

    fn takes_constraint(&self, request: &Request) -> bool {
        self.router.takes_constraint(request)
    }

    /// A run makes room itself when the context is full.
    fn retry_failure(_: &Failure) -> RetryFailure {
        RetryFailure::Unavailable
    }

    fn has_learnt(&self) -> bool {
        self.router.has_learnt()
    }

    async fn fail_over(&mut self) -> bool {
        let had_spare = self.router.has_spare();
        // If no spare can be reached, the backend has had none of its retries yet.
        let has_moved = self.router.fail_over().await || had_spare && !self.router.has_spare();
        // The model never saw the request, or never finished its reply.
        self.iterations -= u32::from(has_moved);
        has_moved
    }

    async fn escalate(&mut self) -> bool {
        self.iterations < self.max_iterations && self.router.escalate().await
    }

    fn step_back(&mut self) {
        self.router.step_back();
    }

    async fn ask(&mut self, attempt: Attempt<'_>) -> Result<(), Failure> {
        let unseen = &attempt.events[std::mem::replace(&mut self.shown, attempt.events.len())..];
        unseen.iter().for_each(|event| (self.inference_context.observer)(&Event::guarded(event)));
        // The model never saw a request that was refused for its shape.
        self.iterations -= u32::from(self.router.has_learnt());
        if self.iterations >= self.max_iterations {
            return Err(Failure::OutOfIterations);
        }
        let appended = fitted(self.appended(attempt, unseen).await, self.spare_bytes)
            .ok_or(Failure::NoRoom)?;
        self.iterations += 1;
        (self.inference_context.observer)(&Event::Asking {
            iteration: self.iterations,
            tokens: self.tokens,
        });
        self.reply = self
            .inference_context
            .infer(
                &mut self.router,
                Attempt { appended: appended.lazy_messages(), ..attempt },
                &mut self.waits,
            )
            .await?;
        Ok(())
    }

    async fn read(&mut self, reply: &mut Reply) -> Result<Progress, Failure> {
        reply.clone_from(&self.reply);
        Ok(Progress::Complete)
    }
}

/// The messages of a retry within `room` bytes, with the refused replies shortened if need be.
fn fitted(mut messages: Conversation, room: usize) -> Option<Conversation> {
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
