//! HTTP to one OpenAI-compatible server.

use std::error::Error as _;
use std::time::{Duration, Instant};

use bytes::Bytes;
use http::header::{AUTHORIZATION, CONTENT_TYPE, RETRY_AFTER};
use http::{HeaderMap, HeaderValue, Method, StatusCode};
use serde_json::Value;
use tokio::sync::OnceCell;
use url::{Host, Url};

use crate::{ApiError, BackendError};

/// The most that is read of a body that is not streamed.
const MAX_BODY_BYTES: usize = 64 << 20;
/// Below the 5 s after which llama-server and vLLM close an idle connection, so that a request
/// never races that close.
const IDLE_TIMEOUT: Duration = Duration::from_secs(4);

/// A connection that fails sooner than this was closed before the request, and not by it.
const STALE_WITHIN: Duration = Duration::from_millis(500);

/// The server software, for the few ways in which requests must differ.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum BackendKind {
    /// Any OpenAI-compatible server.
    #[default]
    OpenAi,
    /// llama-server or llamafile, which are asked to keep the prompt cached.
    Llama,
    /// vLLM, which answers only to the name of the model that it serves.
    Vllm,
}

/// How to reach a backend.
#[derive(Debug, Clone)]
pub struct BackendConfig {
    /// Its root, with or without a final `/v1`.
    pub url: Url,
    /// What runs there.
    pub kind: BackendKind,
    /// The model for requests that name none, and for all requests to vLLM.
    pub model: Option<String>,
    /// Sent in place of the client's credentials.
    pub api_key: Option<String>,
    /// The longest wait for the next bytes.
    pub timeout: Duration,
}

/// The backend cannot be used as configured.
#[derive(Debug, thiserror::Error)]
#[allow(missing_docs, reason = "each message says it")]
pub enum SetupError {
    #[error("the backend API key has a character that cannot be sent in a header")]
    ApiKey,
    #[error("cannot set up the HTTP client")]
    Client(#[from] reqwest::Error),
}

/// The only headers of a client that reach the backend.
#[derive(Debug, Clone, Default)]
pub struct Credentials(HeaderMap);

impl Credentials {
    /// Picks them from a request's headers.
    pub fn of(headers: &HeaderMap) -> Self {
        let mut picked = HeaderMap::new();
        for name in ["authorization", "x-api-key"] {
            if let Some(mut value) = headers.get(name).filter(|value| !value.is_empty()).cloned() {
                value.set_sensitive(true);
                picked.insert(name, value);
            }
        }
        Self(picked)
    }
}

/// A backend and its connection pool.
pub struct Backend {
    config: BackendConfig,
    client: reqwest::Client,
    root: String,
    chat_url: Url,
    own_credentials: Option<Credentials>,
    served_model: OnceCell<String>,
}

impl Backend {
    /// Makes no request, so the backend may start later.
    pub fn new(config: BackendConfig) -> Result<Self, SetupError> {
        let root = config.url.path().trim_end_matches('/');
        let root = root.strip_suffix("/v1").unwrap_or(root).to_owned();
        let mut chat_url = config.url.clone();
        chat_url.set_path(&format!("{root}/v1/chat/completions"));
        let bearer = |key: &String| {
            let value =
                HeaderValue::try_from(format!("Bearer {key}")).map_err(|_| SetupError::ApiKey)?;
            Ok::<_, SetupError>(Credentials::of(&HeaderMap::from_iter([(AUTHORIZATION, value)])))
        };
        let own_credentials = config.api_key.as_ref().map(bearer).transpose()?;
        let client = client(&config)?;
        Ok(Self { config, client, root, chat_url, own_credentials, served_model: OnceCell::new() })
    }

    pub(crate) fn kind(&self) -> BackendKind {
        self.config.kind
    }

    /// Fetches a path below the root, whatever its status.
    pub async fn get(
        &self,
        path: &str,
        query: Option<&str>,
        credentials: &Credentials,
    ) -> Result<Response, BackendError> {
        let mut url = self.config.url.clone();
        url.set_path(&format!("{}{path}", self.root));
        url.set_query(query.or(self.config.url.query()));
        self.send(self.client.request(Method::GET, url), credentials).await
    }

    /// Posts a Chat Completions request. Any status but success is an error.
    pub(crate) async fn post_chat(
        &self,
        body: Bytes,
        credentials: &Credentials,
    ) -> Result<Response, BackendError> {
        let request = self.client.post(self.chat_url.clone()).body(body);
        let request = request.header(CONTENT_TYPE, HeaderValue::from_static("application/json"));
        self.succeeded(self.send(request, credentials).await?).await
    }

    /// The model to send in place of the `requested` one, if that will not do.
    pub(crate) async fn model_override(
        &self,
        requested: Option<&str>,
        credentials: &Credentials,
    ) -> Result<Option<&str>, BackendError> {
        Ok(match (self.config.kind, self.config.model.as_deref()) {
            (BackendKind::Vllm, None) => {
                Some(self.served_model.get_or_try_init(|| self.discover_model(credentials)).await?)
            }
            (BackendKind::Vllm, pinned) => pinned,
            (_, fallback) => requested.is_none().then(|| fallback.unwrap_or("default")),
        })
    }

