//! One client request's dealings with the backend.

mod counting;
mod receiving;

use std::sync::Arc;

use bytes::Bytes;
use forgeguard_core::{Ask, Delivery, Message, Model, Progress, Reply, RetryFailure};
use http::StatusCode;
use serde_json::{Value, json};

use self::receiving::Receiver;
use crate::answer::{Ending, Format};
use crate::backend::Quirk;
use crate::chat::answer::Head;
use crate::chat::request::Origin;
use crate::chat::{self, Request, alternation, usage};
use crate::messages::reply::Unread;
use crate::{
    ApiError, Backend, BackendError, BackendKind, Credentials, Response, Writer, messages, ollama,
    responses, unparsed,
};

/// How servers say that they take no `response_format`, or not this schema.
const CONSTRAINT_REFUSALS: [u16; 4] = [400, 422, 500, 501];

/// A request on its way to a backend. It is the guard loop's model.
pub struct Exchange {
    backend: Arc<Backend>,
    credentials: Credentials,
    request: Request,
    receiver: Receiver,
    head: Arc<Head>,
    unread: Arc<Unread>,
    /// Of the attempts before the one in `receiver`.
    earlier_usage: Vec<Value>,
    earlier_thinking: Vec<Vec<Value>>,
    constraint_refused: bool,
    /// For the first attempt, if that has been sent already.
    answered: Option<Response>,
}

impl Exchange {
    /// Fits `request` to the backend, which may have to be asked for its model's name.
    pub async fn new(
        backend: Arc<Backend>,
        mut request: Request,
        credentials: Credentials,
    ) -> Result<Self, BackendError> {
        let kind = backend.kind();
        if let Origin::Messages { foreign: Some(feature), .. } = &request.origin
            && kind != BackendKind::Anthropic
        {
            return Err(ApiError::cannot_carry(feature).into());
        }
        if let Some(model) = backend.model_override(request.model.as_deref(), &credentials).await? {
            request.set("model", Value::from(&*model));
            request.model = Some(model);
        }
        let thinking = request.thinking.and_then(|is_on| match kind {
            BackendKind::Llama | BackendKind::Vllm => {
                Some(("chat_template_kwargs", json!({"enable_thinking": is_on})))
            }
            BackendKind::Ollama => Some(("think", is_on.into())),
            BackendKind::OpenAi | BackendKind::Anthropic => None,
        });
        let caching = (kind == BackendKind::Llama).then(|| ("cache_prompt", true.into()));
        let sampling = backend.sampling(request.model.as_deref()).into_iter().flatten();
        for (key, value) in thinking
            .into_iter()
            .chain(caching)
            .chain(sampling.map(|(key, value)| (&**key, value.clone())))
        {
            if !request.has(key) {
                request.set(key, value);
            }
        }
        let (receiver, head, unread, earlier_usage, earlier_thinking) = Default::default();
        Ok(Self {
            backend,
            credentials,
            request,
            receiver,
            head,
            unread,
            earlier_usage,
            earlier_thinking,
            constraint_refused: false,
            answered: None,
        })
    }

    /// Whether the client can read the backend's answer as it is.
    pub fn can_relay(&self) -> bool {
        match (&self.request.origin, self.backend.kind()) {
            (Origin::Chat, BackendKind::OpenAi | BackendKind::Llama | BackendKind::Vllm) => true,
            _ => self.speaks_messages_throughout(),
        }
    }

    /// Sends a request that needs no guard, and returns the backend's answer unread.
    pub async fn relay(&self) -> Result<Response, BackendError> {
        self.post(Ask::default()).await
    }

    /// Has the guard loop read what [`relay`](Self::relay) returned.
    pub fn take_back(&mut self, answer: Response) {
        self.answered = Some(answer);
    }

    /// The name that the backend is sent.
    pub fn model(&self) -> &str {
        self.request.model.as_deref().unwrap_or_default()
    }

    /// The writer of the client's answer.
    pub fn writer(&self) -> Writer {
        let Request { origin, include_usage, reasoning_replay, thinking, stream, .. } =
            &self.request;
        let format: Box<dyn Format> = match origin {
            Origin::Chat => {
                Box::new(chat::answer::Answer::new(Arc::clone(&self.head), *include_usage))
            }
            Origin::Messages { .. } => Box::new(messages::answer::Answer::new(
                self.model().into(),
                *thinking != Some(false),
                Arc::clone(&self.unread),
            )),
            Origin::Responses(asked) => {
                Box::new(responses::answer::Answer::new(self.model(), Arc::clone(asked), *stream))
            }
        };
        Writer { format, reasoning_replay: *reasoning_replay, held_reasoning: String::new() }
    }

