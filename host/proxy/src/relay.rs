//! Passes on, byte for byte, the answers that the guard does not change.

use std::sync::Arc;

use bytes::Bytes;
use forgeguard_llm::{ApiError, Backend, BackendError, Credentials, Lease, Purpose, Relayed};
use futures_util::stream;
use http::{HeaderValue, StatusCode, Uri};
use serde::Deserialize;
use serde::de::IgnoredAny;

use crate::Proxy;
use crate::admission::Slot;
use crate::job::Job;
use crate::response::{self, JSON, Response, backend_failed};
use crate::routes::Admitted;
use crate::shadow::Shadow;
use crate::usage::{Observation, find_tokens};

/// What a POST to `path` is for, if it is relayed. None of these takes a conversation with tools to a reply, which would
/// be a way round the guard.
pub(crate) fn relayed_path(path: &str) -> Option<Purpose> {
    match path {
        "/v1/completions" | "/v1/embeddings" | "/embedding" | "/embeddings" | "/api/embed"
        | "/api/embeddings" | "/rerank" | "/reranking" | "/v1/rerank" | "/v1/reranking"
        | "/v2/rerank" | "/score" | "/v1/score" => Some(Purpose::Inference),
        "/tokenize" | "/detokenize" | "/apply-template" => Some(Purpose::Lookup),
        _ => None,
    }
}

/// The model that a body names.
pub(crate) fn named_model(body: &[u8]) -> Result<Option<String>, ApiError> {
    #[derive(Deserialize)]
    struct Named {
        model: Option<String>,
    }

    let Named { model } = serde_json::from_slice(body).map_err(ApiError::malformed_body)?;
    Ok(model.filter(|model| !model.is_empty()))
}

impl Proxy {
    pub(crate) async fn relay_metadata(
        &self,
        uri: &Uri,
        credentials: &Credentials,
    ) -> Result<Response, ApiError> {
        let mut pairs = url::form_urlencoded::parse(uri.query().unwrap_or_default().as_bytes());
        let model = pairs.find(|(name, _)| name == "model").map(|(_, model)| model);
        let purpose =
            if uri.path().ends_with("/health") { Purpose::Health } else { Purpose::Lookup };
        let relayed = Relayed { path: uri.path(), query: uri.query(), body: None, purpose };
        let destination = self.routes.find(model.as_deref())?;
        let (answer, _, backend) =
            destination.relay(&relayed, credentials).await.map_err(backend_failed)?;
        let (status, content_type) = (answer.status(), answer.content_type().cloned());
        let body = backend.without_key(answer.bytes().await.map_err(backend_failed)?);
        Ok(response::whole(status, content_type, body))
    }

    pub(crate) async fn relay_post(
        self: Arc<Self>,
        path: &str,
        body: Bytes,
        purpose: Purpose,
        Admitted { credentials, slot, .. }: Admitted<'_>,
    ) -> Result<Response, ApiError> {
        // Editors on Windows start a saved body with a byte order mark.
        let body = body.slice_ref(body.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&body));
        let model = if self.routes.routing().names_models { named_model(&body)? } else { None };
        let destination = self.routes.find(model.as_deref())?;
        let relayed = Relayed { path, query: None, body: Some(body), purpose };
        let relaying = async {
            let (answer, lease, backend) = destination.relay(&relayed, &credentials).await?;
            let (shadow, observation, tokens, _claims) = (None, None, None, (Some(slot), lease));
            Relay { proxy: self, backend, answer, shadow, observation, tokens, _claims }
                .start()
                .await
        };
        relaying.await.map_err(backend_failed)
    }
}

impl Job {
    /// With `is_judged`, the guard sees a copy of the answer.
    pub(crate) async fn relay(
        mut self: Box<Self>,
        answer: forgeguard_llm::Response,
        is_judged: bool,
    ) -> Result<Response, BackendError> {
        let (proxy, exchange) = (Arc::clone(&self.proxy), self.router.exchange());
        let backend = Arc::clone(exchange.server().0);
        let observation = self.asker.take().map(|asker| asker.at(exchange));
        let _claims = (self.slot.take(), self.router.take_lease());
        let content_type = answer.content_type().cloned().unwrap_or(JSON);
        let shadow = is_judged.then(|| Shadow::new(self, content_type));
        Relay { proxy, backend, answer, shadow, observation, tokens: None, _claims }.start().await
    }
}

struct Relay {
    proxy: Arc<Proxy>,
    backend: Arc<Backend>,
    answer: forgeguard_llm::Response,
    shadow: Option<Shadow>,
    observation: Option<Observation>,
    tokens: Option<u64>,
    _claims: (Option<Slot>, Option<Lease>),
}

impl Relay {
    async fn start(self) -> Result<Response, BackendError> {
        let name = response::backend_header(&self.backend.config.name);
        let stream_type: Option<HeaderValue> =
            self.answer.content_type().filter(|_| self.answer.is_stream()).cloned();
        let mut response = match stream_type {
            Some(kind) => response::events(kind, stream::try_unfold(self, Self::next)),
            None => self.whole().await?,
        };
        response.headers_mut().extend(name);
        Ok(response)
    }

    async fn whole(mut self) -> Result<Response, BackendError> {
        let body = self.answer.rest().await.inspect_err(|_| self.break_off())?;
        serde_json::from_slice::<IgnoredAny>(&body)
            .map_err(|error| BackendError::Malformed(error.to_string()))
            .inspect_err(|_| self.break_off())?;
        let body = self.look_at(body);
        self.end().await;
        Ok(response::json(StatusCode::OK, body))
    }

    async fn next(mut self) -> Result<Option<(Bytes, Self)>, BackendError> {
        let chunk = self.answer.chunk().await.inspect_err(|error| tracing::warn!("{error}"));
        let Some(chunk) = chunk.inspect_err(|_| self.break_off())? else {
            self.end().await;
            return Ok(None);
        };
        Ok(Some((self.look_at(chunk), self)))
    }

    /// Returns them as the client may get them.
    fn look_at(&mut self, bytes: Bytes) -> Bytes {
        if self.observation.is_some() {
            self.tokens = find_tokens(&bytes).or(self.tokens);
        }
        let bytes = self.backend.without_key(bytes);
        self.shadow.iter_mut().for_each(|shadow| shadow.add(&bytes));
        bytes
    }

    /// The backend has failed. A shadow that is merely dropped takes it that the client has hung up.
    fn break_off(&mut self) {
        self.shadow.iter_mut().for_each(|shadow| drop(shadow.finish()));
    }

    async fn end(mut self) {
        self.proxy.usage.record(self.observation, self.tokens);
        if let Some(shadow) = &mut self.shadow {
            shadow.finish().await;
        }
    }
}
