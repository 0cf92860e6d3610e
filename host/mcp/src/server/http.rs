//! The streamable HTTP transport, behind a token.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http::header::{AUTHORIZATION, WWW_AUTHENTICATE};
use http::{HeaderMap, HeaderValue, Request, Response, StatusCode};
use http_body_util::combinators::BoxBody;
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};
use rmcp::transport::streamable_http_server::session::local::LocalSessionManager;
use rmcp::transport::{StreamableHttpServerConfig, StreamableHttpService};
use sha2::{Digest, Sha256};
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

/// Serves `/mcp` to those who send `token` as a bearer token, until it is dropped.
pub async fn serve_http(
    listener: TcpListener,
    tls: Option<TlsAcceptor>,
    token: &str,
    tools: Arc<dyn Tools>,
) -> Infallible {
    // A page that rebinds its name to this address still lacks the token.
    let config = StreamableHttpServerConfig::default()
        .disable_allowed_hosts()
        .with_max_request_body_bytes(MAX_MESSAGE_BYTES);
    let mut sessions = LocalSessionManager::default();
    sessions.session_config.keep_alive = Some(MAX_IDLE_SESSION);
    let service = StreamableHttpService::new(
        move || Ok(Handler(Arc::clone(&tools))),
        sessions.into(),
        config,
    );
    let (wanted, mut connections) = (Sha256::digest(token), JoinSet::new());
    loop {
        let Ok((stream, _)) = listener.accept().await else {
            tokio::time::sleep(ACCEPT_PAUSE).await;
            continue;
        };
        while connections.try_join_next().is_some() {}
        let _ = stream.set_nodelay(true);
        let service = service.clone();
        let answer = service_fn(move |request: Request<Incoming>| {
            let service = service.clone();
            async move {
                // Digests are compared, so that the time taken says nothing of the token.
                Ok::<_, Infallible>(
                    match bearer(request.headers()).map(Sha256::digest) == Some(wanted) {
                        false => refusal(
                            StatusCode::UNAUTHORIZED,
                            "Send the token as `Authorization: Bearer TOKEN`.",
                        ),
                        true if request.uri().path().trim_end_matches('/') != "/mcp" => {
                            refusal(StatusCode::NOT_FOUND, "The path is /mcp.")
                        }
                        true => service.handle(request).await,
                    },
                )
            }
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

fn bearer(headers: &HeaderMap) -> Option<&str> {
    let (scheme, token) = headers.get(AUTHORIZATION)?.to_str().ok()?.split_once(' ')?;
    scheme.eq_ignore_ascii_case("bearer").then_some(token.trim())
}

fn refusal(status: StatusCode, message: &'static str) -> Response<BoxBody<Bytes, Infallible>> {
    let mut response = Response::new(Full::from(message).boxed());
    *response.status_mut() = status;
    if status == StatusCode::UNAUTHORIZED {
        response.headers_mut().insert(WWW_AUTHENTICATE, HeaderValue::from_static("Bearer"));
    }
    response
}
