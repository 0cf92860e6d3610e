//! The streamable HTTP transport, for those who have a key.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http::header::{CONTENT_TYPE, WWW_AUTHENTICATE};
use http::{HeaderMap, HeaderName, HeaderValue, Method, Request, Response, StatusCode};
use http_body_util::combinators::BoxBody;
use http_body_util::{BodyExt, Full, LengthLimitError, Limited};
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};
use rmcp::transport::streamable_http_server::session::local::LocalSessionManager;
use rmcp::transport::{StreamableHttpServerConfig, StreamableHttpService};
use serde::Deserialize;
use serde::de::IgnoredAny;
use tokio::net::TcpListener;
use tokio::task::JoinSet;
use tokio::time::timeout;
use tokio_rustls::TlsAcceptor;
use tokio_util::either::Either;

use super::{Handler, Tools};
use crate::MAX_MESSAGE_BYTES;

/// After a failure to accept, such as for want of descriptors.
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);
/// As long as hyper waits for a request's head.
const HANDSHAKE: Duration = Duration::from_secs(30);
/// Hosts are left open overnight.
const MAX_IDLE_SESSION: Duration = Duration::from_secs(24 * 3600);

type Answer = Response<BoxBody<Bytes, Infallible>>;
type Service = StreamableHttpService<Handler, LocalSessionManager>;

/// Why a request is turned away.
pub struct Refusal {
    /// Its status.
    pub status: StatusCode,
    /// Such as `Retry-After`.
    pub headers: Vec<(HeaderName, HeaderValue)>,
    /// Its body.
    pub message: String,
}

/// Who may come in, and what they are told of the server.
pub trait Door: Send + Sync {
    /// The name of the caller whose key is among `headers`. A request that `counts` is held against their rate.
    fn admit(&self, headers: &HeaderMap, counts: bool) -> Result<String, Refusal>;

    /// In Prometheus's format.
    fn metrics(&self) -> String;
}

struct Server {
    door: Box<dyn Door>,
    /// Each has its own sessions, so that the id of one is of no use to another caller.
    by_caller: BTreeMap<String, Service>,
}

impl Server {
    async fn answer(&self, request: Request<Incoming>) -> Answer {
        let (is_get, path) =
            (request.method() == Method::GET, request.uri().path().trim_end_matches('/'));
        if is_get && path == "/forge/health" {
            return whole(StatusCode::OK, "application/json", r#"{"status":"ok"}"#.into());
        }
        let caller = match self.door.admit(request.headers(), false) {
            Ok(caller) => caller,
            Err(refusal) => return refuse(refusal),
        };
        match self.by_caller.get(&caller) {
            Some(service) if path == "/mcp" => match self.count(request).await {
                Ok(request) => service.handle(request).await,
                Err(refusal) => refuse(refusal),
            },
            _ if is_get && path == "/metrics" => {
                whole(StatusCode::OK, "text/plain; version=0.0.4", self.door.metrics())
            }
            _ => whole(StatusCode::NOT_FOUND, "text/plain", "The path is /mcp.".into()),
        }
    }

    /// Holds a JSON-RPC request against its caller's rate. An answer to a form, or a cancellation, must get through.
    async fn count(&self, request: Request<Incoming>) -> Result<Request<Full<Bytes>>, Refusal> {
        #[derive(Deserialize)]
        struct Message {
            id: Option<IgnoredAny>,
            method: Option<IgnoredAny>,
        }

        let (head, body) = request.into_parts();
        let body = Limited::new(body, MAX_MESSAGE_BYTES).collect().await.map_err(|error| Refusal {
            status: if error.is::<LengthLimitError>() {
                StatusCode::PAYLOAD_TOO_LARGE
            } else {
                StatusCode::BAD_REQUEST
            },
            headers: Vec::new(),
            message: format!(
                "A message must come whole, and have at most {} MiB.",
                MAX_MESSAGE_BYTES >> 20
            ),
        });
        let body = body?.to_bytes();
        let is_free = |Message { id, method }| id.is_none() || method.is_none();
        self.door.admit(
            &head.headers,
            !body.is_empty() && !serde_json::from_slice(&body).is_ok_and(is_free),
        )?;
        Ok(Request::from_parts(head, body.into()))
    }
}

fn service(tools: Arc<dyn Tools>) -> Service {
    // A page that rebinds its name to this address still lacks the key.
    let config = StreamableHttpServerConfig::default()
        .disable_allowed_hosts()
        .with_max_request_body_bytes(MAX_MESSAGE_BYTES);
    let mut sessions = LocalSessionManager::default();
    sessions.session_config.keep_alive = Some(MAX_IDLE_SESSION);
    StreamableHttpService::new(
        move || Ok(Handler::new(Arc::clone(&tools))),
        sessions.into(),
        config,
    )
}

/// Serves each caller that `door` admits their own `tools` at `/mcp`, until it is dropped.
pub async fn serve_http(
    listener: TcpListener,
    tls: Option<TlsAcceptor>,
    door: Box<dyn Door>,
    tools: BTreeMap<String, Arc<dyn Tools>>,
) -> Infallible {
    let by_caller = tools.into_iter().map(|(caller, tools)| (caller, service(tools))).collect();
    let (server, mut connections) = (Arc::new(Server { door, by_caller }), JoinSet::new());
    loop {
        let Ok((stream, _)) = listener.accept().await else {
            tokio::time::sleep(ACCEPT_PAUSE).await;
            continue;
        };
        while connections.try_join_next().is_some() {}
        let _ = stream.set_nodelay(true);
        let server = Arc::clone(&server);
        let answer = service_fn(move |request| {
            let server = Arc::clone(&server);
            async move { Ok::<_, Infallible>(server.answer(request).await) }
        });
        let tls = tls.clone();
        connections.spawn(async move {
            let stream = match tls {
                None => Either::Left(stream),
                Some(tls) => {
                    Either::Right(timeout(HANDSHAKE, tls.accept(stream)).await.ok()?.ok()?)
                }
            };
            let mut server = http1::Builder::new();
            server
                .timer(TokioTimer::new())
                .serve_connection(TokioIo::new(stream), answer)
                .await
                .ok()
        });
    }
}

fn whole(status: StatusCode, kind: &'static str, body: String) -> Answer {
    let mut response = Response::new(Full::from(body).boxed());
    *response.status_mut() = status;
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(kind));
    response
}

fn refuse(Refusal { status, headers, message }: Refusal) -> Answer {
    let mut response = whole(status, "text/plain; charset=utf-8", message);
    response.headers_mut().extend(headers);
    if status == StatusCode::UNAUTHORIZED {
        response.headers_mut().insert(WWW_AUTHENTICATE, HeaderValue::from_static("Bearer"));
    }
    response
}
