//! One client request's dealings with the backend.

use std::num::NonZeroUsize;
use std::sync::Arc;
use std::time::Duration;

use forgeguard_core::{Ask, Delivery, Message, Model, Progress, Reply};
use http::StatusCode;
use serde_json::Value;
use sse_core::{SseDecoder, SseEvent};

use super::answer::{self, EventWriter, Head};
use super::decode::{DecodeError, Envelope};
use super::request::Request;
use super::usage;
use crate::{Backend, BackendError, BackendKind, Credentials, Response};

/// The text, reasoning and calls of one reply: about two million tokens.
const MAX_REPLY_BYTES: usize = 8 << 20;
/// After the last event, how long to wait for the end of the body, which frees the connection for
/// the next request.
const DRAIN_TIMEOUT: Duration = Duration::from_millis(50);

/// How servers say that they take no `response_format`, or not this schema.
const CONSTRAINT_REFUSALS: [u16; 4] = [400, 422, 500, 501];

/// A request on its way to a backend. It is the guard loop's model, and writes the answer.
pub struct Exchange {
    backend: Arc<Backend>,
    credentials: Credentials,
    request: Request,
    response: Option<Response>,
    events: SseDecoder,
    envelope: Envelope,
    head: Arc<Head>,
    /// The usage of the attempts before the one in `envelope`.
    earlier_usage: Vec<Value>,
    constraint_refused: bool,
}

impl Exchange {
    /// Fits `request` to the backend, which may have to be asked for its model's name.
    pub async fn new(
        backend: Arc<Backend>,
        mut request: Request,
        credentials: Credentials,
    ) -> Result<Self, BackendError> {
        if let Some(model) = backend.model_override(request.model.as_deref(), &credentials).await? {
            request.set("model", Value::from(model));
            request.model = Some(model.to_owned());
        }
        if backend.kind() == BackendKind::Llama && !request.has("cache_prompt") {
            request.set("cache_prompt", true);
        }
        let (envelope, head, earlier_usage) = Default::default();
        Ok(Self {
            backend,
            credentials,
            request,
            response: None,
            events: decoder(),
            envelope,
            head,
            earlier_usage,
            constraint_refused: false,
        })
    }

    /// Sends a request that needs no guard, and returns the backend's answer unread.
    pub async fn relay(self) -> Result<Response, BackendError> {
        self.backend.post_chat(self.request.body(Ask::default()), &self.credentials).await
    }

    /// The body of an answer that is not streamed.
    pub fn whole(&self, mut delivery: Delivery) -> String {
        self.request.reasoning_replay.inspect(|replay| replay.place(&mut delivery));
        answer::whole(&self.head, &self.envelope, self.usage(), &delivery)
    }

    /// The writer for an answer that is streamed.
    pub fn event_writer(&self) -> EventWriter {
        EventWriter {
            head: Arc::clone(&self.head),
            include_usage: self.request.include_usage,
            reasoning_replay: self.request.reasoning_replay,
            held_reasoning: String::new(),
            has_begun: false,
        }
    }

    /// The last events of an answer that is streamed.
    pub fn last_events(&self, writer: &mut EventWriter, delivery: Delivery) -> String {
        writer.end(&self.envelope, self.usage(), delivery)
    }

    /// The tokens of all attempts, as the client is told them.
    pub fn usage(&self) -> Option<Value> {
        usage::total(self.earlier_usage.iter().chain(&self.envelope.usage))
    }

    fn absorb(&mut self, json: &str, reply: &mut Reply) -> Result<(), BackendError> {
        let model = self.request.model.as_deref().unwrap_or_default();
        self.envelope.absorb(json, model, reply).map_err(|error| match error {
            DecodeError::Malformed(cause) => BackendError::Malformed(cause.to_string()),
            DecodeError::Reported(error) => {
                let code = serde_json::from_str::<Value>(error.get())
                    .ok()
                    .and_then(|e| e["code"].as_u64());
                let status = code.and_then(|code| StatusCode::from_u16(code.try_into().ok()?).ok());
                let refusal = self.backend.refusal(status.unwrap_or(StatusCode::BAD_GATEWAY), json);
                BackendError::Refused(Box::new(refusal))
            }
        })?;
        if self.envelope.bytes > MAX_REPLY_BYTES {
            return Err(BackendError::TooLarge(MAX_REPLY_BYTES));
        }
        if let Some(identity) = &self.envelope.identity {
            self.head.identity.get_or_init(|| identity.clone());
        }
        if !self.envelope.reasoning_keys.is_empty() {
            self.head.reasoning_keys.get_or_init(|| self.envelope.reasoning_keys);
        }
        Ok(())
    }

    /// Takes in all events of the next network read.
    async fn read_events(
        &mut self,
        mut response: Response,
        reply: &mut Reply,
    ) -> Result<Progress, BackendError> {
        let Some(mut bytes) = response.chunk().await? else {
            return match reply.finish_reason {
                Some(_) => Ok(Progress::Complete),
                None => {
                    Err(BackendError::Malformed("the stream ended before the reply did".into()))
                }
            };
        };
        while let Some(event) = self.events.next(&mut bytes) {
            match event.map_err(|_| BackendError::TooLarge(MAX_REPLY_BYTES))? {
                SseEvent::Message(message) if message.data.trim() == "[DONE]" => {
                    let _ = tokio::time::timeout(DRAIN_TIMEOUT, response.chunk()).await;
                    return Ok(Progress::Complete);
                }
                SseEvent::Message(message) if !message.data.is_empty() => {
                    self.absorb(&message.data, reply)?
                }
                _ => {}
            }
        }
        self.response = Some(response);
        Ok(Progress::Streaming)
    }
}

fn decoder() -> SseDecoder {
    SseDecoder::with_limit(NonZeroUsize::MIN.saturating_add(MAX_REPLY_BYTES))
}

impl Model for Exchange {
    type Error = BackendError;

    fn tool_messages(&self) -> Vec<Message> {
        self.request.messages.tool_messages()
    }

    fn takes_constraint(&self) -> bool {
        !self.constraint_refused && !self.request.has_own_constraint()
    }

    async fn ask(&mut self, ask: Ask<'_>) -> Result<(), BackendError> {
        let post =
            async |ask| self.backend.post_chat(self.request.body(ask), &self.credentials).await;
        self.response = Some(match post(ask).await {
            Err(BackendError::Refused(refusal))
                if ask.constraint.is_some()
                    && CONSTRAINT_REFUSALS.contains(&refusal.status.as_u16()) =>
            {
                tracing::info!(
                    "the backend answered {} to constrained decoding; asking without",
                    refusal.status
                );
                self.constraint_refused = true;
                post(Ask { constraint: None, ..ask }).await?
            }
            response => response?,
        });
        self.events = decoder();
        self.earlier_usage.extend(std::mem::take(&mut self.envelope).usage);
        Ok(())
    }

    async fn read(&mut self, reply: &mut Reply) -> Result<Progress, BackendError> {
        let progress = match self.response.take() {
            Some(response) if response.is_event_stream() => {
                self.read_events(response, reply).await?
            }
            Some(response) => {
                self.absorb(&String::from_utf8_lossy(&response.bytes().await?), reply)?;
                Progress::Complete
            }
            None => Progress::Complete,
        };
        if progress == Progress::Complete && !self.envelope.has_choice {
            return Err(BackendError::Malformed("it has no choices".to_owned()));
        }
        Ok(progress)
    }
}
