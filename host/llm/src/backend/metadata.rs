//! What a backend says about its model.

use bytes::Bytes;
use http::Method;
use serde_json::{Value, json};

use super::Backend;
use crate::provider::ContextSource;
use crate::{BackendError, Credentials};

impl Backend {
    /// The tokens that `model` can hold, if the backend tells.
    pub async fn window(&self, model: &str, credentials: &Credentials) -> Option<u64> {
        let fetch = async |path: &str| self.json(Method::GET, path, None, credentials).await.ok();
        match self.capabilities().context_source? {
            ContextSource::Props => fetch("/props").await?["default_generation_settings"]["n_ctx"].as_u64(),
            ContextSource::ModelList => {
                let listing = fetch("/v1/models").await?;
                listing["data"].as_array()?.iter().find(|served| served["id"] == model)?["max_model_len"].as_u64()
            }
            // The name is the client's, and goes into a path.
            ContextSource::ModelRoute if model.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'-') => {
                fetch(&format!("/v1/models/{model}")).await?["max_input_tokens"].as_u64()
            }
            _ => None,
        }
        .filter(|&tokens| tokens > 0)
    }

    /// Whether the server says that its chat template leaves the tools out of the prompt.
    pub async fn ignores_tools(&self, credentials: &Credentials) -> bool {
        if self.capabilities().context_source != Some(ContextSource::Props) {
            return false;
        }
        let Ok(props) = self.json(Method::GET, "/props", None, credentials).await else {
            return false;
        };
        let by_template = || Some(props["chat_template"].as_str()?.contains("tools"));
        props["chat_template_caps"]["supports_tools"].as_bool().or_else(by_template) == Some(false)
    }

    /// The models that it lists, of which there is at least one.
    pub async fn models(&self, credentials: &Credentials) -> Result<Vec<String>, BackendError> {
        let listing = self.json(Method::GET, "/v1/models", None, credentials).await?;
        let listed = listing["data"].as_array().into_iter().flatten();
        let ids: Vec<_> =
            listed.filter_map(|model| model["id"].as_str()).map(str::to_owned).collect();
        if ids.is_empty() {
            return Err(BackendError::Malformed("/v1/models lists no model".to_owned()));
        }
        Ok(ids)
    }

    /// Has Ollama free the memory of its model.
    pub async fn unload(&self) -> Result<(), BackendError> {
        let body = json!({"model": self.config.model, "keep_alive": 0}).to_string();
        self.json(Method::POST, "/api/generate", Some(body.into()), &Credentials::default())
            .await
            .map(drop)
    }

    /// llama-server's own count for the body of a chat request.
    pub(crate) async fn count_tokens(
        &self,
        chat: Bytes,
        credentials: &Credentials,
    ) -> Option<usize> {
        let prompt =
            self.json(Method::POST, "/apply-template", Some(chat), credentials).await.ok()?;
        let text = json!({"content": prompt["prompt"].as_str()?}).to_string();
        let tokens =
            self.json(Method::POST, "/tokenize", Some(text.into()), credentials).await.ok()?;
        tokens["tokens"].as_array().map(Vec::len)
    }

    /// The JSON at a path below the root.
    pub async fn json(
        &self,
        method: Method,
        path: &str,
        body: Option<Bytes>,
        credentials: &Credentials,
    ) -> Result<Value, BackendError> {
        let response =
            self.succeeded(self.fetch(method, path, None, body, credentials).await?).await?;
        serde_json::from_slice(&response.bytes().await?)
            .map_err(|error| BackendError::Malformed(error.to_string()))
    }
}
