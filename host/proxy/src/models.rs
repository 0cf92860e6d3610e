//! Tells clients which models there are, in OpenAI's form and in Ollama's.

use bytes::Bytes;
use forgeguard_llm::protocol::ollama::models;
use forgeguard_llm::{ApiError, Credentials};
use http::{StatusCode, Uri};
use percent_encoding::percent_decode_str;
use serde_json::{Value, json};

use crate::Proxy;
use crate::relay::named_model;
use crate::response::{self, Response, backend_failed};

impl Proxy {
    pub(crate) async fn list_models(
        &self,
        uri: &Uri,
        credentials: &Credentials,
    ) -> Result<Response, ApiError> {
        if !self.routes.routing().names_models {
            return self.relay_metadata(uri, credentials).await;
        }
        // Anthropic's clients read `has_more`.
        Ok(ok(
            &json!({"object": "list", "data": self.cards(credentials).await?, "has_more": false}),
        ))
    }

    /// It is answered from the list, since some servers lack this route, and a client's text must choose no path.
    pub(crate) async fn show_model(
        &self,
        encoded_name: &str,
        credentials: &Credentials,
    ) -> Result<Response, ApiError> {
        let name = percent_decode_str(encoded_name).decode_utf8_lossy();
        if self.routes.routing().names_models {
            return self.routes.find(Some(&name)).map(|_| ok(&forgeguard_llm::model_card(&name)));
        }
        let cards = self.cards(credentials).await?;
        let unknown =
            || ApiError::unknown_model(&name, cards.iter().filter_map(|card| card["id"].as_str()));
        cards.iter().find(|card| card["id"] == *name).map(ok).ok_or_else(unknown)
    }

    pub(crate) async fn list_tags(&self, credentials: &Credentials) -> Result<Response, ApiError> {
        Ok(ok(&models::tags(&self.cards(credentials).await?)))
    }

    pub(crate) async fn show_tag(
        &self,
        body: &Bytes,
        credentials: &Credentials,
    ) -> Result<Response, ApiError> {
        let name = named_model(body)?.ok_or_else(|| ApiError::invalid_request("name a `model`"))?;
        let destination = self.routes.find(Some(&name))?;
        let model = destination.served_model(credentials).await.map_err(backend_failed)?;
        let backend = destination.backend();
        let context_tokens = backend.context(&model, credentials).await.map(|(tokens, _)| tokens);
        Ok(ok(&models::show(backend.shown_by_ollama(&model, credentials).await, context_tokens)))
    }

    async fn cards(&self, credentials: &Credentials) -> Result<Vec<Value>, ApiError> {
        self.routes.models(credentials).await.map_err(backend_failed)
    }
}

pub(crate) fn ok(body: &Value) -> Response {
    response::json(StatusCode::OK, body.to_string())
}
