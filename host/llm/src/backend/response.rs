//! A backend's answer, as it arrives.

use std::error::Error as _;
use std::time::Duration;

use bytes::Bytes;
use http::header::{CONTENT_TYPE, RETRY_AFTER};
use http::{HeaderValue, StatusCode};

use crate::{BackendError, Budget};

pub(crate) const EVENT_STREAM: &str = "text/event-stream";
pub(crate) const JSON_LINES: &str = "application/x-ndjson";
/// The most that is read of a body that is not streamed.
const MAX_BODY_BYTES: usize = 64 << 20;

pub(super) async fn within<T>(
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
    budget: Budget,
    /// What has been read of the body and not yet handed on.
    ahead: Option<Bytes>,
}

impl Response {
    pub(super) fn new(inner: reqwest::Response, timeout: Duration, budget: Budget) -> Self {
        Self { inner, timeout, budget, ahead: None }
    }

    /// An answer that has been read already, to be read again.
    pub fn recorded(content_type: HeaderValue, body: Bytes) -> Self {
        let mut response = http::Response::new(body);
        response.headers_mut().insert(CONTENT_TYPE, content_type);
        Self::new(response.into(), Duration::MAX, Budget::default())
    }

    /// Waits for the start of a stream, or for all of any other body.
    pub(crate) async fn read_ahead(&mut self) -> Result<&[u8], BackendError> {
        let start = if self.is_stream() { self.chunk().await? } else { Some(self.rest().await?) };
        Ok(self
            .ahead
            .insert(start.ok_or_else(|| BackendError::Malformed("the stream is empty".into()))?))
    }

    pub(super) fn retry_after(&self) -> Option<&HeaderValue> {
        self.inner.headers().get(RETRY_AFTER)
    }

    /// The HTTP status.
    pub fn status(&self) -> StatusCode {
        self.inner.status()
    }

    /// The `Content-Type` header.
    pub fn content_type(&self) -> Option<&HeaderValue> {
        self.inner.headers().get(CONTENT_TYPE)
    }

    /// Whether the body is server-sent events or lines of JSON.
    pub fn is_stream(&self) -> bool {
        self.has_type(EVENT_STREAM) || self.has_type(JSON_LINES)
    }

    pub(crate) fn has_type(&self, kind: &str) -> bool {
        self.content_type().is_some_and(|given| given.as_bytes().starts_with(kind.as_bytes()))
    }

    /// The next bytes of the body, or `None` at its end.
    pub async fn chunk(&mut self) -> Result<Option<Bytes>, BackendError> {
        match self.ahead.take() {
            None => within(self.timeout, self.inner.chunk()).await,
            ahead => Ok(ahead),
        }
    }

    /// The whole body.
    pub async fn bytes(mut self) -> Result<Bytes, BackendError> {
        self.rest().await
    }

    /// All of it that has not been read.
    pub async fn rest(&mut self) -> Result<Bytes, BackendError> {
        let (mut body, mut claim) = (Vec::new(), self.budget.claim());
        while let Some(chunk) = self.chunk().await? {
            if body.len() + chunk.len() > MAX_BODY_BYTES {
                return Err(BackendError::TooLarge(MAX_BODY_BYTES));
            }
            claim.grow_for_reply(body.len() + chunk.len())?;
            body.extend_from_slice(&chunk);
        }
        Ok(claim.attach(body))
    }
}
