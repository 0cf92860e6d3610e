//! The attempts that one request makes at a backend.

mod counting;
mod learning;
mod output_limit;
mod receiving;
mod unparsed;

use std::sync::Arc;

use forgeguard_core::{
    Attempt, BackendInfo, Delivery, Parameters, Progress, Reply, Request, ToolSupport,
};
use serde_json::{Value, json};

use self::learning::REFUSAL_STATUSES;
use self::receiving::Receiver;
use crate::answer::{Author, FinalAnswer, Passthrough};
use crate::chat::{self, ReasoningReplay};
use crate::error::CONTEXT_SIZE_LEADS;
use crate::outgoing::Outgoing;
use crate::provider::HIDES_TOOLS_UNDER_NONE;
use crate::{
    ApiError, Backend, BackendError, ClientRequest, Credentials, Profile, RequestBody, Response,
    Writer,
};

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

/// A client's request, bound to a backend.
pub struct Exchange {
    /// Limits the reasoning that the backend and the client are sent. With `None` they get all of it.
    reasoning_replay: Option<ReasoningReplay>,
    backend: Arc<Backend>,
    credentials: Credentials,
    client: Arc<ClientRequest>,
    /// For the parameters that the request leaves out.
    defaults: Parameters,
    /// What is known about the model. What this request adds is shared only once the backend has accepted the request.
    profile: Arc<Profile>,
    has_learnt: bool,
    has_unshared_lessons: bool,
    /// Whether a lesson is too doubtful to be shared.
    is_private: bool,
    /// The latest body that was refused. It is not sent again if preparing it anew has changed nothing.
    refused: Option<(RequestBody, Box<ApiError>)>,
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
    /// `model` is the one that the request is for. The backend may have to be asked for its own name of it.
    pub(crate) async fn new(
        backend: Arc<Backend>,
        client: Arc<ClientRequest>,
        model: Option<&str>,
        credentials: Credentials,
    ) -> Result<Self, BackendError> {
        let renamed = backend.model_override(model, &credentials).await?;
        let (model, config) =
            (renamed.or(model.map(str::to_owned)).unwrap_or_default(), &backend.config);
        let exchange = Self {
            // A run keeps its own reasoning.
            reasoning_replay: config.reasoning_replay.filter(|_| client.body.is_some()),
            profile: match config.is_verbatim {
                true => Arc::default(),
                false => backend.profile(&model, &credentials).await,
            },
            has_learnt: false,
            has_unshared_lessons: false,
            is_private: false,
            refused: None,
            defaults: default_parameters(&backend, &client, &model),
            passthrough: Arc::new(Passthrough {
                model,
                backend: Arc::clone(&config.name),
                ..Passthrough::default()
            }),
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

    /// Its backend, and the credentials that that is sent.
    pub fn server(&self) -> (&Arc<Backend>, &Credentials) {
        (&self.backend, &self.credentials)
    }

    /// Whether the client can be given the backend's answer as it is.
    pub fn is_relayable(&self) -> bool {
        self.is_native() && self.reasoning_replay != Some(ReasoningReplay::None)
    }

    /// Whether the backend speaks the client's protocol.
    fn is_native(&self) -> bool {
        let protocol = self.backend.config.kind.provider.protocol();
        protocol.is_some_and(|own| own.name() == self.client.protocol.name())
    }

    /// The backend's answer to the latest attempt, unread.
    pub(crate) fn take_answer(&mut self) -> Result<Response, BackendError> {
        self.receiver.take_response()
    }

    /// Waits for `answer` to begin. A stream may yet begin with the news that the backend is overloaded.
    pub(crate) async fn await_start(&self, answer: &mut Response) -> Result<(), BackendError> {
        let is_stream = answer.is_stream();
        let start = String::from_utf8_lossy(answer.read_ahead().await?);
        let first =
            start.trim_start().trim_start_matches("data:").lines().next().filter(|_| is_stream);
        let first: Value =
            first.and_then(|json| serde_json::from_str(json).ok()).unwrap_or_default();
        let error = first.get("error").filter(|error| !error.is_null());
        let error = error.map(|error| self.backend.reported(error, &first.to_string()));
        error.filter(BackendError::is_outage).map_or(Ok(()), Err)
    }

    /// Has the guard loop read what [`take_answer`](Self::take_answer) returned.
    pub(crate) fn reuse_as_first_attempt(&mut self, answer: Response) {
        self.relayed = Some(answer);
    }

    /// The name that the backend is sent.
    pub fn model(&self) -> &str {
        &self.passthrough.model
    }

    /// The writer of the client's answer.
    pub fn writer(&self) -> Writer {
        let format = (self.client.new_format)(&self.client, Arc::clone(&self.passthrough));
        Writer { format, author: self.author(), held_reasoning: String::new() }
    }

    /// Whose words the writer is given.
    pub fn author(&self) -> Author {
        Author {
            passthrough: Arc::clone(&self.passthrough),
            reasoning_replay: self.reasoning_replay,
        }
    }

    /// Those of each attempt, in the form of Chat Completions.
    pub(crate) fn token_counts(&self) -> impl Iterator<Item = &Value> + Clone {
        self.earlier_usage.iter().chain(&self.receiver.envelope.usage)
    }

    pub(crate) fn take_token_counts(&mut self) -> Vec<Value> {
        self.earlier_usage.drain(..).chain(self.receiver.envelope.usage.take()).collect()
    }

    pub(crate) fn final_answer(&self, delivery: Delivery, usage: Option<Value>) -> FinalAnswer<'_> {
        let Receiver { envelope, translator, .. } = &self.receiver;
        let native = translator
            .as_ref()
            .filter(|_| self.is_native())
            .and_then(|reader| reader.native_reply());
        FinalAnswer { delivery, envelope, usage, native }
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
            hides_tools_under_none: self.profile.quirks.contains(&HIDES_TOOLS_UNDER_NONE),
        }
    }

