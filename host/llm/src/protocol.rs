//! The APIs that clients speak. Each is one codec below this module, and one route in the proxy.

pub mod chat;
mod draft;
pub mod messages;
pub mod ollama;
pub mod responses;
mod structure;

use std::sync::Arc;

use bytes::Bytes;
use forgeguard_core::{Conversation, Facts, Meta, Request};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use simdutf8::compat::from_utf8;

use self::draft::Draft;
use crate::answer::{AnswerFormat, Passthrough};
use crate::chat::ToolCache;
use crate::chat::tools::read_choice;
use crate::{ApiError, AuthScheme};

/// A wire format that clients speak.
pub trait Protocol: Sync {
    /// Its name. A provider that gives the same name speaks it too, and so can be relayed.
    fn name(&self) -> &'static str;

    /// Translates a request into the common form. `text` is `body`, which is known to be UTF-8.
    fn read_request(&self, body: &Bytes, text: &str) -> Result<Translation, ApiError>;

    /// The JSON body of an error. It tells of a full context as the protocol's clients know it, so that they compact.
    fn error_body(&self, error: &ApiError) -> String;

    /// How its clients send their key.
    fn auth_scheme(&self) -> AuthScheme {
        AuthScheme::BEARER
    }

    /// The `Content-Type` of a streamed answer.
    fn stream_type(&self) -> &'static str {
        "text/event-stream"
    }

    /// Whether a client that streams understands this error only as an event, and not as a status.
    fn sends_as_event(&self, _error: &ApiError) -> bool {
        false
    }
}

type NewFormat =
    Box<dyn Fn(&ClientRequest, Arc<Passthrough>) -> Box<dyn AnswerFormat> + Send + Sync>;

/// What a codec makes of a request: its common form, and the way to write the answer to it.
pub struct Translation(Draft, NewFormat);

/// A client's request, with what it takes to forward it unchanged and to answer it.
pub struct ClientRequest {
    /// The request as the guard sees it.
    pub request: Request,
    /// Whether the client wants server-sent events.
    pub stream: bool,
    /// About how much memory its parts take beside their texts.
    pub structure_bytes: usize,
    pub(crate) protocol: &'static dyn Protocol,
    /// The body as it came. The runner's requests have none.
    pub(crate) body: Option<Bytes>,
    /// Whether the client has turned the model's thinking on or off.
    pub(crate) thinking: Option<bool>,
    /// The first feature that only a backend of the same protocol can carry.
    pub(crate) native_feature: Option<String>,
    /// The first such feature in a message, which is lost if the messages are written anew.
    pub(crate) native_block: Option<String>,
    /// What a client of Ollama's API has set that only Ollama knows.
    pub(crate) ollama_parameters: Meta,
    pub(crate) new_format: NewFormat,
}

impl ClientRequest {
    /// Decodes `body`, or says what is wrong with it.
    pub fn parse(
        protocol: &'static dyn Protocol,
        body: &Bytes,
        cache: &ToolCache,
    ) -> Result<Self, ApiError> {
        let text = from_utf8(body).map_err(ApiError::malformed_body)?;
        // Editors on Windows start a saved body with a byte order mark.
        let text = text.strip_prefix('\u{feff}').unwrap_or(text);
        let body = body.slice_ref(text.as_bytes());
        let mut client = Self::new(protocol, protocol.read_request(&body, text)?, cache)?;
        client.body = Some(body);
        Ok(client)
    }

    /// Decodes a Chat Completions request that the program itself has written.
    pub fn from_json(body: &Value) -> Result<Self, ApiError> {
        Self::parse(&chat::Chat, &body.to_string().into(), &ToolCache::default())
    }

    /// Stands in for the client of a workflow or an evaluation. It streams, to tell a slow model from a silent one.
    pub(crate) fn internal(conversation: Conversation) -> Result<Self, ApiError> {
        let body =
            json!({"messages": [], "stream": true, "stream_options": {"include_usage": true}});
        let mut client = Self::from_json(&body)?;
        (client.body, client.request.conversation) = (None, conversation);
        Ok(client)
    }

    fn new(
        protocol: &'static dyn Protocol,
        Translation(draft, new_format): Translation,
        cache: &ToolCache,
    ) -> Result<Self, ApiError> {
        let Draft {
            parameters,
            messages,
            thinking,
            native_feature,
            native_block,
            ollama_parameters,
            structure,
            ..
        } = draft;
        let tools = parameters.get("tools").map_or(Ok("null"), |json| from_utf8(json));
        let tools = cache.tools(tools.map_err(ApiError::malformed_body)?)?;
        let (conversation, extra) = (messages.into_iter().collect(), parameters.into());
        let request = Request { conversation, tools, extra, ..Request::default() };
        let mut client = Self {
            request,
            stream: false,
            structure_bytes: structure.bytes(),
            protocol,
            body: None,
            thinking,
            native_feature,
            native_block,
            ollama_parameters,
            new_format,
        };
        client.stream = client.parameter("stream")?.unwrap_or(false);
        let mut facts = Facts {
            model: client.parameter("model")?.unwrap_or_default(),
            after_user: client.request.conversation.after_user(),
            parallel_calls: client.parameter("parallel_tool_calls")?.unwrap_or(true),
            ..Facts::default()
        };
        if !client.request.tools.is_empty() {
            let choice = client.parameter("tool_choice")?.unwrap_or_default();
            (facts.tool_choice, facts.chosen_tools) = read_choice(&choice, &client.request.tools)?;
        }
        client.request.facts = facts;
        client.request.reply_format =
            client.parameter("response_format")?.and_then(|format| cache.reply_format(&format));
        Ok(client)
    }

    /// The model that it names, if any.
    pub fn model(&self) -> Option<&str> {
        Some(&*self.request.facts.model).filter(|model| !model.is_empty())
    }

    /// The value of a member beside the messages, unless it is missing or null.
    pub fn parameter<T: DeserializeOwned>(&self, name: &str) -> Result<Option<T>, ApiError> {
        let value =
            self.request.extra.get(name).map_or(Ok(None), |json| serde_json::from_slice(json));
        value.map_err(|error| ApiError::malformed(name, error))
    }

    /// Whether it offers tools whose calls no validator would see, such as the backend's own.
    pub fn has_unchecked_tools(&self) -> bool {
        let tools: Vec<Value> = self.parameter("tools").ok().flatten().unwrap_or_default();
        self.request.has_parameter("functions")
            || self.native_feature.is_some()
            || tools
                .iter()
                .any(|tool| !tool["function"].is_object() && !tool["custom"]["name"].is_string())
    }

    /// Refuses a request that the guard loop cannot serve.
    pub fn check_guardable(&self) -> Result<(), ApiError> {
        match self.parameter::<u64>("n")? {
            Some(2..) => {
                Err(ApiError::invalid_request("`n` must be 1: only one choice can be guarded"))
            }
            _ => Ok(()),
        }
    }
}
