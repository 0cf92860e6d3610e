//! Counts a request's tokens with no inference.

use forgeguard_core::compaction::BYTES_PER_TOKEN;
use forgeguard_core::{Attempt, Request};
use http::Method;
use serde_json::{Value, json};

use super::Exchange;
use crate::BackendError;
use crate::provider::TokenCounter;

/// About what Anthropic charges for a large image.
const MEDIA_TOKENS: f64 = 1600.0;

impl Exchange {
    /// The answer of `count_tokens`. It is an estimate unless the backend can count.
    pub async fn count_tokens(&self, request: &Request) -> Result<Value, BackendError> {
        let chat = self.outgoing(Attempt::first(request)).chat_body().joined();
        let counted = match self.backend.capabilities().token_counter {
            Some(TokenCounter::Route(path)) => {
                let body = Some(self.body(Attempt::first(request))?.joined());
                return self.backend.json(Method::POST, path, body, &self.credentials).await;
            }
            Some(TokenCounter::Template) => {
                self.backend.count_tokens(chat.clone(), &self.credentials).await
            }
            None => None,
        };
        let estimated = || {
            let chat: Value = serde_json::from_slice(&chat).unwrap_or_default();
            (estimate(&chat["messages"]) + estimate(&chat["tools"])).ceil() as usize
        };
        Ok(json!({"input_tokens": counted.unwrap_or_else(estimated)}))
    }
}

fn estimate(value: &Value) -> f64 {
    match value {
        Value::Null => 0.0,
        Value::String(text) if text.starts_with("data:") => MEDIA_TOKENS,
        Value::String(text) => 1.0 + text.len() as f64 / BYTES_PER_TOKEN,
        Value::Array(items) => items.iter().map(estimate).sum(),
        Value::Object(members) => members.values().map(|member| 2.0 + estimate(member)).sum(),
        _ => 1.0,
    }
}
