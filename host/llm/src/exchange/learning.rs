//! What a refusal shows about the backend.

use std::sync::Arc;

use forgeguard_core::{Attempt, ToolSupport};
use serde_json::Value;

use super::Exchange;
use crate::ApiError;
use crate::error::CONTEXT_SIZE_LEADS;

/// The statuses with which servers refuse a request for its content.
pub(super) const REFUSAL_STATUSES: [u16; 4] = [400, 422, 500, 501];
/// How Ollama, llama-server and vLLM say that they take no tools.
const NO_TOOLS: [&str; 4] = [
    "does not support tools",
    "requires --jinja",
    "--enable-auto-tool-choice",
    "--tool-call-parser",
];
/// How much of a refusal is kept on each side of a known phrase.
const CONTEXT_BYTES: usize = 800;

impl Exchange {
    /// Says whether the profile has changed.
    pub(super) async fn learn(&mut self, refusal: &ApiError, attempt: Attempt<'_>) -> bool {
        if !REFUSAL_STATUSES.contains(&refusal.status.as_u16())
            || refusal.code() == "unsupported_feature"
        {
            return false;
        }
        if refusal.is_context_full() {
            self.is_private |=
                refusal.error.get("n_ctx").is_none() && self.has_said(&CONTEXT_SIZE_LEADS);
            return self.learn_context(refusal).await;
        }
        let (said, profile) = (refusal.message().to_lowercase(), Arc::make_mut(&mut self.profile));
        let lacks_tools = NO_TOOLS.iter().any(|phrase| said.contains(phrase));
        let mut is_new = false;
        for phrase in attempt.refusals.iter().filter(|_| !lacks_tools) {
            if let Some(excerpt) = around(phrase, &said) {
                is_new |= profile
                    .refusals
                    .insert(phrase.clone(), excerpt.to_owned())
                    .is_none_or(|old| old != excerpt);
            }
        }
        // A template that still objects to a role has none for results.
        let has_results =
            || attempt.request.conversation.messages().any(|message| message.call_id.is_some());
        if lacks_tools || !is_new && said.contains("role") && has_results() {
            is_new = std::mem::replace(&mut profile.tool_support, ToolSupport::None)
                != ToolSupport::None;
            self.is_private |= !lacks_tools || self.has_said(&NO_TOOLS);
        }
        is_new
    }

    /// Whether the refused request holds one of `phrases` itself. A server may only be quoting it, and no client must
    /// be able to lower what others get.
    pub(super) fn has_said(&self, phrases: &[&str]) -> bool {
        let body = self
            .refused
            .as_ref()
            .and_then(|(body, _)| serde_json::from_slice::<Value>(&body.joined()).ok());
        body.map(|body| body.to_string().to_lowercase())
            .is_none_or(|body| phrases.iter().any(|phrase| body.contains(phrase)))
    }

    /// Ollama names no size, but by now it has loaded the model and will tell.
    async fn learn_context(&mut self, refusal: &ApiError) -> bool {
        let told = match refusal.context_tokens() {
            _ if self.backend.config.window.is_some() => None,
            None if self.profile.context_tokens.is_none() => self
                .backend
                .describe(self.model(), &self.credentials)
                .await
                .ok()
                .and_then(|told| told.context_tokens),
            stated => stated,
        };
        let is_new = told.is_some() && told != self.profile.context_tokens;
        if is_new {
            Arc::make_mut(&mut self.profile).context_tokens = told;
        }
        is_new
    }
}

fn around<'a>(phrase: &str, text: &'a str) -> Option<&'a str> {
    let start = text.rfind(phrase)?;
    let end = text.floor_char_boundary(start + phrase.len() + CONTEXT_BYTES);
    Some(&text[text.floor_char_boundary(start.saturating_sub(CONTEXT_BYTES))..end])
}
