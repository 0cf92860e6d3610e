//! The attempts that one request makes at a backend.

mod counting;
mod receiving;
mod unparsed;

use std::sync::Arc;

use bytes::Bytes;
use forgeguard_core::{
    Attempt, BackendInfo, Delivery, Model, Parameters, Progress, Reply, Request, RetryFailure,
};
use serde_json::{Value, json};

use self::receiving::Receiver;
use crate::answer::{FinalAnswer, Passthrough};
use crate::chat::{self, ReasoningReplay, usage};
use crate::outgoing::Outgoing;
use crate::{ApiError, Backend, BackendError, ClientRequest, Credentials, Response, Writer};

/// How servers say that they take no `response_format`, or not this schema.
const CONSTRAINT_REFUSALS: [u16; 4] = [400, 422, 500, 501];
/// The parameters with which a client constrains the reply itself, in one server or another.
const CONSTRAINT_PARAMETERS: [&str; 7] = [
    "grammar",
    "json_schema",
    "structured_outputs",
    "guided_json",
    "guided_regex",
    "guided_choice",
    "guided_grammar",
];

/// A client's request, bound to a backend. It is the guard loop's model.
pub struct Exchange {
    /// Limits the reasoning that the backend and the client are sent. With `None` they get all of it.
    pub reasoning_replay: Option<ReasoningReplay>,
    backend: Arc<Backend>,
    credentials: Credentials,
    client: ClientRequest,
    /// For the parameters that the request leaves out.
    defaults: Parameters,
    passthrough: Arc<Passthrough>,
    /// Reads the latest attempt's reply.
    receiver: Receiver,
    /// The token counts of the attempts before that one.
    earlier_usage: Vec<Value>,
    has_sent_tools: bool,
    is_constraint_refused: bool,
    /// The response to the first attempt, if that was sent as a relay.
    relayed: Option<Response>,
}

impl Exchange {
    /// Binds a client's request to the backend, which may have to be asked for its model's name.
    pub async fn new(
        backend: Arc<Backend>,
        client: ClientRequest,
        credentials: Credentials,
    ) -> Result<Self, BackendError> {
        let requested = Some(&*client.request.facts.model).filter(|model| !model.is_empty());
        let model = backend.model_override(requested, &credentials).await?;
        let model = model.unwrap_or_else(|| client.request.facts.model.clone());
        let exchange = Self {
            reasoning_replay: None,
            defaults: default_parameters(&backend, &client, &model),
            passthrough: Arc::new(Passthrough { model, ..Passthrough::default() }),
            backend,
            credentials,
            client,
            receiver: Receiver::default(),
            earlier_usage: Vec::new(),
            has_sent_tools: false,
            is_constraint_refused: false,
            relayed: None,
        };
        match exchange.client.native_feature.as_ref().filter(|_| !exchange.is_native()) {
            Some(feature) => Err(ApiError::cannot_carry(feature).into()),
            None => Ok(exchange),
        }
    }

    /// An exchange for a request that the program itself has made.
    pub async fn without_client(backend: &Arc<Backend>) -> Result<Self, BackendError> {
        let client = ClientRequest::internal()?;
        let streaming = Parameters::clone(&client.request.extra);
        let mut exchange = Self::new(Arc::clone(backend), client, Credentials::default()).await?;
        exchange.defaults.extend(streaming);
        Ok(exchange)
    }

    /// Whether the backend speaks the client's protocol, so that the client can read its answer as it is.
    pub fn is_native(&self) -> bool {
        let protocol = self.backend.config.kind.provider.protocol();
        protocol.is_some_and(|own| own.name() == self.client.protocol.name())
    }

    /// Sends a prepared request that needs no guard, and returns the backend's answer unread.
    pub async fn relay(&self, request: &Request) -> Result<Response, BackendError> {
        self.post(Attempt::first(request)).await
    }

    /// Has the guard loop read what [`relay`](Self::relay) returned.
    pub fn reuse_as_first_attempt(&mut self, answer: Response) {
        self.relayed = Some(answer);
    }

    /// Asks once, with no guard.
    pub async fn infer(&mut self, attempt: Attempt<'_>) -> Result<Reply, BackendError> {
        self.ask(attempt).await?;
        self.read_to_end(attempt.watch).await
    }

    /// The name that the backend is sent.
    pub fn model(&self) -> &str {
        &self.passthrough.model
    }

    /// The writer of the client's answer.
    pub fn writer(&self) -> Writer {
        let format = (self.client.new_format)(&self.client, Arc::clone(&self.passthrough));
        Writer { format, reasoning_replay: self.reasoning_replay, held_reasoning: String::new() }
    }

    /// The tokens of all attempts, in the form of Chat Completions.
    pub fn usage(&self) -> Option<Value> {
        usage::total(self.earlier_usage.iter().chain(&self.receiver.envelope.usage))
    }

