//! What a backend says about its model.

use bytes::Bytes;
use forgeguard_core::ToolSupport;
use http::Method;
use serde_json::{Value, json};

use url::form_urlencoded;

use super::profile::PATIENCE;
use super::{Backend, Profile};
use crate::provider::{HIDES_TOOLS_UNDER_NONE, ProfileSource};
use crate::{BackendError, BackendKind, Credentials};

impl Backend {
    /// Asks the server about `model`. A route that it lacks tells nothing, and is no error.
    pub async fn describe(
        &self,
        model: &str,
        credentials: &Credentials,
    ) -> Result<Profile, BackendError> {
        // Few requests get here, and this future would make all of theirs larger.
        Box::pin(self.read_profile(model, credentials)).await
    }

    async fn read_profile(
        &self,
        model: &str,
        credentials: &Credentials,
    ) -> Result<Profile, BackendError> {
        let mut profile = Profile { quirks: self.capabilities().quirks, ..Profile::default() };
        match self.capabilities().profile_source {
            ProfileSource::Unknown => {
                self.read_props(model, credentials, &mut profile).await?;
                if profile.kind.is_none() {
                    self.read_model_list(model, credentials, &mut profile).await?;
                }
                if profile
                    .kind
                    .is_some_and(|kind| kind.capabilities.profile_source == ProfileSource::Show)
                {
                    self.read_show(model, credentials, &mut profile).await?;
                }
                profile.quirks =
                    profile.kind.map_or(profile.quirks, |kind| kind.capabilities.quirks);
            }
            ProfileSource::Props => self.read_props(model, credentials, &mut profile).await?,
            ProfileSource::ModelList => {
                self.read_model_list(model, credentials, &mut profile).await?
            }
            ProfileSource::Show => self.read_show(model, credentials, &mut profile).await?,
            // The name is the client's, and goes into a path.
            ProfileSource::ModelRoute
                if model.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'-') =>
            {
                let card =
                    self.document(&format!("/v1/models/{model}"), None, None, credentials).await?;
                profile.context_tokens = card["max_input_tokens"].as_u64();
            }
            ProfileSource::ModelRoute => {}
        }
        profile.context_tokens.take_if(|tokens| *tokens == 0);
        Ok(profile)
    }

    async fn read_props(
        &self,
        model: &str,
        credentials: &Credentials,
        profile: &mut Profile,
    ) -> Result<(), BackendError> {
        let mut props = self.document("/props", None, None, credentials).await?;
        let size = |props: &Value| props["default_generation_settings"]["n_ctx"].as_u64();
        profile.kind = size(&props).and(BackendKind::named("llamaserver"));
        if props["role"] == "router" {
            // To load the model now could unload one that is in use.
            let query = form_urlencoded::Serializer::new(String::new())
                .extend_pairs([("model", model), ("autoload", "false")])
                .finish();
            props = self.document("/props", Some(&query), None, credentials).await?;
            if props.is_null() {
                return Err(BackendError::Malformed("the model is not loaded".to_owned()));
            }
        }
        let shows = &props["chat_template_caps"];
        let by_template = || {
            Some(props["chat_template"].as_str().filter(|text| !text.is_empty())?.contains("tools"))
        };
        profile.context_tokens = size(&props);
        profile.tool_support = match shows["supports_tools"].as_bool().or_else(by_template) {
            Some(false) => ToolSupport::None,
            _ if shows["supports_tool_calls"] == false => ToolSupport::NoPastCalls,
            _ => ToolSupport::Full,
        };
        Ok(())
    }

    async fn read_model_list(
        &self,
        model: &str,
        credentials: &Credentials,
        profile: &mut Profile,
    ) -> Result<(), BackendError> {
        let listing = self.document("/v1/models", None, None, credentials).await?;
        let cards = listing["data"].as_array().map_or(&[][..], Vec::as_slice);
        let own = cards
            .iter()
            .find(|card| card["id"] == model)
            .or(cards.first().filter(|_| cards.len() == 1));
        profile.context_tokens = own.and_then(|card| card["max_model_len"].as_u64());
        match listing["data"][0]["owned_by"].as_str() {
            Some("library") => profile.kind = BackendKind::named("ollama"),
            Some("vllm") => profile.kind = BackendKind::named("vllm"),
            Some("sglang") => profile.quirks = &[HIDES_TOOLS_UNDER_NONE],
            _ => {}
        }
        Ok(())
    }

    /// Ollama chooses a size when it loads the model, unless the model's own file has one.
    async fn read_show(
        &self,
        model: &str,
        credentials: &Credentials,
        profile: &mut Profile,
    ) -> Result<(), BackendError> {
        let shown =
            self.document("/api/show", None, Some(json!({"model": model})), credentials).await?;
        if shown["capabilities"].as_array().is_some_and(|all| !all.contains(&json!("tools"))) {
            profile.tool_support = ToolSupport::None;
        }
        let architecture = shown["model_info"]["general.architecture"].as_str().unwrap_or_default();
        profile.trained_tokens =
            shown["model_info"][format!("{architecture}.context_length")].as_u64();
        let mut parameters = shown["parameters"].as_str().unwrap_or_default().lines();
        profile.context_tokens =
            parameters.find_map(|line| line.strip_prefix("num_ctx ")?.trim().parse().ok());
        if profile.context_tokens.is_none() {
            let running = self.document("/api/ps", None, None, credentials).await?;
            let is_meant = |loaded: &&Value| {
                loaded["name"] == model || loaded["name"] == format!("{model}:latest")
            };
            let own = running["models"].as_array().into_iter().flatten().find(is_meant);
            profile.context_tokens = own.and_then(|loaded| loaded["context_length"].as_u64());
        }
        Ok(())
    }

    /// What Ollama itself shows of `model`, if this backend is Ollama.
    pub async fn shown_by_ollama(&self, model: &str, credentials: &Credentials) -> Option<Value> {
        self.profile(model, credentials).await.trained_tokens?;
        self.document("/api/show", None, Some(json!({"model": model})), credentials).await.ok()
    }

    /// Null unless the server has JSON at `path`. It is an error only if asking again might give more.
    async fn document(
        &self,
        path: &str,
        query: Option<&str>,
        body: Option<Value>,
        credentials: &Credentials,
    ) -> Result<Value, BackendError> {
        let method = if body.is_some() { Method::POST } else { Method::GET };
        let response = self
            .fetch(
                method,
                path,
                query,
                body.map(|body| Bytes::from(body.to_string()).into()),
                credentials,
            )
            .await?;
        match self.succeeded(response).await {
            Ok(response) => {
                Ok(serde_json::from_slice(&response.bytes().await?).unwrap_or_default())
            }
            Err(BackendError::Refused(refusal))
                if ![401, 429, 502, 503, 504].contains(&refusal.status.as_u16()) =>
            {
                Ok(Value::Null)
            }
            Err(error) => Err(error),
        }
    }

    /// The names of the models that it lists, of which there is at least one.
    pub async fn models(&self, credentials: &Credentials) -> Result<Vec<String>, BackendError> {
        let cards = self.model_cards(credentials).await?;
        let ids: Vec<_> =
            cards.iter().filter_map(|card| card["id"].as_str()).map(str::to_owned).collect();
        if ids.is_empty() {
            return Err(BackendError::Malformed("/v1/models lists no model".to_owned()));
        }
        Ok(ids)
    }

    /// The same, or none if it does not tell soon.
    pub(crate) async fn listed(&self, credentials: &Credentials) -> Vec<String> {
        let listed = tokio::time::timeout(PATIENCE, self.models(credentials)).await;
        listed.ok().and_then(Result::ok).unwrap_or_default()
    }

    pub(crate) async fn model_cards(
        &self,
        credentials: &Credentials,
    ) -> Result<Vec<Value>, BackendError> {
        let listing = self.json(Method::GET, "/v1/models", None, credentials).await?;
        Ok(listing["data"].as_array().cloned().unwrap_or_default())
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
        let response = self
            .succeeded(self.fetch(method, path, None, body.map(Into::into), credentials).await?)
            .await?;
        serde_json::from_slice(&response.bytes().await?)
            .map_err(|error| BackendError::Malformed(error.to_string()))
    }
}
