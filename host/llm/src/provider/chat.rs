//! OpenAI Chat Completions, on the backend's side.

use std::sync::Arc;

use super::{Provider, ReplyReader};
use crate::answer::Passthrough;
use crate::outgoing::Outgoing;
use crate::{ApiError, Protocol, RequestBody, protocol};

pub(super) struct Chat;

impl Provider for Chat {
    fn route(&self, _: &Outgoing<'_>) -> String {
        "/v1/chat/completions".into()
    }

    fn write_request(&self, outgoing: &Outgoing<'_>) -> Result<RequestBody, ApiError> {
        Ok(outgoing.unchanged_body().map_or_else(|| outgoing.chat_body(), Into::into))
    }

    fn reply_reader(&self, _: Option<Arc<Passthrough>>) -> Option<Box<dyn ReplyReader>> {
        None
    }

    fn protocol(&self) -> Option<&'static dyn Protocol> {
        Some(&protocol::chat::Chat)
    }
}
