//! Chooses a backend for each attempt at a request.
//!
//! [`Routes`] finds a request's [`Destination`] by its model. A [`Router`] then serves that request as the guard loop's
//! model. It passes over the backends that are down, and hands the turn to a stronger one when the loop asks for that.

mod breaker;
mod config;
mod relay;
mod route;
mod routes;
mod upstream;

use std::sync::{Arc, Mutex, PoisonError};

use forgeguard_core::{
    Attempt, BackendInfo, Delivery, Model, Progress, Reply, Report, Request, RetryFailure, Tokens,
};
use http::StatusCode;
use serde_json::Value;

pub use self::breaker::{Breaker, BreakerSettings};
pub use self::config::{RouteConfig, Routing};
pub use self::relay::{Purpose, Relayed};
use self::route::holds;
pub use self::routes::{Destination, Routes, model_card};
pub use self::upstream::Lease;
use self::upstream::Upstream;
use crate::answer::{Author, FinalAnswer};
use crate::chat::usage;
use crate::exchange::Exchange;
use crate::{ApiError, BackendError, ClientRequest, Credentials, Response};

/// A request, bound to one backend of its route at a time.
pub struct Router {
    asker: Asker,
    leg: Leg,
    /// The route's own backend, while the stronger one has the turn.
    set_aside: Option<Box<Leg>>,
    /// Those of the route's own that this request has found wanting.
    passed_over: Vec<Arc<Upstream>>,
    /// Whether the latest attempt has met an outage.
    is_down: bool,
    /// Whether it only reads a copy of an answer, which tells nothing of a backend and must reach none.
    is_replaying: bool,
    /// The token counts of the backends that it has left.
    spent: Vec<(Arc<Upstream>, Vec<Value>)>,
    /// Follows `leg`, for a stream that is written while the router is in use.
    author: Option<Arc<Mutex<Author>>>,
}

/// What it takes to bind the request to a backend.
struct Asker {
    destination: Destination,
    client: Arc<ClientRequest>,
    credentials: Credentials,
}

/// The request's stay at one backend.
struct Leg {
    exchange: Exchange,
    upstream: Arc<Upstream>,
    lease: Option<Lease>,
}

impl Asker {
    async fn bind(&self, upstream: &Arc<Upstream>) -> Result<Leg, BackendError> {
        let Destination { route, model, .. } = &self.destination;
        let (lease, credentials) =
            (upstream.lease()?, route.credentials_for(upstream, &self.credentials));
        let (backend, client) = (Arc::clone(&upstream.backend), Arc::clone(&self.client));
        let exchange = Exchange::new(backend, client, model.as_deref(), credentials).await;
        let exchange =
            exchange.inspect_err(|error| _ = upstream.record(Some(error), &self.credentials))?;
        Ok(Leg { exchange, upstream: Arc::clone(upstream), lease: Some(lease) })
    }

    /// Binds it to the best backend that takes it. The error is the first one's.
    async fn bind_next(&self, passed_over: &mut Vec<Arc<Upstream>>) -> Result<Leg, BackendError> {
        let (route, mut first_error) = (&self.destination.route, None);
        while let Some(upstream) =
            route.next(|upstream| !holds(passed_over, upstream), &self.client.request.conversation)
        {
            let error = match self.bind(upstream).await {
                Ok(leg) => return Ok(leg),
                Err(error) => error,
            };
            // The request is at fault, and that is no reason to send it elsewhere.
            if !error.is_outage() && passed_over.is_empty() {
                return Err(error);
            }
            passed_over.push(Arc::clone(upstream));
            first_error.get_or_insert(error);
        }
        Err(first_error.unwrap_or_else(|| BackendError::Connection("no backend is left".into())))
    }
}

impl Router {
    /// Binds a client's request to a backend, which may have to be asked about its model.
    pub async fn new(
        destination: Destination,
        client: Arc<ClientRequest>,
        credentials: Credentials,
    ) -> Result<Self, BackendError> {
        let (asker, mut passed_over) = (Asker { destination, client, credentials }, Vec::new());
        Ok(Self {
            leg: asker.bind_next(&mut passed_over).await?,
            asker,
            set_aside: None,
            passed_over,
            is_down: false,
            is_replaying: false,
            spent: Vec::new(),
            author: None,
        })
    }

