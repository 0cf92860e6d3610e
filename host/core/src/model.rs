//! The two ends of the guard loop: the model that it asks, and the client that listens.

use crate::watch::Seen;
use crate::{BackendInfo, Event, LazyMessage, Reply, Request, Text, Watch};

/// One inference: the request, and what the retries so far add to it.
#[derive(Clone, Copy)]
pub struct Attempt<'a> {
    /// The request as the preparers have left it.
    pub request: &'a Request,
    /// The refused replies and their nudges, to go after the request's messages.
    pub appended: &'a [LazyMessage],
    /// A JSON Schema for the whole reply. A backend that refuses it is asked again without.
    pub constraint: Option<&'a str>,
    /// Whether to turn the model's thinking off, if the backend has a switch for that.
    pub stops_thinking: bool,
    /// For a model that reads the whole reply at once to hand to [`Model::read_to_end`].
    pub watch: Option<&'a Watch<'a>>,
    /// What the plugins have done about the earlier attempts.
    pub events: &'a [Event],
    /// Phrases of the refusals that some preparer can avoid, in lower case.
    pub refusals: &'a [String],
}

impl<'a> Attempt<'a> {
    /// The first attempt, which adds nothing to `request`.
    pub fn first(request: &'a Request) -> Self {
        Self {
            request,
            appended: &[],
            constraint: None,
            stops_thinking: false,
            watch: None,
            events: &[],
            refusals: &[],
        }
    }
}

/// Whether a reply has ended.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Progress {
    /// More will come.
    Streaming,
    /// It is whole.
    Complete,
}

/// What it means that a retry got no reply.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum RetryFailure {
    /// The caller must get the error.
    Final,
    /// A reply that was only doubted can be delivered in its place.
    Unavailable,
    /// The request fitted the context and the retry does not, so the retries are spent.
    ContextFull,
}

/// The model that the guard loop asks. One value serves all attempts at one request.
pub trait Model: Send {
    /// Why no reply could be had.
    type Error: Send;

    /// What the preparers are told about the backend.
    fn backend(&self) -> BackendInfo;

    /// Whether the reply to `request` can be decoded under a schema. It cannot if the request has a constraint of its own,
    /// or once the backend has refused one.
    fn takes_constraint(&self, request: &Request) -> bool;

    /// Whether the guard may settle the turn with an earlier reply when a retry fails in this way.
    fn retry_failure(_error: &Self::Error) -> RetryFailure {
        RetryFailure::Final
    }

    /// Whether the backend's refusal of the latest attempt has changed what [`Self::backend`] tells, so that the request
    /// is worth preparing again.
    fn has_learnt(&self) -> bool {
        false
    }

    /// Moves to another backend if the latest attempt has found this one down, and says whether it has.
    fn fail_over(&mut self) -> impl Future<Output = bool> + Send {
        async { false }
    }

    /// Moves to a stronger model if one may take this request, and says whether it has.
    fn escalate(&mut self) -> impl Future<Output = bool> + Send {
        async { false }
    }

    /// Returns from the stronger model, which has failed.
    fn step_back(&mut self) {}

    /// Starts an inference.
    fn ask(&mut self, attempt: Attempt<'_>)
    -> impl Future<Output = Result<(), Self::Error>> + Send;

    /// Waits for more of the reply and appends it to `reply`.
    fn read(
        &mut self,
        reply: &mut Reply,
    ) -> impl Future<Output = Result<Progress, Self::Error>> + Send;

    /// Waits for all of the reply, or until `watch` stops it.
    fn read_to_end(
        &mut self,
        watch: Option<&Watch<'_>>,
    ) -> impl Future<Output = Result<Reply, Self::Error>> + Send {
        self.follow_to_end(watch, |_| {})
    }

    /// The same, and shows `on_growth` the reply each time that more has come.
    fn follow_to_end(
        &mut self,
        watch: Option<&Watch<'_>>,
        mut on_growth: impl FnMut(&Reply) + Send,
    ) -> impl Future<Output = Result<Reply, Self::Error>> + Send {
        async move {
            let (mut reply, mut seen) = (Reply::default(), Seen::default());
            while self.read(&mut reply).await? == Progress::Streaming {
                on_growth(&reply);
                if let Some(watch) = watch
                    && watch.stops(&reply, &mut seen).await
                {
                    break;
                }
            }
            Ok(reply)
        }
    }
}

/// A client that takes a streamed answer, and so may get text before the verdict.
pub trait Listener: Send {
    /// Sends text that cannot be taken back.
    fn send_text(&mut self, text: Text) -> impl Future<Output = ()> + Send;
}

/// Names the listener's type for callers that have none.
impl Listener for std::convert::Infallible {
    async fn send_text(&mut self, _: Text) {
        match *self {}
    }
}
