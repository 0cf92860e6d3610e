//! Reads one reply off the wire: whole, as server-sent events, or as lines of JSON.

use std::num::NonZeroUsize;
use std::time::Duration;

use forgeguard_core::{Progress, Reply};
use serde_json::Value;
use sse_core::{SseDecoder, SseEvent};

use crate::backend::{EVENT_STREAM, JSON_LINES};
use crate::chat::decode::{ABORTED, DecodeError, Envelope};
use crate::provider::ReplyReader;
use crate::{ApiError, Backend, BackendError, Claim, OverBudget, Response};

/// The text, reasoning and calls of one reply: about two million tokens.
const MAX_REPLY_BYTES: usize = 8 << 20;
/// The events of a reply that its reader keeps whole, with the blocks that are only passed on.
const MAX_NATIVE_BYTES: usize = 64 << 20;
/// A reply is kept as it came, as it is streamed, and as it is delivered.
const REPLY_COPIES: usize = 3;
/// After the last event, how long to wait for the end of the body, which frees the connection for
/// the next request.
const DRAIN_TIMEOUT: Duration = Duration::from_millis(50);

#[derive(Default)]
pub(super) struct Receiver {
    pub(super) envelope: Envelope,
    /// `None` if the reply is Chat Completions already.
    pub(super) translator: Option<Box<dyn ReplyReader>>,
    /// How much the translator has been given.
    native_bytes: usize,
    /// What has come of an event or a line that has not ended yet.
    unread_bytes: usize,
    claim: Option<Claim>,
    source: Option<Source>,
}

enum Source {
    Whole(Response),
    Events(Response, SseDecoder),
    /// With the start of the next line.
    Lines(Response, Vec<u8>),
    Failed(Box<ApiError>),
}

impl Receiver {
    /// A server may answer a streamed request whole, so the reply's own type decides.
    pub(super) fn new(response: Response, translator: Option<Box<dyn ReplyReader>>) -> Self {
        let source = if response.has_type(EVENT_STREAM) {
            Source::Events(
                response,
                SseDecoder::with_limit(NonZeroUsize::MIN.saturating_add(MAX_REPLY_BYTES)),
            )
        } else if response.has_type(JSON_LINES) {
            Source::Lines(response, Vec::new())
        } else {
            Source::Whole(response)
        };
        Self { translator, source: Some(source), ..Self::default() }
    }

    /// Its first read gives this error.
    pub(super) fn failed(error: Box<ApiError>) -> Self {
        Self { source: Some(Source::Failed(error)), ..Self::default() }
    }

    /// The response, if none of it has been read.
    pub(super) fn take_response(&mut self) -> Result<Response, BackendError> {
        match self.source.take() {
            Some(
                Source::Whole(response) | Source::Events(response, _) | Source::Lines(response, _),
            ) => Ok(response),
            Some(Source::Failed(error)) => Err(BackendError::Refused(error)),
            None => Err(BackendError::Malformed("nothing has been asked".to_owned())),
        }
    }

    /// Takes in all of the next network read. `model` stands in if the backend names none.
    pub(super) async fn read(
        &mut self,
        backend: &Backend,
        model: &str,
        reply: &mut Reply,
    ) -> Result<Progress, BackendError> {
        let source = self.source.take();
        let mut reader = ChunkReader { receiver: self, backend, model, reply };
        self.source = match source {
            None => None,
            Some(Source::Failed(error)) => return Err(BackendError::Refused(error)),
            Some(Source::Whole(response)) => {
                reader.take(&String::from_utf8_lossy(&response.bytes().await?)).map(|()| None)?
            }
            Some(Source::Events(response, decoder)) => reader.events(response, decoder).await?,
            Some(Source::Lines(response, unread)) => reader.lines(response, unread).await?,
        };
        self.claim_memory(backend)?;
        if let Some(reason) = reply.finish_reason.take_if(|reason| ABORTED.contains(&&**reason)) {
            return Err(BackendError::Aborted(reason));
        }
        match self.source {
            Some(_) => Ok(Progress::Streaming),
            None if self.envelope.has_choice => {
                self.envelope.finish(reply);
                if self.translator.as_ref().is_some_and(|reader| reader.is_refusal()) {
                    reply.calls.clear();
                }
                reply.provider_data = self.envelope.provider_data(reply);
                reply
                    .provider_data
                    .extend(self.translator.iter().flat_map(|reader| reader.provider_data()));
                Ok(Progress::Complete)
            }
            None => Err(BackendError::Malformed("it has no choices".to_owned())),
        }
    }