    /// For a request that the program itself has made.
    pub async fn without_client(
        destination: &Destination,
        request: &Request,
    ) -> Result<Self, BackendError> {
        let client = ClientRequest::internal(request.conversation.clone())?;
        Self::new(destination.clone(), client.into(), Credentials::default()).await
    }

    /// The request at the backend that has it now.
    pub fn exchange(&self) -> &Exchange {
        &self.leg.exchange
    }

    /// Asks once, with no guard.
    pub async fn infer(&mut self, attempt: Attempt<'_>) -> Result<Reply, BackendError> {
        self.ask(attempt).await?;
        self.read_to_end(attempt.watch).await
    }

    /// The backend's answer to the latest attempt, unread. While another backend could still take over, this waits
    /// for the answer to begin.
    pub async fn take_answer(&mut self) -> Result<Response, BackendError> {
        let mut answer = self.leg.exchange.take_answer();
        if self.has_spare()
            && let Ok(response) = &mut answer
            && let Err(error) = self.leg.exchange.await_start(response).await
        {
            answer = Err(error);
        }
        self.note(answer.as_ref().err());
        answer
    }

    /// Has the guard loop read what [`take_answer`](Self::take_answer) returned.
    pub fn reuse_as_first_attempt(&mut self, answer: Response) {
        self.leg.exchange.reuse_as_first_attempt(answer);
    }

    /// The same for a copy of an answer that the client has had.
    pub fn replay(&mut self, copy: Response) {
        self.is_replaying = true;
        self.reuse_as_first_attempt(copy);
    }

    /// The claim on the backend, for as long as a relayed answer needs it.
    pub fn take_lease(&mut self) -> Option<Lease> {
        self.leg.lease.take()
    }

    /// Whether a failure now would send the turn to another backend, so that waiting for this one is needless.
    pub fn has_spare(&self) -> bool {
        let is_spare =
            |other| !Arc::ptr_eq(other, &self.leg.upstream) && !holds(&self.passed_over, other);
        self.set_aside.is_some() || self.asker.destination.route.upstreams().any(is_spare)
    }

    /// Lets the backends that were passed over be tried again, and says whether there are any.
    pub fn start_over(&mut self) -> bool {
        !std::mem::take(&mut self.passed_over).is_empty()
    }

    /// Tells whose words are being streamed.
    pub fn follow_author(&mut self) -> impl Fn() -> Author + Send + use<> {
        let author = Arc::clone(self.author.insert(Mutex::new(self.leg.exchange.author()).into()));
        move || author.lock().unwrap_or_else(PoisonError::into_inner).clone()
    }

    /// The tokens of all attempts, in the form of Chat Completions.
    pub fn usage(&self) -> Option<Value> {
        let earlier = self.spent.iter().flat_map(|(_, counts)| counts);
        usage::total(earlier.chain(self.leg.exchange.token_counts()))
    }

