//! Sends each request to its handler.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use forgeguard_core::Caller;
use forgeguard_llm::{ApiError, Credentials, Protocol};
use http::header::{
    ACCESS_CONTROL_ALLOW_HEADERS, ACCESS_CONTROL_ALLOW_METHODS, ACCESS_CONTROL_ALLOW_ORIGIN,
    ACCESS_CONTROL_REQUEST_HEADERS, ALLOW, CACHE_CONTROL, ORIGIN, VARY,
};
use http::request::Parts;
use http::{HeaderMap, HeaderValue, Method, Request, StatusCode};
use http_body_util::{BodyExt, LengthLimitError, Limited};
use hyper::body::{Body, Incoming};

use crate::access::Key;
use crate::dashboard::page;
use crate::observed::Arrival;
use crate::response::{self, Response};
use crate::{Dashboard, Guarding, Proxy};

const BODY_TIMEOUT: Duration = Duration::from_secs(60);

/// The routes that take a body.
#[derive(Clone, Copy)]
enum Post {
    Reply(Protocol),
    CountTokens,
    Check,
    Relay,
}

impl Post {
    fn at(path: &str) -> Option<Self> {
        Some(match path {
            "/v1/chat/completions" | "/chat/completions" => Self::Reply(Protocol::Chat),
            "/v1/messages" => Self::Reply(Protocol::Messages),
            "/v1/responses" | "/responses" => Self::Reply(Protocol::Responses),
            "/v1/messages/count_tokens" => Self::CountTokens,
            "/forge/check" => Self::Check,
            "/v1/embeddings" | "/v1/completions" => Self::Relay,
            _ => return None,
        })
    }

    fn protocol(self) -> Protocol {
        match self {
            Self::Reply(protocol) => protocol,
            Self::CountTokens => Protocol::Messages,
            Self::Check | Self::Relay => Protocol::Chat,
        }
    }
}

/// All of a request but its body, once it has been let in.
pub(crate) struct Admitted<'a> {
    pub(crate) guarding: Arc<Guarding>,
    pub(crate) credentials: Credentials,
    pub(crate) caller: Option<&'a Caller>,
    pub(crate) arrival: Option<Arrival>,
    pub(crate) headers: &'a HeaderMap,
}

impl Proxy {
    pub(crate) async fn route(self: Arc<Self>, request: Request<Incoming>) -> Response {
        let (head, body) = request.into_parts();
        let post = Post::at(head.uri.path());
        let failed = |error| response::error(error, post.map_or(Protocol::Chat, Post::protocol));
        let response = match self.access.check_browser(&head.headers, self.is_on_loopback) {
            Err(error) => failed(error),
            Ok(origin) => {
                let mut arrival = None;
                let mut response =
                    self.dispatch(&head, post, body, &mut arrival).await.unwrap_or_else(failed);
                if let Some(arrival) = arrival {
                    arrival.label(&mut response);
                }
                if let Some(origin) = origin {
                    response.headers_mut().insert(ACCESS_CONTROL_ALLOW_ORIGIN, origin.clone());
                    response.headers_mut().insert(VARY, ORIGIN.into());
                }
                response
            }
        };
        let (method, path, status) = (head.method.as_str(), head.uri.path(), response.status());
        tracing::debug!(method, path, status = status.as_u16(), "answered");
        let route = if post.is_some() { path.to_owned() } else { "other".to_owned() };
        metrics::counter!("forge_requests_total", "route" => route, "status" => status.as_str().to_owned()).increment(1);
        response
    }

