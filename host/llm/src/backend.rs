//! HTTP to one model server.

mod metadata;
mod profile;
mod request_body;
mod response;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use forgeguard_core::Meta;
use http::header::{CONTENT_TYPE, RETRY_AFTER};
use http::{HeaderValue, Method, StatusCode};
use serde_json::Value;
use tokio::sync::OnceCell;
use url::{Host, Url};

pub use self::profile::Profile;
use self::profile::Profiles;
pub use self::request_body::RequestBody;
pub use self::response::Response;
use self::response::within;
pub(crate) use self::response::{EVENT_STREAM, JSON_LINES};
use crate::chat::ReasoningReplay;
use crate::provider::ModelNaming;
use crate::{
    ApiError, BACKEND_KINDS, BackendError, BackendKind, Budget, Capabilities, Credentials,
};

/// Below the 5 s after which llama-server and vLLM close an idle connection, so that a request
/// never races that close.
const IDLE_TIMEOUT: Duration = Duration::from_secs(4);

/// A host that is switched off refuses nothing, and a route has others to try.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
/// A failure this early suggests that a kept connection had been closed, so the request is sent once more.
const STALE_WITHIN: Duration = Duration::from_millis(500);

/// A shorter key may well be a part of any text.
const MIN_SECRET_BYTES: usize = 8;
/// The length of a few words, such as `sk-no-key-required`.
const MAX_PLACEHOLDER_BYTES: usize = 20;

/// Members for the requests that leave them out.
#[derive(Debug, Clone, Default)]
pub struct Sampling {
    /// By the name that the backend is sent.
    pub by_model: BTreeMap<String, Meta>,
    /// For any other model.
    pub otherwise: Option<Meta>,
}

impl Sampling {
    /// For the requests to this model.
    pub fn of(&self, model: Option<&str>) -> Option<&Meta> {
        model.and_then(|model| self.by_model.get(model)).or(self.otherwise.as_ref())
    }
}

/// How to reach a backend.
#[derive(Clone)]
pub struct BackendConfig {
    /// For headers, logs and metrics.
    pub name: Arc<str>,
    /// Whether a table of the config describes it, so that clients know its model by a route's names.
    pub is_named: bool,
    /// The index of another backend, if this is only a second model on that one's server. The two then share their
    /// queue and a client's key.
    pub server_of: Option<usize>,
    /// Its root, with or without a final `/v1`.
    pub url: Url,
    /// Whether that URL takes the place of `/v1`, as on servers whose API has another path.
    pub is_api_base: bool,
    /// What runs there.
    pub kind: &'static BackendKind,
    /// The model for requests that name none.
    pub model: Option<String>,
    /// Whether that model is for all requests. It always is on a server that needs a real name.
    pub pins_model: bool,
    /// The size of the context, if it is known.
    pub window: Option<u64>,
    /// Whether forgeguard has started it, or chosen that size for it.
    pub is_managed: bool,
    /// Whether tools always go in the prompt.
    pub prompted: bool,
    /// Whether tools go in the prompt when the backend turns out not to take them.
    pub falls_back_to_prompt: bool,
    /// Limits the reasoning that it and its clients are sent. With `None` they get all of it.
    pub reasoning_replay: Option<ReasoningReplay>,
    /// Whether requests go to it as they came, with nothing added or learnt.
    pub is_verbatim: bool,
    /// How many requests may wait, if it gets one at a time.
    pub max_queue: Option<usize>,
    /// The sampling that is recommended for its models.
    pub sampling: Sampling,
    /// Sent in place of the client's credentials.
    pub api_key: Option<String>,
    /// Sent with each request.
    pub headers: http::HeaderMap,
    /// The longest wait for the next bytes.
    pub timeout: Duration,
    /// The memory that its replies are counted against.
    pub budget: Budget,
}