    /// What the writer needs to end the answer with `delivery`.
    pub fn final_answer(&self, delivery: Delivery) -> FinalAnswer<'_> {
        self.leg.exchange.final_answer(delivery, self.usage())
    }

    /// Begins a guarded turn, which earns the route its share of an escalation.
    pub fn begin(&self) {
        self.asker.destination.stronger().inspect(|stronger| stronger.count_turn());
    }

    /// Ends it. This frees the backends, and notes in `report` what each has done.
    pub fn finish(&mut self, report: &mut Report) {
        (self.leg.lease, self.set_aside) = (None, None);
        for (upstream, mut tokens) in self.tokens() {
            let name = &upstream.backend.config.name;
            for (_, more) in report.backends.extract_if(.., |(own, _)| own == name) {
                tokens += more;
            }
            report.backends.push((Arc::clone(name), tokens));
        }
    }

    /// Those of each stay at a backend, in order.
    fn tokens(&self) -> impl Iterator<Item = (&Arc<Upstream>, Tokens)> {
        let earlier = self.spent.iter().map(|(upstream, counts)| (upstream, usage::sum(counts)));
        earlier.chain([(&self.leg.upstream, usage::sum(self.leg.exchange.token_counts()))])
    }

    fn note(&mut self, error: Option<&BackendError>) {
        if self.is_replaying {
            return;
        }
        let Leg { exchange, upstream, .. } = &self.leg;
        // A refusal from which the request can be mended shows that the backend is up.
        let error = error.filter(|_| !exchange.has_learnt());
        self.is_down = upstream.record(error, exchange.server().1);
        if let Some(error) = error.filter(|_| self.has_spare()) {
            tracing::warn!("backend `{}`: {error}", upstream.backend.config.name);
        }
    }

    /// A later backend has had neither the client's key nor perhaps its model, so the client could not mend these.
    fn blame(&self, error: BackendError) -> BackendError {
        let is_setup =
            error.status().is_some_and(|status| matches!(status.as_u16(), 401 | 403 | 404));
        if !is_setup || self.asker.destination.route.is_first(&self.leg.upstream) {
            return error;
        }
        let name = &self.leg.upstream.backend.config.name;
        let message = format_args!("`{name}` could not stand in: {}", error.in_full());
        ApiError::new(StatusCode::BAD_GATEWAY, "backend_error", message).into()
    }

    /// Returns the leg that it replaces.
    fn move_to(&mut self, leg: Leg) -> Leg {
        if let Some(author) = &self.author {
            *author.lock().unwrap_or_else(PoisonError::into_inner) = leg.exchange.author();
        }
        self.is_down = false;
        let mut left = std::mem::replace(&mut self.leg, leg);
        self.spent.push((Arc::clone(&left.upstream), left.exchange.take_token_counts()));
        left
    }
}

/// A request that is cancelled has cost its tokens too.
impl Drop for Router {
    fn drop(&mut self) {
        self.tokens().for_each(|(upstream, tokens)| upstream.count(tokens));
    }
}

impl Model for Router {
    type Error = BackendError;

    fn backend(&self) -> BackendInfo {
        self.leg.exchange.backend()
    }

    fn takes_constraint(&self, request: &Request) -> bool {
        self.leg.exchange.takes_constraint(request)
    }

    fn retry_failure(error: &BackendError) -> RetryFailure {
        if error.is_overflow() { RetryFailure::ContextFull } else { RetryFailure::Unavailable }
    }

    fn has_learnt(&self) -> bool {
        self.leg.exchange.has_learnt()
    }

    async fn fail_over(&mut self) -> bool {
        if !self.is_down || self.set_aside.is_some() {
            return false;
        }
        self.passed_over.push(Arc::clone(&self.leg.upstream));
        let next = Box::pin(self.asker.bind_next(&mut self.passed_over)).await;
        next.map(|leg| self.move_to(leg)).is_ok()
    }

    async fn escalate(&mut self) -> bool {
        let Some(stronger) = self.asker.destination.stronger() else { return false };
        let upstream = &stronger.upstream;
        if Arc::ptr_eq(upstream, &self.leg.upstream) || !upstream.is_up() || !stronger.spend() {
            return false;
        }
        match Box::pin(self.asker.bind(upstream)).await {
            Ok(leg) => {
                let mut own = self.move_to(leg);
                own.lease.iter_mut().for_each(Lease::give_way);
                self.set_aside = Some(own.into());
            }
            Err(error) => tracing::warn!("a turn is not escalated: {error}"),
        }
        self.set_aside.is_some()
    }

    fn step_back(&mut self) {
        if let Some(own) = self.set_aside.take() {
            self.move_to(*own);
        }
    }

    async fn ask(&mut self, attempt: Attempt<'_>) -> Result<(), BackendError> {
        self.is_down = false;
        if let Some(lease) = &mut self.leg.lease
            && lease.wait().await
            && self.has_spare()
        {
            self.is_down = true;
            return Err(BackendError::Connection("it went down while the request waited".into()));
        }
        let asked = self.leg.exchange.ask(attempt).await;
        asked.map_err(|error| self.blame(error)).inspect_err(|error| self.note(Some(error)))
    }

    async fn read(&mut self, reply: &mut Reply) -> Result<Progress, BackendError> {
        let progress = self.leg.exchange.read(reply).await;
        if !matches!(progress, Ok(Progress::Streaming)) {
            self.note(progress.as_ref().err());
        }
        progress
    }
}