    /// The tokens of all attempts, in the form of Chat Completions.
    pub fn usage(&self) -> Option<Value> {
        usage::total(self.earlier_usage.iter().chain(&self.receiver.envelope.usage))
    }

    pub(crate) fn ending(&self, delivery: Delivery) -> Ending<'_> {
        let native = self.receiver.anthropic().filter(|_| self.speaks_messages_throughout());
        Ending {
            delivery,
            envelope: &self.receiver.envelope,
            usage: self.usage(),
            native: native.map(|decoder| &decoder.message),
        }
    }

    fn is_unparsed(&self, refusal: &ApiError) -> bool {
        self.request.has("tools") && unparsed::is_unparsed(refusal)
    }

    fn speaks_messages_throughout(&self) -> bool {
        matches!(self.request.origin, Origin::Messages { .. })
            && self.backend.kind() == BackendKind::Anthropic
    }

    fn body(&self, ask: Ask<'_>) -> Result<Bytes, ApiError> {
        let (request, has) = (&self.request, |quirk| self.backend.has_quirk(quirk, self.model()));
        Ok(match (self.backend.kind(), &request.origin) {
            (BackendKind::Anthropic, Origin::Messages { body, .. }) => {
                let (model, tool) = (request.model.as_deref(), request.added_tool.as_ref());
                messages::outbound::amend(body, model, tool, ask.appended, &self.earlier_thinking)?
                    .into()
            }
            (BackendKind::Anthropic, _) => {
                messages::outbound::translate(&request.body(ask))?.into()
            }
            (BackendKind::Ollama, _) => ollama::translate(
                &request.body(ask),
                self.backend.num_ctx(),
                !has(Quirk::CannotThink),
            )?
            .into(),
            _ if has(Quirk::MustAlternate) => alternation::alternate(&request.body(ask)).into(),
            _ => request.body(ask),
        })
    }

    /// Some needs of a model show only in a refusal, and are then met from the start.
    async fn post(&self, ask: Ask<'_>) -> Result<Response, BackendError> {
        let body = self.body(ask)?;
        let answer = self.backend.post_chat(body.clone(), &self.credentials).await;
        let Err(BackendError::Refused(refusal)) = &answer else { return answer };
        let quirk = match refusal.message() {
            said if alternation::is_demanded(said) => Quirk::MustAlternate,
            said if said.contains("does not support thinking") => Quirk::CannotThink,
            _ => return answer,
        };
        self.backend.learn(quirk, self.model());
        match self.body(ask)? {
            fitted if fitted == body => answer,
            fitted => self.backend.post_chat(fitted, &self.credentials).await,
        }
    }
}

impl Model for Exchange {
    type Error = BackendError;

    fn tool_messages(&self) -> Vec<Message> {
        self.request.messages.tool_messages()
    }

    fn takes_constraint(&self) -> bool {
        !self.constraint_refused
            && !self.request.has_own_constraint()
            && self.backend.kind() != BackendKind::Anthropic
    }

    fn retry_failure(error: &BackendError) -> RetryFailure {
        if error.is_overflow() { RetryFailure::ContextFull } else { RetryFailure::Unavailable }
    }

    async fn ask(&mut self, ask: Ask<'_>) -> Result<(), BackendError> {
        let earlier = std::mem::take(&mut self.receiver);
        self.earlier_thinking.extend(
            earlier.anthropic().filter(|decoder| decoder.is_done).map(|decoder| decoder.thinking()),
        );
        self.earlier_usage.extend(earlier.envelope.usage);
        let is_about_constraint = |status: StatusCode| {
            ask.constraint.is_some() && CONSTRAINT_REFUSALS.contains(&status.as_u16())
        };
        let answer = match self.answered.take() {
            Some(answer) => Ok(answer),
            None => self.post(ask).await,
        };
        let answer = match answer {
            Err(BackendError::Refused(refusal)) if is_about_constraint(refusal.status) => {
                tracing::info!(
                    "the backend answered {} to constrained decoding; asking without",
                    refusal.status
                );
                self.constraint_refused = true;
                self.post(Ask { constraint: None, ..ask }).await
            }
            answer => answer,
        };
        let unread = self.speaks_messages_throughout().then(|| Arc::clone(&self.unread));
        self.receiver = match answer {
            Err(BackendError::Refused(refusal)) if self.is_unparsed(&refusal) => {
                Receiver::failed(refusal)
            }
            answer => Receiver::new(answer?, self.backend.kind(), unread),
        };
        // An earlier reply's calls may yet be the ones delivered.
        self.receiver.envelope.call_rests = earlier.envelope.call_rests;
        Ok(())
    }

    async fn read(&mut self, reply: &mut Reply) -> Result<Progress, BackendError> {
        let model = self.request.model.as_deref().unwrap_or_default();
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
        self.head.learn(&self.receiver.envelope);
        Ok(progress)
    }
}