    fn body(&self, attempt: Attempt<'_>) -> Result<RequestBody, ApiError> {
        self.backend.config.kind.provider.write_request(&self.outgoing(attempt))
    }

    async fn post(&mut self, attempt: Attempt<'_>) -> Result<Response, BackendError> {
        let fitted = self
            .profile
            .shared_limit
            .and_then(|tokens| output_limit::within(attempt.request, tokens));
        let attempt = Attempt { request: fitted.as_ref().unwrap_or(attempt.request), ..attempt };
        let answer = self.post_as_it_is(attempt).await;
        let Err(BackendError::Refused(refusal)) = &answer else { return answer };
        let lowered = output_limit::after_refusal(attempt.request, refusal);
        let Some(lowered) = lowered.filter(|_| !self.backend.config.is_verbatim) else {
            return answer;
        };
        let context_tokens =
            refusal.context_tokens().filter(|_| !self.has_said(&CONTEXT_SIZE_LEADS));
        let answer = Box::pin(self.post_as_it_is(Attempt { request: &lowered, ..attempt })).await?;
        tracing::debug!("lowered `max_tokens` to what the context has left");
        Arc::make_mut(&mut self.profile).shared_limit = context_tokens;
        self.has_unshared_lessons = true;
        Ok(answer)
    }

    async fn post_as_it_is(&mut self, attempt: Attempt<'_>) -> Result<Response, BackendError> {
        let (provider, outgoing) = (self.backend.config.kind.provider, self.outgoing(attempt));
        let (route, body) = (provider.route(&outgoing), provider.write_request(&outgoing)?);
        if let Some((_, refusal)) =
            self.refused.take().filter(|(refused, _)| self.has_learnt && *refused == body)
        {
            return Err(BackendError::Refused(refusal));
        }
        let answer = self.backend.post(&route, body.clone(), &self.credentials).await;
        if let Err(BackendError::Refused(refusal)) = &answer {
            self.refused = Some((body, refusal.clone()));
        }
        answer
    }

    /// Ollama lets a request choose the size of its context.
    fn requested_context(&self) -> Option<u64> {
        self.profile.trained_tokens?;
        let parameter = |name| {
            let own = || self.client.ollama_parameters.get(name).cloned();
            self.client.parameter::<Value>(name).ok().flatten().or_else(own)
        };
        parameter("num_ctx").or_else(|| parameter("options")?.get("num_ctx").cloned())?.as_u64()
    }

