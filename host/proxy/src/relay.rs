//! Passes on, byte for byte, the answers in which there is nothing to guard.

use std::sync::Arc;

use bytes::Bytes;
use forgeguard_llm::{ApiError, BackendError, Credentials};
use futures_util::stream;
use http::{Method, StatusCode, Uri};
use serde::de::IgnoredAny;

use crate::Proxy;
use crate::queue::Slot;
use crate::response::{self, Response, backend_failed};
use crate::routes::Admitted;
use crate::usage::{Observation, find_tokens};

impl Proxy {
    pub(crate) async fn relay_metadata(
        &self,
        uri: &Uri,
        credentials: &Credentials,
    ) -> Result<Response, ApiError> {
        let answer = self
            .backend
            .fetch(Method::GET, uri.path(), uri.query(), None, credentials)
            .await
            .map_err(backend_failed)?;
        let (status, content_type) = (answer.status(), answer.content_type().cloned());
        let body = self.backend.without_key(answer.bytes().await.map_err(backend_failed)?);
        Ok(response::whole(status, content_type, body))
    }

    /// For embeddings and plain completions.
    pub(crate) async fn relay_inference(
        self: Arc<Self>,
        path: &str,
        body: Bytes,
        Admitted { credentials, mut slot, .. }: Admitted<'_>,
    ) -> Result<Response, ApiError> {
        if !self.backend.capabilities().has_openai_routes {
            return Err(ApiError::cannot_carry(path));
        }
        self.queue.line_up(&mut slot)?;
        slot.wait().await;
        let answer = self
            .backend
            .fetch(Method::POST, path, None, Some(body), &credentials)
            .await
            .map_err(backend_failed)?;
        let answer = self.backend.succeeded(answer).await.map_err(backend_failed)?;
        self.pass_on(answer, slot, None).await.map_err(backend_failed)
    }

    pub(crate) async fn pass_on(
        self: Arc<Self>,
        answer: forgeguard_llm::Response,
        slot: Slot,
        observation: Option<Observation>,
    ) -> Result<Response, BackendError> {
        let Some(content_type) = answer.content_type().filter(|_| answer.is_stream()).cloned()
        else {
            let body = answer.bytes().await?;
            serde_json::from_slice::<IgnoredAny>(&body)
                .map_err(|error| BackendError::Malformed(error.to_string()))?;
            let tokens = observation.as_ref().and_then(|_| find_tokens(&body));
            self.usage.record(observation, tokens);
            return Ok(response::json(StatusCode::OK, self.backend.without_key(body)));
        };
        let relay = Relay { proxy: self, answer, observation, tokens: None, _slot: slot };
        Ok(response::events(content_type, stream::try_unfold(relay, Relay::next)))
    }
}

struct Relay {
    proxy: Arc<Proxy>,
    answer: forgeguard_llm::Response,
    observation: Option<Observation>,
    tokens: Option<u64>,
    _slot: Slot,
}

impl Relay {
    async fn next(mut self) -> Result<Option<(Bytes, Self)>, BackendError> {
        let Some(chunk) =
            self.answer.chunk().await.inspect_err(|error| tracing::warn!("{error}"))?
        else {
            self.proxy.usage.record(self.observation, self.tokens);
            return Ok(None);
        };
        if self.observation.is_some() {
            self.tokens = find_tokens(&chunk).or(self.tokens);
        }
        Ok(Some((self.proxy.backend.without_key(chunk), self)))
    }
}