    async fn dispatch(
        self: &Arc<Self>,
        head: &Parts,
        post: Option<Post>,
        body: Incoming,
        arrival: &mut Option<Arrival>,
    ) -> Result<Response, ApiError> {
        let path = head.uri.path();
        match (&head.method, path) {
            (&Method::GET, "/forge/health") => {
                return Ok(response::json(StatusCode::OK, r#"{"status":"ok"}"#));
            }
            (&Method::OPTIONS, _) => return Ok(preflight(&head.headers)),
            _ => {}
        }
        let mut credentials = Credentials::of(&head.headers, post.map(Post::protocol));
        let key = self.access.authenticate(&mut credentials);
        if head.method == Method::GET
            && let Some((dashboard, rest)) =
                self.dashboard.as_ref().zip(path.strip_prefix("/forge/ui"))
        {
            return self.show(dashboard, rest, key);
        }
        let key = key?;
        let post = match (&head.method, post) {
            (&Method::POST, Some(post)) => post,
            (&Method::GET, _) => return self.get(head, &credentials, key).await,
            _ => return Err(not_found()),
        };
        key.map_or(Ok(()), Key::spend)?;
        let (body, caller) = (self.read_body(body).await?, key.map(|key| &key.caller));
        let guarding = Arc::clone(&self.guarding.borrow());
        *arrival =
            (!guarding.observers.is_empty()).then(|| Arrival::new(&head.headers, caller, &body));
        let admitted = Admitted {
            guarding,
            credentials,
            caller,
            arrival: arrival.clone(),
            headers: &head.headers,
        };
        match post {
            Post::Reply(protocol) => Arc::clone(self).chat(protocol, &body, admitted).await,
            Post::CountTokens => self.count_tokens(&body, admitted).await,
            Post::Check => self.check(&body, admitted).await,
            Post::Relay => {
                Arc::clone(self).relay_inference(path, body, &admitted.credentials).await
            }
        }
    }

    async fn get(
        &self,
        head: &Parts,
        credentials: &Credentials,
        key: Option<&Key>,
    ) -> Result<Response, ApiError> {
        match (head.uri.path(), &self.metrics) {
            ("/health" | "/v1/health" | "/v1/models" | "/models" | "/props", _) => {
                self.relay_metadata(&head.uri, credentials).await
            }
            ("/forge/usage", _) => Ok(
                match self.usage.snapshot(&self.backend, key.map(|key| &*key.caller.name)).await {
                    Some(snapshot) => response::json(StatusCode::OK, snapshot.to_string()),
                    None => response::whole(StatusCode::NO_CONTENT, None, Bytes::new()),
                },
            ),
            ("/metrics", Some(render)) => {
                let kind = HeaderValue::from_static("text/plain; version=0.0.4; charset=utf-8");
                Ok(response::whole(StatusCode::OK, Some(kind), render().into()))
            }
            _ => Err(not_found()),
        }
    }

    fn show(
        &self,
        dashboard: &Dashboard,
        path: &str,
        key: Result<Option<&Key>, ApiError>,
    ) -> Result<Response, ApiError> {
        if ["", "/"].contains(&path) {
            return Ok(page(key.map_or_else(|refusal| refusal.status, |_| StatusCode::OK)));
        }
        let caller = key?.map(|key| &*key.caller.name);
        let data = match path.strip_prefix("/requests/") {
            Some(id) => id.parse().ok().and_then(|id| dashboard.detail(caller, id)),
            None => {
                (path == "/state").then(|| dashboard.state(caller, &self.guarding.borrow().plugins))
            }
        };
        let mut response = response::json(StatusCode::OK, data.ok_or_else(not_found)?.to_string());
        response.headers_mut().insert(CACHE_CONTROL, HeaderValue::from_static("no-store"));
        Ok(response)
    }

    async fn read_body(&self, body: Incoming) -> Result<Bytes, ApiError> {
        let limit = self.max_body_bytes;
        let too_large = || {
            let message = format!(
                "the request is larger than {} MiB; --max-body-mib sets this limit",
                limit >> 20
            );
            ApiError::new(StatusCode::PAYLOAD_TOO_LARGE, "request_too_large", message)
        };
        if body.size_hint().lower() > limit as u64 {
            return Err(too_large());
        }
        match tokio::time::timeout(BODY_TIMEOUT, Limited::new(body, limit).collect()).await {
            Ok(Ok(collected)) => Ok(collected.to_bytes()),
            Ok(Err(error)) if error.is::<LengthLimitError>() => Err(too_large()),
            Ok(Err(error)) => Err(ApiError::invalid_request(error)),
            Err(_) => {
                let message = format!("the request body did not arrive within {BODY_TIMEOUT:?}");
                Err(ApiError::new(StatusCode::REQUEST_TIMEOUT, "request_timeout", message))
            }
        }
    }
}

fn not_found() -> ApiError {
    ApiError::new(StatusCode::NOT_FOUND, "not_found", "Not found")
}

/// A page gets this far only if its origin is listed, and SDKs send many headers of their own.
fn preflight(headers: &HeaderMap) -> Response {
    let mut response = response::whole(StatusCode::NO_CONTENT, None, Bytes::new());
    let methods = HeaderValue::from_static("GET, POST, OPTIONS");
    let asked = headers
        .get(ACCESS_CONTROL_REQUEST_HEADERS)
        .map(|asked| (ACCESS_CONTROL_ALLOW_HEADERS, asked.clone()));
    response.headers_mut().extend(
        [(ALLOW, methods.clone()), (ACCESS_CONTROL_ALLOW_METHODS, methods)]
            .into_iter()
            .chain(asked),
    );
    response
}