    fn replace_receiver(&mut self, receiver: Receiver) {
        let earlier = std::mem::replace(&mut self.receiver, receiver).envelope;
        self.earlier_usage.extend(earlier.usage);
        // An earlier reply's calls may yet be the ones delivered.
        self.receiver.envelope.call_extras = earlier.call_extras;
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
    let own = capabilities.default_parameters.iter().filter(|_| !backend.config.is_verbatim);
    let own = own.map(|(name, json)| (*name, (*json).to_owned()));
    let sampling = backend.config.sampling.of(Some(model)).into_iter().flatten();
    let all = sampling.map(|(name, value)| (&**name, value.to_string())).chain(own).chain(thinking);
    let mut defaults: Parameters = all.map(|(name, json)| (name.to_owned(), json.into())).collect();
    // The program's own requests do not start from the stand-in for a client, which says how they are streamed.
    if client.body.is_none() {
        defaults.extend(Parameters::clone(&client.request.extra));
    }
    defaults
}

/// The methods of [`Model`](forgeguard_core::Model) that the router leaves to one backend.
impl Exchange {
    /// What the preparers are told about the backend.
    pub fn backend(&self) -> BackendInfo {
        let (config, profile) = (&self.backend.config, &self.profile);
        let may_prompt = config.falls_back_to_prompt && config.kind.capabilities.takes_prompt_mode;
        let mut refusals: Vec<_> = profile.refusals.values().cloned().collect();
        refusals.dedup();
        BackendInfo {
            kind: config.kind.name,
            model: self.model().to_owned(),
            context_tokens: self.requested_context().or(config.window).or(profile.context_tokens),
            quirks: profile.quirks,
            refusals,
            prompted: config.prompted,
            tool_support: if may_prompt { profile.tool_support } else { ToolSupport::Full },
        }
    }

    pub(crate) fn takes_constraint(&self, request: &Request) -> bool {
        let format =
            request.extra.get("response_format").and_then(|json| serde_json::from_slice(json).ok());
        let has_own = format
            .is_some_and(|format: Value| !format.is_null() && format["type"] != "text")
            || CONSTRAINT_PARAMETERS.iter().any(|name| request.has_parameter(name));
        self.backend.capabilities().takes_constraint && !self.is_constraint_refused && !has_own
    }

    pub(crate) fn has_learnt(&self) -> bool {
        self.has_learnt
    }

    pub(crate) async fn ask(&mut self, attempt: Attempt<'_>) -> Result<(), BackendError> {
        self.replace_receiver(Receiver::default());
        self.has_sent_tools = !attempt.request.tools.is_empty();
        let answer = match self.relayed.take() {
            Some(answer) => Ok(answer),
            None => self.post(attempt).await,
        };
        let answer = match answer {
            Err(BackendError::Refused(refusal))
                if attempt.constraint.is_some()
                    && REFUSAL_STATUSES.contains(&refusal.status.as_u16()) =>
            {
                tracing::info!(
                    "the backend answered {} to constrained decoding; asking without",
                    refusal.status
                );
                self.is_constraint_refused = true;
                Box::pin(self.post(Attempt { constraint: None, ..attempt })).await
            }
            answer => answer,
        };
        self.has_learnt = false;
        let passthrough = self.is_native().then(|| Arc::clone(&self.passthrough));
        let receiver = match answer {
            Err(BackendError::Refused(refusal)) if self.is_unparsed(&refusal) => {
                Receiver::failed(refusal)
            }
            Err(BackendError::Refused(refusal)) => {
                self.has_learnt = !self.backend.config.is_verbatim
                    && Box::pin(self.learn(&refusal, attempt)).await;
                self.has_unshared_lessons |= self.has_learnt;
                return Err(BackendError::Refused(refusal));
            }
            answer => {
                Receiver::new(answer?, self.backend.config.kind.provider.reply_reader(passthrough))
            }
        };
        self.replace_receiver(receiver);
        if std::mem::take(&mut self.has_unshared_lessons) && !self.is_private {
            self.backend.remember(self.model(), Arc::clone(&self.profile)).await;
        }
        Ok(())
    }

    pub(crate) async fn read(&mut self, reply: &mut Reply) -> Result<Progress, BackendError> {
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