impl BackendConfig {
    /// An OpenAI-compatible server that needs no key.
    pub fn at(url: Url, timeout: Duration) -> Self {
        let (kind, sampling) = (&BACKEND_KINDS[0], Sampling::default());
        Self {
            name: "default".into(),
            is_named: false,
            server_of: None,
            url,
            is_api_base: false,
            kind,
            model: None,
            pins_model: false,
            window: None,
            is_managed: false,
            prompted: false,
            falls_back_to_prompt: true,
            reasoning_replay: None,
            is_verbatim: false,
            max_queue: None,
            sampling,
            api_key: None,
            headers: http::HeaderMap::new(),
            timeout,
            budget: Budget::default(),
        }
    }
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

/// A backend and its connection pool.
pub struct Backend {
    /// What it was made from.
    pub config: BackendConfig,
    client: reqwest::Client,
    root: String,

    served_models: OnceCell<Vec<String>>,
    profiles: Profiles,
}

impl Backend {
    /// Makes no request, so the backend may start later.
    pub fn new(config: BackendConfig) -> Result<Self, SetupError> {
        let root = config.url.path().trim_end_matches('/');
        let root = root.strip_suffix("/v1").unwrap_or(root).to_owned();

        config
            .api_key
            .as_ref()
            .map(HeaderValue::try_from)
            .transpose()
            .map_err(|_| SetupError::ApiKey)?;
        let client = client(&config)?;
        Ok(Self {
            config,
            client,
            root,
            served_models: OnceCell::new(),
            profiles: Profiles::default(),
        })
    }

    /// What this kind of server can do.
    pub fn capabilities(&self) -> &'static Capabilities {
        &self.config.kind.capabilities
    }

    /// For bytes that are relayed, in case they quote the operator's key.
    pub fn without_key(&self, bytes: Bytes) -> Bytes {
        let key = self.config.api_key.as_ref().filter(|key| !is_placeholder_key(key));
        match key.filter(|key| memchr::memmem::find(&bytes, key.as_bytes()).is_some()) {
            Some(key) => String::from_utf8_lossy(&bytes).replace(key, "***").into(),
            None => bytes,
        }
    }

    /// Asks for a path below the root, and returns the answer whatever its status.
    pub async fn fetch(
        &self,
        method: Method,
        path: &str,
        query: Option<&str>,
        json: Option<RequestBody>,
        credentials: &Credentials,
    ) -> Result<Response, BackendError> {
        let BackendConfig { url, kind, api_key, timeout, budget, .. } = &self.config;
        let path = path.strip_prefix("/v1").filter(|_| self.config.is_api_base).unwrap_or(path);
        let (method, json) = (&method, &json);
        let send = || async move {
            let mut target = url.clone();
            target.set_path(&[&self.root, path].concat());
            target.set_query(query.or(url.query()));
            let headers = credentials.headers(api_key.as_deref(), kind.provider.auth_scheme())?;
            let mut request = self.client.request(method.clone(), target).headers(headers);
            if let Some(json) = json {
                request = request
                    .header(CONTENT_TYPE, HeaderValue::from_static("application/json"))
                    .body(json.to_upload());
            }
            within(*timeout, request.send()).await
        };
        let start = Instant::now();
        // llama-server may close a kept connection just after an answer, as the retry is sent on it.
        let inner = match send().await {
            Err(BackendError::Connection(_)) if start.elapsed() < STALE_WITHIN => send().await,
            sent => sent,
        }?;
        Ok(Response::new(inner, *timeout, budget.clone()))
    }

    /// Any status but success is an error.
    pub(crate) async fn post(
        &self,
        route: &str,
        body: RequestBody,
        credentials: &Credentials,
    ) -> Result<Response, BackendError> {
        let (path, query) =
            route.split_once('?').map_or((route, None), |(path, query)| (path, Some(query)));
        self.succeeded(self.fetch(Method::POST, path, query, Some(body), credentials).await?).await
    }

