//! Sends each request to its handler.

use std::sync::Arc;

use bytes::Bytes;
use forgeguard_core::Caller;
use forgeguard_llm::protocol::chat::Chat;
use forgeguard_llm::protocol::messages::Messages;
use forgeguard_llm::protocol::ollama::{self, Ollama};
use forgeguard_llm::protocol::responses::Responses;
use forgeguard_llm::{ApiError, Credentials, Protocol, Purpose, traceparent};
use http::header::{
    ACCESS_CONTROL_ALLOW_HEADERS, ACCESS_CONTROL_ALLOW_METHODS, ACCESS_CONTROL_ALLOW_ORIGIN,
    ACCESS_CONTROL_REQUEST_HEADERS, ALLOW, CACHE_CONTROL, CONNECTION, ORIGIN, VARY,
};
use http::request::Parts;
use http::{HeaderMap, HeaderValue, Method, Request, StatusCode};
use hyper::body::{Body, Incoming};

use crate::access::Key;
use crate::activity::Activity;
use crate::admission::Slot;
use crate::dashboard::page;
use crate::models::ok;
use crate::observed::Arrival;
use crate::relay::relayed_path;
use crate::response::{self, Response};
use crate::upload::check_head_size;
use crate::{Dashboard, Pipeline, Proxy};

/// The routes that take a body.
#[derive(Clone, Copy)]
enum Post {
    Reply(&'static dyn Protocol),
    CountTokens,
    Check,
    ShowTag,
    Relay(Purpose),
}

impl Post {
    fn at(path: &str) -> Option<Self> {
        Some(match path {
            "/v1/chat/completions" | "/chat/completions" => Self::Reply(&Chat),
            "/v1/messages" => Self::Reply(&Messages),
            "/v1/responses" | "/responses" => Self::Reply(&Responses),
            "/v1/messages/count_tokens" => Self::CountTokens,
            "/forge/check" => Self::Check,
            "/api/chat" => Self::Reply(&Ollama),
            "/api/show" => Self::ShowTag,
            _ => Self::Relay(relayed_path(path)?),
        })
    }
}

/// The protocol of a route's keys and errors.
fn protocol(post: Option<Post>, path: &str) -> &'static dyn Protocol {
    match post {
        Some(Post::Reply(protocol)) => protocol,
        Some(Post::CountTokens) => &Messages,
        _ if path.starts_with("/api/") => &Ollama,
        _ => &Chat,
    }
}

/// All of a request but its body, once it has been let in.
pub(crate) struct Admitted<'a> {
    pub(crate) pipeline: Arc<Pipeline>,
    pub(crate) credentials: Credentials,
    pub(crate) caller: Option<&'a Caller>,
    pub(crate) arrival: Option<Arrival>,
    pub(crate) headers: &'a HeaderMap,
    pub(crate) slot: Slot,
}