    async fn discover_model(&self, credentials: &Credentials) -> Result<String, BackendError> {
        let response = self.succeeded(self.get("/v1/models", None, credentials).await?).await?;
        let listing: Value = serde_json::from_slice(&response.bytes().await?).unwrap_or_default();
        let id = listing["data"][0]["id"].as_str().map(str::to_owned);
        id.ok_or_else(|| BackendError::Malformed("/v1/models lists no model".to_owned()))
    }

    async fn send(
        &self,
        request: reqwest::RequestBuilder,
        credentials: &Credentials,
    ) -> Result<Response, BackendError> {
        let Credentials(headers) = self.own_credentials.as_ref().unwrap_or(credentials);
        let timeout = self.config.timeout;
        let (request, start) = (request.headers(headers.clone()), Instant::now());
        let spare = request.try_clone();
        // llama-server may close a kept connection just after an answer, as the retry is sent on it.
        let inner = match (within(timeout, request.send()).await, spare) {
            (Err(BackendError::Connection(_)), Some(spare)) if start.elapsed() < STALE_WITHIN => {
                within(timeout, spare.send()).await
            }
            (sent, _) => sent,
        }?;
        Ok(Response { inner, timeout })
    }

    async fn succeeded(&self, response: Response) -> Result<Response, BackendError> {
        let status = response.status();
        if status.is_success() {
            return Ok(response);
        }
        let retry_after = response.inner.headers().get(RETRY_AFTER).cloned();
        let body = response.bytes().await.unwrap_or_default();
        let mut error = self.refusal(status, &String::from_utf8_lossy(&body));
        error.headers.extend(retry_after.map(|delay| (RETRY_AFTER, delay)));
        Err(BackendError::Refused(Box::new(error)))
    }

    /// Some servers quote the key that they were sent, and ours is not the client's to see.
    pub(crate) fn refusal(&self, status: StatusCode, body: &str) -> ApiError {
        match &self.config.api_key {
            Some(key) => ApiError::from_backend(status, &body.replace(key, "***")),
            None => ApiError::from_backend(status, body),
        }
    }
}

fn client(config: &BackendConfig) -> reqwest::Result<reqwest::Client> {
    let mut builder = reqwest::Client::builder()
        .redirect(reqwest::redirect::Policy::none())
        .pool_idle_timeout(IDLE_TIMEOUT);
    if config.url.scheme() == "http" {
        // Spares reading the system's certificates, which a small container may not have.
        builder = builder.tls_certs_only([]);
    }
    let is_loopback = match config.url.host() {
        Some(Host::Domain(name)) => name == "localhost",
        Some(Host::Ipv4(address)) => address.is_loopback(),
        Some(Host::Ipv6(address)) => address.is_loopback(),
        None => false,
    };
    if is_loopback { builder.no_proxy() } else { builder }.build()
}

async fn within<T>(
    timeout: Duration,
    operation: impl Future<Output = reqwest::Result<T>>,
) -> Result<T, BackendError> {
    let result = tokio::time::timeout(timeout, operation).await;
    result.map_err(|_| BackendError::Timeout(timeout))?.map_err(|error| {
        // The URL may hold a password.
        let error = error.without_url();
        let root_cause = std::iter::successors(error.source(), |cause| (*cause).source()).last();
        BackendError::Connection(root_cause.unwrap_or(&error).to_string())
    })
}

/// A backend's answer. Dropping it unread closes the connection, which stops the generation.
pub struct Response {
    inner: reqwest::Response,
    timeout: Duration,
}

impl Response {
    /// The HTTP status.
    pub fn status(&self) -> StatusCode {
        self.inner.status()
    }

    /// The `Content-Type` header.
    pub fn content_type(&self) -> Option<&HeaderValue> {
        self.inner.headers().get(CONTENT_TYPE)
    }

    /// Whether the body is server-sent events.
    pub fn is_event_stream(&self) -> bool {
        self.content_type().is_some_and(|kind| kind.as_bytes().starts_with(b"text/event-stream"))
    }

    /// The next bytes of the body, or `None` at its end.
    pub async fn chunk(&mut self) -> Result<Option<Bytes>, BackendError> {
        within(self.timeout, self.inner.chunk()).await
    }

    /// The whole body.
    pub async fn bytes(mut self) -> Result<Bytes, BackendError> {
        let mut body = Vec::new();
        while let Some(chunk) = self.chunk().await? {
            if body.len() + chunk.len() > MAX_BODY_BYTES {
                return Err(BackendError::TooLarge(MAX_BODY_BYTES));
            }
            body.extend_from_slice(&chunk);
        }
        Ok(body.into())
    }
}