    /// The model to send in place of the `requested` one, if that will not do.
    pub(crate) async fn model_override(
        &self,
        requested: Option<&str>,
        credentials: &Credentials,
    ) -> Result<Option<String>, BackendError> {
        let model = match (self.capabilities().model_naming, self.config.model.as_deref()) {
            (ModelNaming::Listed, None) => {
                let served =
                    self.served_models.get_or_try_init(|| self.models(credentials)).await?;
                match requested {
                    Some(model) if served.iter().any(|name| name == model) => None,
                    _ => Some(only_model(served)?),
                }
            }
            (ModelNaming::Required, None) if requested.is_none() => {
                return Err(ApiError::invalid_request(
                    "name a `model`, in the request or with --model",
                )
                .into());
            }
            (ModelNaming::Listed | ModelNaming::Required, pinned) => pinned,
            (_, pinned) if self.config.pins_model => pinned,
            (_, fallback) => requested.is_none().then(|| fallback.unwrap_or("default")),
        };
        Ok(model.map(str::to_owned))
    }

    /// Turns any status but success into an error, which holds no secret.
    pub async fn succeeded(&self, response: Response) -> Result<Response, BackendError> {
        let status = response.status();
        if status.is_success() {
            return Ok(response);
        }
        let retry_after = response.retry_after().cloned();
        let body = response.bytes().await.unwrap_or_default();
        let mut error = self.refusal(status, &String::from_utf8_lossy(&body));
        error.headers.extend(retry_after.map(|delay| (RETRY_AFTER, delay)));
        Err(BackendError::Refused(Box::new(error)))
    }

    /// For an `error` that stands in `body`, an answer with a status of success.
    pub(crate) fn reported(&self, error: &Value, body: &str) -> BackendError {
        let status = error["code"]
            .as_u64()
            .and_then(|code| StatusCode::from_u16(code.try_into().ok()?).ok());
        self.refusal(status.unwrap_or(StatusCode::BAD_GATEWAY), body).into()
    }

    /// Some servers quote the key that they were sent, and ours is not the client's to see.
    pub(crate) fn refusal(&self, status: StatusCode, body: &str) -> ApiError {
        // Any other error may quote the model, in whose words a placeholder is just a word.
        let is_about_key = matches!(status.as_u16(), 401 | 403);
        match self.config.api_key.as_ref().filter(|key| is_about_key || !is_placeholder_key(key)) {
            Some(key) => ApiError::from_backend(status, &body.replace(key, "***")),
            None => ApiError::from_backend(status, body),
        }
    }
}

/// Whether `key` is short or plain words, as the stand-ins are that local servers take. To mask such a key
/// would garble ordinary text.
pub fn is_placeholder_key(key: &str) -> bool {
    let is_word = |word: &str| {
        word.bytes().all(|byte| byte.is_ascii_lowercase())
            || word.bytes().all(|byte| byte.is_ascii_uppercase())
    };
    key.len() < MIN_SECRET_BYTES
        || key.len() <= MAX_PLACEHOLDER_BYTES && key.split(['-', '_', ' ']).all(is_word)
}

/// The one model that a backend serves. Among several, only the caller can choose.
pub fn only_model(served: &[String]) -> Result<&str, ApiError> {
    match served {
        [model] => Ok(model),
        _ => Err(ApiError::invalid_request(format_args!(
            "the backend serves several models, so name one, in the request or with --model: {}",
            served.join(", ")
        ))),
    }
}

/// Whether `url` names this machine, with no lookup.
pub fn is_loopback(url: &Url) -> bool {
    match url.host() {
        Some(Host::Domain(name)) => name == "localhost",
        Some(Host::Ipv4(address)) => address.is_loopback(),
        Some(Host::Ipv6(address)) => address.is_loopback(),
        None => false,
    }
}

fn client(config: &BackendConfig) -> reqwest::Result<reqwest::Client> {
    let mut builder = reqwest::Client::builder()
        .default_headers(config.headers.clone())
        .redirect(reqwest::redirect::Policy::none())
        .pool_idle_timeout(IDLE_TIMEOUT);
    if config.is_named {
        builder = builder.connect_timeout(CONNECT_TIMEOUT);
    }
    if config.url.scheme() == "http" {
        // Spares reading the system's certificates, which a small container may not have.
        builder = builder.tls_certs_only([]);
    }
    if is_loopback(&config.url) { builder.no_proxy() } else { builder }.build()
}
