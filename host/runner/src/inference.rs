//! A run's model: the backend, behind the slot, the backoff and the run's budgets.

use forgeguard_core::{Ask, Message, Model, Progress, Reply, RetryFailure};
use forgeguard_llm::{BackendError, Exchange};
use forgeguard_tools::{Error, ErrorKind};

use crate::backoff::{Breaker, MAX_DELAY, delays};
use crate::conversation::{IMAGE_BYTES, MARKUP_BYTES, clip};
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

/// What all inferences of a run go through.
#[derive(Clone, Copy)]
pub(crate) struct InferenceContext<'a> {
    pub(crate) breaker: &'a Breaker,
    pub(crate) ticket: Option<&'a Ticket<'a>>,
    pub(crate) recovery: &'a Recovery,
    pub(crate) observer: &'a Observer<'a>,
    /// If not, a backend that is out of memory can only be waited for.
    pub(crate) can_shrink: bool,
}

impl InferenceContext<'_> {
    /// One whole reply, however many tries it takes.
    pub(crate) async fn infer(
        self,
        exchange: &mut Exchange,
        ask: Ask<'_>,
    ) -> Result<Reply, Failure> {
        let mut delays = delays(self.recovery.backoff_ms, self.recovery.backend_retries);
        self.breaker.admit().map_err(Failure::Other)?;
        loop {
            let error = match self.try_once(exchange, ask).await {
                Err(error) if error.is_passing() && !(error.is_overflow() && self.can_shrink) => {
                    error
                }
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
        ask: Ask<'_>,
    ) -> Result<Reply, BackendError> {
        let Some(ticket) = self.ticket else { return fetch(exchange, ask).await };
        loop {
            match ticket.in_turn(fetch(exchange, ask)).await {
                Some(ended) => return ended,
                None => (self.observer)(&Event::Preempted {}),
            }
        }
    }
}

async fn fetch(exchange: &mut Exchange, ask: Ask<'_>) -> Result<Reply, BackendError> {
    exchange.ask(ask).await?;
    let mut reply = Reply::default();
    while exchange.read(&mut reply).await? == Progress::Streaming {}
    Ok(reply)
}

/// The model for one step. A reply is handed on only when it is whole, since it may be asked for again.
pub(crate) struct StepModel<'a> {
    pub(crate) inference_context: InferenceContext<'a>,
    pub(crate) exchange: Exchange,
    /// Of the run, retries included.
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

    fn tool_messages(&self) -> Vec<Message> {
        self.exchange.tool_messages()
    }

    fn takes_constraint(&self) -> bool {
        self.exchange.takes_constraint()
    }

    /// A run makes room itself when the context is full.
    fn retry_failure(_: &Failure) -> RetryFailure {
        RetryFailure::Unavailable
    }

    async fn ask(&mut self, ask: Ask<'_>) -> Result<(), Failure> {
        let unseen = &ask.events[std::mem::replace(&mut self.shown, ask.events.len())..];
        unseen.iter().for_each(|event| (self.inference_context.observer)(&Event::guarded(event)));
        if self.iterations >= self.max_iterations {
            return Err(Failure::OutOfIterations);
        }
        let appended = fitted(ask.appended, self.spare_bytes).ok_or(Failure::NoRoom)?;
        self.iterations += 1;
        (self.inference_context.observer)(&Event::Asking {
            iteration: self.iterations,
            tokens: self.tokens,
        });
        self.reply = self
            .inference_context
            .infer(&mut self.exchange, Ask { appended: &appended, ..ask })
            .await?;
        Ok(())
    }

    async fn read(&mut self, reply: &mut Reply) -> Result<Progress, Failure> {
        reply.clone_from(&self.reply);
        Ok(Progress::Complete)
    }
}

/// The messages of a retry within `room`, with the refused replies shortened if need be.
fn fitted(appended: &[Message], room: usize) -> Option<Vec<Message>> {
    let bytes = |message: &Message| match message {
        Message::User(content) | Message::Result { content, .. } => content.len() + MARKUP_BYTES,
        Message::Images(images) => images.len() * IMAGE_BYTES,
        Message::Assistant { content, calls } => {
            content.len()
                + calls.iter().map(|call| call.arguments.len() + MARKUP_BYTES).sum::<usize>()
                + MARKUP_BYTES
        }
    };
    let fits = |messages: &Vec<Message>| messages.iter().map(bytes).sum::<usize>() <= room;
    let mut messages = appended.to_vec();
    if fits(&messages) {
        return Some(messages);
    }
    for message in &mut messages {
        if let Message::Assistant { content, calls } = message {
            clip(content, REFUSED_BYTES);
            for call in calls.iter_mut().filter(|call| call.arguments.len() > REFUSED_BYTES) {
                "{}".clone_into(&mut call.arguments);
            }
        }
    }
    Some(messages).filter(fits)
}
