//! Sends each request to its handler.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use forgeguard_llm::{ApiError, Credentials};
use http::header::ALLOW;
use http::{HeaderValue, Method, Request, StatusCode, Uri};
use http_body_util::{BodyExt, LengthLimitError, Limited};
use hyper::body::{Body, Incoming};

use crate::Proxy;
use crate::observed::Arrival;
use crate::response::{self, Response, backend_failed};

const BODY_TIMEOUT: Duration = Duration::from_secs(60);

impl Proxy {
    pub(crate) async fn route(self: Arc<Self>, request: Request<Incoming>) -> Response {
        let (head, body) = request.into_parts();
        let credentials = Credentials::of(&head.headers);
        let mut arrival = None;
        let result = match (&head.method, head.uri.path()) {
            (
                &Method::POST,
                path @ ("/v1/chat/completions" | "/chat/completions" | "/forge/check"),
            ) => match self.read_body(body).await {
                Ok(body) => {
                    let guarding = Arc::clone(&self.guarding.borrow());
                    arrival =
                        guarding.observer.as_ref().map(|_| Arrival::new(&head.headers, &body));
                    match path {
                        "/forge/check" => self.check(&guarding, body, arrival.clone()).await,
                        _ => self.chat(guarding, body, credentials, arrival.clone()).await,
                    }
                }
                Err(error) => Err(error),
            },
            (&Method::GET, "/forge/health") => {
                Ok(response::json(StatusCode::OK, r#"{"status":"ok"}"#))
            }
            (&Method::GET, "/health" | "/v1/health" | "/v1/models" | "/models" | "/props") => {
                self.relay_metadata(&head.uri, &credentials).await
            }
            // No origin is allowed, so a web page cannot read from a local model.
            (&Method::OPTIONS, _) => {
                let mut response = response::whole(StatusCode::NO_CONTENT, None, Bytes::new());
                response
                    .headers_mut()
                    .insert(ALLOW, HeaderValue::from_static("GET, POST, OPTIONS"));
                Ok(response)
            }
            _ => Err(ApiError::new(StatusCode::NOT_FOUND, "not_found", "Not found")),
        };
        let mut response = result.unwrap_or_else(response::error);
        arrival.inspect(|arrival| arrival.label(&mut response));
        tracing::debug!("{} {} {}", head.method, head.uri.path().escape_debug(), response.status());
        response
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

    async fn relay_metadata(
        &self,
        uri: &Uri,
        credentials: &Credentials,
    ) -> Result<Response, ApiError> {
        let answer =
            self.backend.get(uri.path(), uri.query(), credentials).await.map_err(backend_failed)?;
        let (status, content_type) = (answer.status(), answer.content_type().cloned());
        Ok(response::whole(status, content_type, answer.bytes().await.map_err(backend_failed)?))
    }
}