    fn claim_memory(&mut self, backend: &Backend) -> Result<(), OverBudget> {
        let keeps_events =
            self.translator.as_ref().is_some_and(|each| each.native_reply().is_some());
        let events = if keeps_events { self.native_bytes } else { 0 };
        let claim = self.claim.get_or_insert_with(|| backend.config.budget.claim());
        claim.grow_for_reply(REPLY_COPIES * self.envelope.bytes + events + self.unread_bytes)
    }
}

struct ChunkReader<'a> {
    receiver: &'a mut Receiver,
    backend: &'a Backend,
    model: &'a str,
    reply: &'a mut Reply,
}

impl ChunkReader<'_> {
    async fn events(
        &mut self,
        mut response: Response,
        mut decoder: SseDecoder,
    ) -> Result<Option<Source>, BackendError> {
        let Some(mut bytes) = response.chunk().await? else { return self.ended() };
        self.receiver.unread_bytes += bytes.len();
        while let Some(event) = decoder.next(&mut bytes) {
            self.receiver.unread_bytes = bytes.len();
            let SseEvent::Message(message) =
                event.map_err(|_| BackendError::TooLarge(MAX_REPLY_BYTES))?
            else {
                continue;
            };
            let is_last = message.data.trim() == "[DONE]";
            if !is_last && !message.data.is_empty() {
                self.take(&message.data)?;
            }
            if is_last || self.receiver.translator.as_ref().is_some_and(|reader| reader.is_done()) {
                let _ = tokio::time::timeout(DRAIN_TIMEOUT, response.chunk()).await;
                return Ok(None);
            }
        }
        Ok(Some(Source::Events(response, decoder)))
    }

    async fn lines(
        &mut self,
        mut response: Response,
        mut unread: Vec<u8>,
    ) -> Result<Option<Source>, BackendError> {
        let bytes = response.chunk().await?;
        let more = bytes.as_deref().unwrap_or(b"\n");
        let whole =
            more.iter().rposition(|&byte| byte == b'\n').map_or(0, |at| unread.len() + at + 1);
        unread.extend_from_slice(more);
        let lines: Vec<_> = unread.drain(..whole).collect();
        self.receiver.unread_bytes = unread.len();
        String::from_utf8_lossy(&lines)
            .lines()
            .filter(|line| !line.trim().is_empty())
            .try_for_each(|line| self.take(line))?;
        match bytes {
            None => self.ended(),
            Some(_) if unread.len() > MAX_REPLY_BYTES => {
                Err(BackendError::TooLarge(MAX_REPLY_BYTES))
            }
            Some(_) => Ok(Some(Source::Lines(response, unread))),
        }
    }

    fn ended(&self) -> Result<Option<Source>, BackendError> {
        let cut = || BackendError::Malformed("the stream ended before the reply did".into());
        self.reply.finish_reason.as_ref().map(|_| None).ok_or_else(cut)
    }

    fn take(&mut self, json: &str) -> Result<(), BackendError> {
        let Receiver { translator: Some(translator), native_bytes, .. } = self.receiver else {
            return self.absorb(json);
        };
        *native_bytes += json.len();
        if *native_bytes > MAX_NATIVE_BYTES && translator.native_reply().is_some() {
            return Err(BackendError::TooLarge(MAX_NATIVE_BYTES));
        }
        let record = serde_json::from_str(json)
            .map_err(|error| BackendError::Malformed(error.to_string()))?;
        translator.read(record).iter().try_for_each(|chunk| self.absorb(&chunk.to_string()))
    }

    fn absorb(&mut self, json: &str) -> Result<(), BackendError> {
        self.receiver.envelope.absorb(json, self.model, self.reply).map_err(
            |error| match error {
                DecodeError::Malformed(cause) => BackendError::Malformed(cause.to_string()),
                DecodeError::Reported(error) => {
                    let error: Value = serde_json::from_str(error.get()).unwrap_or_default();
                    self.backend.reported(&error, json)
                }
            },
        )?;
        if self.receiver.envelope.bytes > MAX_REPLY_BYTES {
            return Err(BackendError::TooLarge(MAX_REPLY_BYTES));
        }
        Ok(())
    }
}
