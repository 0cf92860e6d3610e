//! What can go wrong with a backend, and how a client is told.

use std::time::Duration;

use http::header::RETRY_AFTER;
use http::{HeaderName, HeaderValue, StatusCode};
use serde_json::{Value, json};

/// How much of a body that is not an error object is shown to the client.
const EXCERPT_BYTES: usize = 500;

/// An error in the shape that OpenAI clients expect.
#[derive(Debug, Clone)]
pub struct ApiError {
    /// The HTTP status.
    pub status: StatusCode,
    /// Such as the backend's `Retry-After`.
    pub headers: Vec<(HeaderName, HeaderValue)>,
    error: Box<Value>,
}

impl ApiError {
    /// An error of the proxy's own. `code` is stable, for programs.
    pub fn new(status: StatusCode, code: &str, message: impl ToString) -> Self {
        let kind = if status.is_client_error() { "invalid_request_error" } else { "proxy_error" };
        let message = message.to_string();
        let error = json!({"message": message, "type": kind, "param": null, "code": code});
        Self { status, headers: Vec::new(), error: Box::new(error) }
    }

    /// The client's mistake.
    pub fn invalid_request(message: impl ToString) -> Self {
        Self::new(StatusCode::BAD_REQUEST, "invalid_request", message)
    }

    /// Keeps a backend's error object whole, since clients read its code and wording to tell, say,
    /// that the context is full.
    pub(crate) fn from_backend(status: StatusCode, body: &str) -> Self {
        let mut json: Value = serde_json::from_str(body).unwrap_or_default();
        let mut error = json.get_mut("error").map(Value::take).unwrap_or(json);
        if error.get("message").and_then(Value::as_str).is_none_or(str::is_empty) {
            let said = error.as_str().or(error["detail"].as_str()).unwrap_or(body.trim());
            let said = &said[..said.floor_char_boundary(EXCERPT_BYTES)];
            let message = format!("the backend answered {status}: {said}");
            error = *Self::new(status, "backend_error", message).error;
        }
        let is_error = status.is_client_error() || status.is_server_error();
        let status = if is_error { status } else { StatusCode::BAD_GATEWAY };
        Self { status, headers: Vec::new(), error: Box::new(error) }
    }

    /// What it says.
    pub fn message(&self) -> &str {
        self.error["message"].as_str().unwrap_or_default()
    }

    /// The JSON body.
    pub fn body(&self) -> String {
        json!({"error": self.error}).to_string()
    }
}

/// Why a backend gave no reply.
#[derive(Debug, thiserror::Error)]
pub enum BackendError {
    /// It said no.
    #[error("the backend answered {}", .0.status)]
    Refused(Box<ApiError>),
    /// No connection, or one that broke.
    #[error("the connection to the backend failed: {0}")]
    Connection(String),
    /// It was silent for too long.
    #[error("the backend sent nothing for {0:?}; --backend-timeout sets this limit")]
    Timeout(Duration),
    /// It answered with something else than a completion.
    #[error("the backend's reply is not a chat completion: {0}")]
    Malformed(String),
    /// It passed this limit in bytes.
    #[error("the backend's reply is larger than {} MiB", .0 >> 20)]
    TooLarge(usize),
}

/// How llama-server, vLLM, Ollama and OpenAI say that a prompt is more than they can hold.
const OVERFLOW_SIGNS: [&str; 8] = [
    "context length",
    "context size",
    "context window",
    "context_length_exceeded",
    "exceed_context_size",
    "failed to allocate",
    "out of memory",
    "prompt is too long",
];

impl BackendError {
    /// Whether a shorter conversation might succeed.
    pub fn is_overflow(&self) -> bool {
        let Self::Refused(refusal) = self else { return false };
        let said = refusal.error.to_string().to_lowercase();
        refusal.status == StatusCode::PAYLOAD_TOO_LARGE
            || OVERFLOW_SIGNS.iter().any(|sign| said.contains(sign))
    }

    /// Whether the same request might succeed later.
    pub fn is_passing(&self) -> bool {
        match self {
            Self::Refused(refusal) => {
                matches!(refusal.status.as_u16(), 408 | 429 | 500 | 502..=504)
            }
            Self::Connection(_) | Self::Timeout(_) | Self::Malformed(_) => true,
            Self::TooLarge(_) => false,
        }
    }

    /// How long the backend has asked to be left alone.
    pub fn retry_after(&self) -> Option<Duration> {
        let Self::Refused(refusal) = self else { return None };
        let (_, seconds) = refusal.headers.iter().find(|(name, _)| name == RETRY_AFTER)?;
        seconds.to_str().ok()?.parse().ok().map(Duration::from_secs)
    }

    /// With the backend's own words, which may quote the conversation.
    pub fn in_full(&self) -> String {
        match self {
            Self::Refused(refusal) => format!("{self}: {}", refusal.message()),
            _ => self.to_string(),
        }
    }
}

impl From<BackendError> for ApiError {
    fn from(error: BackendError) -> Self {
        match error {
            BackendError::Refused(refusal) => *refusal,
            BackendError::Timeout(_) => {
                Self::new(StatusCode::GATEWAY_TIMEOUT, "backend_timeout", error)
            }
            _ => Self::new(StatusCode::BAD_GATEWAY, "backend_error", error),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_backends_error_shape_keeps_its_message() {
        for body in [
            r#"{"error": {"message": "too long", "n_ctx": 4096}}"#,
            r#"{"object": "error", "message": "too long"}"#,
            r#"{"error": "too long"}"#,
            r#"{"detail": "too long"}"#,
            "too long\n",
        ] {
            let error = ApiError::from_backend(StatusCode::BAD_REQUEST, body).error;
            assert!(error["message"].as_str().unwrap().ends_with("too long"), "{error}");
        }
    }
}