    /// What the writer needs to end the answer with `delivery`.
    pub fn final_answer(&self, delivery: Delivery) -> FinalAnswer<'_> {
        let Receiver { envelope, translator, .. } = &self.receiver;
        let native = translator
            .as_ref()
            .filter(|_| self.is_native())
            .and_then(|reader| reader.native_reply());
        FinalAnswer { delivery, envelope, usage: self.usage(), native }
    }

    fn outgoing<'a>(&'a self, attempt: Attempt<'a>) -> Outgoing<'a> {
        Outgoing {
            attempt,
            client: &self.client,
            is_native: self.is_native(),
            model: self.model(),
            defaults: &self.defaults,
            reasoning_replay: self.reasoning_replay,
            thinking_switch: self.backend.capabilities().thinking_switch,
            window: self.backend.config.window,
            quirks: self.backend.quirks(self.model()),
        }
    }

    fn body(&self, attempt: Attempt<'_>) -> Result<Bytes, ApiError> {
        self.backend.config.kind.provider.write_request(&self.outgoing(attempt))
    }

    /// After a refusal that the provider knows, it remembers the quirk and sends the attempt once more.
    async fn post(&self, attempt: Attempt<'_>) -> Result<Response, BackendError> {
        let (provider, outgoing) = (self.backend.config.kind.provider, self.outgoing(attempt));
        let (route, body) = (provider.route(&outgoing), provider.write_request(&outgoing)?);
        let answer = self.backend.post_chat(&route, body.clone(), &self.credentials).await;
        let Err(BackendError::Refused(refusal)) = &answer else { return answer };
        let quirks = provider.quirks();
        let Some(quirk) = quirks.iter().find(|phrase| refusal.message().contains(*phrase)) else {
            return answer;
        };
        self.backend.learn(quirk, self.model());
        match self.body(attempt)? {
            fitted if fitted == body => answer,
            fitted => self.backend.post_chat(&route, fitted, &self.credentials).await,
        }
    }

    fn is_unparsed(&self, refusal: &ApiError) -> bool {
        self.has_sent_tools && unparsed::is_unparsed(refusal)
    }
}

fn default_parameters(backend: &Backend, client: &ClientRequest, model: &str) -> Parameters {
    let capabilities = backend.capabilities();
    let thinking = client.thinking.zip(capabilities.thinking_switch.split_first()).map(
        |(is_on, (name, inner))| {
            (*name, inner.iter().rfold(json!(is_on), |value, key| json!({*key: value})).to_string())
        },
    );
    let own =
        capabilities.default_parameters.iter().map(|(name, json)| (*name, (*json).to_owned()));
    let sampling = backend.config.sampling.of(Some(model)).into_iter().flatten();
    let all = sampling.map(|(name, value)| (&**name, value.to_string())).chain(own).chain(thinking);
    all.map(|(name, json)| (name.to_owned(), json.into())).collect()
}

impl Model for Exchange {
    type Error = BackendError;

    fn backend(&self) -> BackendInfo {
        let config = &self.backend.config;
        BackendInfo {
            kind: config.kind.name,
            model: self.model().to_owned(),
            context_tokens: config.window,
        }
    }

    fn takes_constraint(&self, request: &Request) -> bool {
        let format =
            request.extra.get("response_format").and_then(|json| serde_json::from_slice(json).ok());
        let has_own = format
            .is_some_and(|format: Value| !format.is_null() && format["type"] != "text")
            || CONSTRAINT_PARAMETERS.iter().any(|name| request.has_parameter(name));
        self.backend.capabilities().takes_constraint && !self.is_constraint_refused && !has_own
    }

    fn retry_failure(error: &BackendError) -> RetryFailure {
        if error.is_overflow() { RetryFailure::ContextFull } else { RetryFailure::Unavailable }
    }

    async fn ask(&mut self, attempt: Attempt<'_>) -> Result<(), BackendError> {
        let earlier = std::mem::take(&mut self.receiver).envelope;
        self.earlier_usage.extend(earlier.usage);
        self.has_sent_tools = !attempt.request.tools.is_empty();
        let answer = match self.relayed.take() {
            Some(answer) => Ok(answer),
            None => self.post(attempt).await,
        };
        let answer = match answer {
            Err(BackendError::Refused(refusal))
                if attempt.constraint.is_some()
                    && CONSTRAINT_REFUSALS.contains(&refusal.status.as_u16()) =>
            {
                tracing::info!(
                    "the backend answered {} to constrained decoding; asking without",
                    refusal.status
                );
                self.is_constraint_refused = true;
                self.post(Attempt { constraint: None, ..attempt }).await
            }
            answer => answer,
        };
        let passthrough = self.is_native().then(|| Arc::clone(&self.passthrough));
        self.receiver = match answer {
            Err(BackendError::Refused(refusal)) if self.is_unparsed(&refusal) => {
                Receiver::failed(refusal)
            }
            answer => {
                Receiver::new(answer?, self.backend.config.kind.provider.reply_reader(passthrough))
            }
        };
        // An earlier reply's calls may yet be the ones delivered.
        self.receiver.envelope.call_extras = earlier.call_extras;
        Ok(())
    }

    async fn read(&mut self, reply: &mut Reply) -> Result<Progress, BackendError> {
        let model = &self.passthrough.model;
        let progress = match self.receiver.read(&self.backend, model, reply).await {
            Err(BackendError::Refused(refusal)) if self.is_unparsed(&refusal) => {
                unparsed::complete(reply, &refusal);
                self.receiver
                    .envelope
                    .identity
                    .get_or_insert_with(|| chat::decode::made_up_identity(model));
                Progress::Complete
            }
            progress => progress?,
        };
        self.passthrough.learn(&self.receiver.envelope);
        Ok(progress)
    }
}