impl Proxy {
    pub(crate) async fn route(
        self: &Arc<Self>,
        request: Request<Incoming>,
        activity: &Activity,
    ) -> Response {
        let (head, body) = request.into_parts();
        let post = Post::at(head.uri.path());
        let failed = |error| response::error(error, protocol(post, head.uri.path()));
        let mut is_read = body.is_end_stream();
        let mut response = match self.access.check_browser(&head.headers, self.is_on_loopback) {
            Err(error) => failed(error),
            Ok(origin) => {
                let mut arrival = None;
                let mut response = self
                    .dispatch(&head, post, body, activity, &mut arrival, &mut is_read)
                    .await
                    .unwrap_or_else(failed);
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
        // The connection ends with an unread body, and a client that reused it would lose its next request.
        if !is_read {
            response.headers_mut().insert(CONNECTION, HeaderValue::from_static("close"));
        }
        let (method, path, status) = (head.method.as_str(), head.uri.path(), response.status());
        tracing::debug!(
            method,
            path,
            status = status.as_u16(),
            traceparent = traceparent(&head.headers),
            "answered"
        );
        let route = if post.is_some() { path.to_owned() } else { "other".to_owned() };
        metrics::counter!("forge_requests_total", "route" => route, "status" => status.as_str().to_owned()).increment(1);
        response
    }

    async fn dispatch(
        self: &Arc<Self>,
        head: &Parts,
        post: Option<Post>,
        body: Incoming,
        activity: &Activity,
        arrival: &mut Option<Arrival>,
        is_read: &mut bool,
    ) -> Result<Response, ApiError> {
        check_head_size(head)?;
        let path = head.uri.path();
        match (&head.method, path) {
            (&Method::GET, "/forge/health") => {
                return Ok(response::json(StatusCode::OK, r#"{"status":"ok"}"#));
            }
            (&Method::OPTIONS, _) => return Ok(preflight(&head.headers)),
            _ => {}
        }
        let mut credentials =
            Credentials::of(&head.headers, post.map(|_| protocol(post, path).auth_scheme()));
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
            // Ollama's clients look there first.
            (&Method::GET | &Method::HEAD, _) if path == "/" => {
                return Ok(response::whole(StatusCode::OK, None, "forgeguard is running".into()));
            }
            (&Method::GET, _) => {
                return Box::pin(self.get(head, &credentials, key, activity)).await;
            }
            _ => return Err(not_found()),
        };
        key.map_or(Ok(()), Key::spend)?;
        let ((body, slot), caller) =
            (self.receive(body, activity).await?, key.map(|key| &key.caller));
        *is_read = true;
        let pipeline = Arc::clone(&self.pipeline.borrow());
        *arrival =
            (!pipeline.observers.is_empty()).then(|| Arrival::new(&head.headers, caller, &body));
        let admitted = Admitted {
            pipeline,
            credentials,
            caller,
            arrival: arrival.clone(),
            headers: &head.headers,
            slot,
        };
        match post {
            Post::Reply(protocol) => Arc::clone(self).chat(protocol, &body, admitted).await,
            // Few requests are of these kinds, and their futures would make all others larger.
            Post::CountTokens => Box::pin(self.count_tokens(&body, admitted)).await,
            Post::Check => Box::pin(self.check(&body, admitted)).await,
            Post::ShowTag => Box::pin(self.show_tag(&body, &admitted.credentials)).await,
            Post::Relay(purpose) => {
                Box::pin(Arc::clone(self).relay_post(path, body, purpose, admitted)).await
            }
        }
    }

    async fn get(
        &self,
        head: &Parts,
        credentials: &Credentials,
        key: Option<&Key>,
        activity: &Activity,
    ) -> Result<Response, ApiError> {
        let path = head.uri.path();
        match (path, &self.metrics) {
            ("/metrics", Some(render)) => {
                let kind = HeaderValue::from_static("text/plain; version=0.0.4; charset=utf-8");
                return Ok(response::whole(StatusCode::OK, Some(kind), render().into()));
            }
            ("/api/version", _) => return Ok(ok(&ollama::models::version())),
            _ => {}
        }
        // The rest may wait for a backend.
        let _slot = self.admission.admit(activity)?;
        match path {
            "/health" | "/v1/health" | "/props" => {
                self.relay_metadata(&head.uri, credentials).await
            }
            "/v1/models" | "/models" => self.list_models(&head.uri, credentials).await,
            "/api/tags" => self.list_tags(credentials).await,
            "/forge/usage" => {
                Ok(match self.usage.snapshot(key.map(|key| &*key.caller.name)).await {
                    Some(snapshot) => ok(&snapshot),
                    None => response::whole(StatusCode::NO_CONTENT, None, Bytes::new()),
                })
            }
            _ => match path.strip_prefix("/v1").unwrap_or(path).strip_prefix("/models/") {
                Some(name) => self.show_model(name, credentials).await,
                None => Err(not_found()),
            },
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
        let caller = key?.map(|key| &key.caller);
        let data = match path.strip_prefix("/requests/") {
            Some(id) => id.parse().ok().and_then(|id| dashboard.detail(caller, id)),
            None if path == "/state" => dashboard.state(caller, &self.pipeline.borrow()),
            None => None,
        };
        let mut response = response::json(StatusCode::OK, data.ok_or_else(not_found)?);
        response.headers_mut().insert(CACHE_CONTROL, HeaderValue::from_static("no-store"));
        Ok(response)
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
