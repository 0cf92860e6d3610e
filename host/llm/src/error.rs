//! What can go wrong with a backend, and how a client is told.

use std::time::Duration;

use http::header::RETRY_AFTER;
use http::{HeaderName, HeaderValue, StatusCode};
use serde_json::{Value, json};

use crate::OverBudget;

/// How much of a body that is not an error object is shown to the client.
const EXCERPT_BYTES: usize = 500;
const RETRY_AFTER_SECONDS: u32 = 5;

/// An error for a client. It is kept in OpenAI's shape.
#[derive(Debug, Clone)]
pub struct ApiError {
    /// The HTTP status.
    pub status: StatusCode,
    /// Such as the backend's `Retry-After`.
    pub headers: Vec<(HeaderName, HeaderValue)>,
    /// The error object, in OpenAI's shape.
    pub(crate) error: Box<Value>,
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

    /// Asks the client to come back in a moment.
    pub fn busy(code: &str, message: &str) -> Self {
        let mut error = Self::new(StatusCode::SERVICE_UNAVAILABLE, code, message);
        error.headers.push((RETRY_AFTER, RETRY_AFTER_SECONDS.into()));
        error
    }

    /// It names the `known` ones.
    pub fn unknown_model(model: &str, known: impl Iterator<Item = impl AsRef<str>>) -> Self {
        let known: Vec<_> = known.map(|name| format!("`{}`", name.as_ref())).collect();
        let message =
            format!("there is no model `{model:.200}`; the models are {}", known.join(", "));
        Self::new(StatusCode::NOT_FOUND, "model_not_found", message)
    }

    pub(crate) fn malformed(member: &str, cause: impl std::fmt::Display) -> Self {
        Self::invalid_request(format_args!("`{member}` is malformed: {cause}"))
    }

    /// For a body that cannot be read.
    pub fn malformed_body(cause: impl std::fmt::Display) -> Self {
        Self::invalid_request(format_args!("the request body is malformed: {cause}"))
    }

    /// For a feature that would otherwise be lost on the way.
    pub fn cannot_carry(feature: impl std::fmt::Display) -> Self {
        Self::new(
            StatusCode::BAD_REQUEST,
            "unsupported_feature",
            format_args!("{feature} cannot be carried to this backend"),
        )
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

    /// Whether it says that the conversation is longer than the model's context.
    pub fn is_context_full(&self) -> bool {
        let said = self.error.to_string().to_lowercase();
        let is_about_request = ![401, 403, 429].contains(&self.status.as_u16());
        is_about_request
            && self.error["code"] != "unsupported_feature"
            && CONTEXT_SIGNS.iter().any(|sign| said.contains(sign))
    }

    /// The size of the context, if it says that.
    pub(crate) fn context_tokens(&self) -> Option<u64> {
        let stated =
            || CONTEXT_SIZE_LEADS.iter().find_map(|lead| number_after(self.message(), lead));
        self.error["n_ctx"].as_u64().or_else(stated).filter(|&tokens| tokens > 0)
    }

    pub(crate) fn code(&self) -> &str {
        match self.error["code"].as_str() {
            _ if self.is_context_full() => "context_length_exceeded",
            Some(code) => code,
            None if self.status == StatusCode::TOO_MANY_REQUESTS => "rate_limit_exceeded",
            None if self.status.is_client_error() => "invalid_request",
            None => "server_error",
        }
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
    /// It gave up on the reply, with this `finish_reason`.
    #[error("the backend broke off its reply, with the reason {0:?}")]
    Aborted(String),
    /// It passed this limit in bytes.
    #[error("the backend's reply is larger than {} MiB", .0 >> 20)]
    TooLarge(usize),
    /// There is no memory for its reply just now.
    #[error(transparent)]
    OverBudget(#[from] OverBudget),
}

/// How Anthropic begins to say that the context is full.
pub(crate) const TOO_LONG: &str = "prompt is too long";
/// How llama-server, vLLM, Ollama, OpenAI and Anthropic say that a prompt is more than they can hold.
const CONTEXT_SIGNS: [&str; 10] = [
    "context limit",
    "maximum model length",
    "maximum allowed length",
    "cannot truncate prompt",
    "context length",
    "context size",
    "context window",
    "context_length_exceeded",
    "exceed_context_size",
    TOO_LONG,
];
/// What stands before the size of the context in those errors.
pub(crate) const CONTEXT_SIZE_LEADS: [&str; 8] = [
    "context length is ",
    "context length is only ",
    "context length of ",
    "context length of only ",
    "context length (",
    "context size (",
    "maximum model length of ",
    "max_model_len=",
];

/// The number that directly follows `lead` in `text`.
pub(crate) fn number_after(text: &str, lead: &str) -> Option<u64> {
    text.split(lead)
        .skip(1)
        .find_map(|rest| rest.split(|sign: char| !sign.is_ascii_digit()).next()?.parse().ok())
}

const MEMORY_SIGNS: [&str; 2] = ["failed to allocate", "out of memory"];

impl From<ApiError> for BackendError {
    fn from(error: ApiError) -> Self {
        Self::Refused(Box::new(error))
    }
}

impl BackendError {
    /// Whether a shorter conversation might succeed.
    pub fn is_overflow(&self) -> bool {
        let Self::Refused(refusal) = self else { return false };
        let said = refusal.message().to_lowercase();
        refusal.status == StatusCode::PAYLOAD_TOO_LARGE
            || refusal.is_context_full()
            || MEMORY_SIGNS.iter().any(|sign| said.contains(sign))
    }

    /// Whether the same request might succeed later.
    pub fn is_transient(&self) -> bool {
        match self {
            Self::Refused(refusal) => {
                matches!(refusal.status.as_u16(), 408 | 429 | 500 | 502..=504 | 529)
            }
            Self::Connection(_) | Self::Timeout(_) | Self::Malformed(_) | Self::Aborted(_) => true,
            Self::TooLarge(_) | Self::OverBudget(_) => false,
        }
    }

    /// The status with which the backend has refused.
    pub fn status(&self) -> Option<StatusCode> {
        let Self::Refused(refusal) = self else { return None };
        Some(refusal.status)
    }

    /// Whether the backend is down, overloaded or silent. A conversation that is too long is the client's to shorten.
    pub(crate) fn is_outage(&self) -> bool {
        self.is_transient() && !matches!(self, Self::Refused(refusal) if refusal.is_context_full())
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
            BackendError::OverBudget(error) => error.into(),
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
