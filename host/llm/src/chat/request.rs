//! A client's request: decoded as far as the guard needs, and otherwise kept as bytes.

use std::sync::Arc;

use bytes::Bytes;
use forgeguard_core::json::marks;
use forgeguard_core::{Ask, Facts, Message, Meta, ToolChoice, ToolSet, ToolSpec, Turn};
use indexmap::IndexMap;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::draft::{Draft, FLAGGED_ENDS};
use super::history::Messages;
use super::message::write_message;
use super::reasoning::ReasoningReplay;
use super::split::{limit_depth, split};
use super::tools::{ToolCache, read_choice, write_tool};
use crate::{ApiError, Protocol, messages, responses};

/// The members that a backend without tools must not get.
const TOOL_FIELDS: [&str; 3] = ["tools", "tool_choice", "parallel_tool_calls"];
/// The members with which a client constrains the reply itself, in one server or another.
const CONSTRAINT_FIELDS: [&str; 7] = [
    "grammar",
    "json_schema",
    "structured_outputs",
    "guided_json",
    "guided_regex",
    "guided_choice",
    "guided_grammar",
];

/// How the operator wants every request changed.
#[derive(Debug, Clone, Default)]
pub struct Adaptations {
    /// Tools are described in the prompt, and not sent as `tools`.
    pub prompted: bool,
    /// Offered after the client's tools, where the client leaves the choice to the model.
    pub added_tool: Option<ToolSpec>,
    /// `None` passes reasoning through.
    pub reasoning_replay: Option<ReasoningReplay>,
}

/// A request that comes from no client.
#[derive(Clone, Copy)]
pub struct Composition<'a> {
    /// Left out if empty.
    pub system: &'a str,
    /// The conversation.
    pub messages: &'a [Message],
    /// The tools to describe.
    pub tools: &'a [ToolSpec],
    /// Further members, such as `temperature`.
    pub sampling: &'a Meta,
    /// Whether the tools go in the prompt.
    pub prompted: bool,
}

/// The protocol that a request came in, and what is kept for its sake.
pub(crate) enum Origin {
    Chat,
    /// `foreign` is a feature that only an Anthropic backend, which gets `body`, can carry.
    Messages {
        body: Bytes,
        foreign: Option<String>,
    },
    Responses(Arc<responses::inbound::Asked>),
}

/// A request in the form of Chat Completions.
pub struct Request {
    pub(crate) origin: Origin,
    /// Whether the client has turned the model's thinking on or off.
    pub(crate) thinking: Option<bool>,
    pub(crate) added_tool: Option<ToolSpec>,
    /// The body as it came, for as long as nothing in it has been changed.
    original: Option<Bytes>,
    /// All members but `messages`.
    fields: IndexMap<String, Bytes>,
    pub(crate) messages: Arc<Messages>,
    tools: Arc<ToolSet>,
    facts: Facts,
    pub(crate) model: Option<String>,
    pub(crate) include_usage: bool,
    pub(crate) reasoning_replay: Option<ReasoningReplay>,
    /// Whether the client wants server-sent events.
    pub stream: bool,
}

impl Request {
    /// A streamed request, so that a slow model is told from a silent one.
    pub fn compose(
        Composition { system, messages, tools, sampling, prompted }: Composition<'_>,
    ) -> Self {
        let system =
            (!system.is_empty()).then(|| json!({"role": "system", "content": system}).to_string());
        let messages = system
            .into_iter()
            .chain(messages.iter().map(|message| write_message(message).to_string()));
        let mut request = Self {
            origin: Origin::Chat,
            thinking: None,
            added_tool: None,
            original: None,
            fields: sampling
                .iter()
                .map(|(key, value)| (key.clone(), value.to_string().into()))
                .collect(),
            messages: Arc::new(Messages(messages.map(Bytes::from).collect())),
            tools: Arc::default(),
            facts: Facts::default(),
            model: None,
            include_usage: true,
            reasoning_replay: None,
            stream: true,
        };
        request.set("stream", true);
        request.set("stream_options", json!({"include_usage": true}));
        if !tools.is_empty() && !prompted {
            let tools: Vec<_> = tools.iter().map(|tool| write_tool(tool).to_string()).collect();
            request.set("tools", format_args!("[{}]", tools.join(",")));
        }
        request
    }

    /// Decodes `body`, or says what is wrong with it.
    pub fn parse(
        protocol: Protocol,
        body: &Bytes,
        cache: &ToolCache,
        adaptations: &Adaptations,
    ) -> Result<Self, ApiError> {
        let text = std::str::from_utf8(body).map_err(ApiError::malformed_body)?;
        // Editors on Windows start a saved body with a byte order mark.
        let text = text.strip_prefix('\u{feff}').unwrap_or(text);
        // `split` does this as it goes.
        if protocol != Protocol::Chat {
            marks(text.as_bytes()).try_for_each(limit_depth)?;
        }
        let body = body.slice_ref(text.as_bytes());
        let (Draft { fields, mut messages, thinking }, origin) = match protocol {
            Protocol::Chat => (split(&body, text)?, Origin::Chat),
            Protocol::Messages => {
                let reading = messages::inbound::translate(text)?;
                (reading.draft, Origin::Messages { body: body.clone(), foreign: reading.foreign })
            }
            Protocol::Responses => {
                let (draft, asked) = responses::inbound::translate(&body, text)?;
                (draft, Origin::Responses(asked.into()))
            }
        };
        let tools = fields.get("tools").cloned();
        let tools = tools
            .as_deref()
            .map_or(Ok("null"), std::str::from_utf8)
            .map_err(ApiError::malformed_body)?;
        let Adaptations { prompted, ref added_tool, reasoning_replay } = *adaptations;
        reasoning_replay.inspect(|replay| replay.trim_history(&mut messages));
        let mut request = Self {
            original: (protocol == Protocol::Chat && reasoning_replay.is_none()).then_some(body),
            origin,
            thinking,
            added_tool: None,
            fields,
            messages: Arc::new(Messages(messages)),
            tools: cache.tools(tools)?,
            facts: Facts { prompted, ..Facts::default() },
            reasoning_replay,
            model: None,
            include_usage: false,
            stream: false,
        };
        request.read_options()?;
        if let Some(added) = added_tool.as_ref().filter(|tool| request.has_room_for(tool)) {
            let longer;
            (longer, request.tools) = cache.with(tools, added)?;
            request.set("tools", longer);
            request.added_tool = Some(added.clone());
        }
        if prompted {
            request.original = None;
            request.fields.retain(|key, _| !TOOL_FIELDS.contains(&key.as_str()));
        }
        Ok(request)
    }

    fn read_options(&mut self) -> Result<(), ApiError> {
        self.model = self.field::<String>("model")?.filter(|model| !model.is_empty());
        self.stream = self.field("stream")?.unwrap_or(false);
        let stream_options: Value = self.field("stream_options")?.unwrap_or_default();
        self.include_usage = stream_options["include_usage"] == true;
        self.facts.model = self.model.clone().unwrap_or_default();
        self.facts.after_user = self.messages.after_user();
        self.facts.parallel_calls = self.field("parallel_tool_calls")?.unwrap_or(true);
        if self.has_tools() {
            let choice = self.field("tool_choice")?.unwrap_or_default();
            (self.facts.tool_choice, self.facts.chosen_tools) = read_choice(&choice, &self.tools)?;
        }
        Ok(())
    }

    pub(crate) fn field<T: DeserializeOwned>(&self, key: &str) -> Result<Option<T>, ApiError> {
        let value = self.fields.get(key).map_or(Ok(None), |json| serde_json::from_slice(json));
        value.map_err(|error| ApiError::malformed(key, error))
    }

    /// Whether any is offered.
    pub fn has_tools(&self) -> bool {
        !self.tools.is_empty()
    }

    /// Whether it offers the model something whose use the validators would not see.
    pub fn has_unseen_tools(&self) -> bool {
        let tools: Vec<Value> = self.field("tools").ok().flatten().unwrap_or_default();
        self.has("functions")
            || matches!(self.origin, Origin::Messages { foreign: Some(_), .. })
            || tools.iter().any(|tool| !tool["function"].is_object())
    }

    fn has_room_for(&self, tool: &ToolSpec) -> bool {
        let is_free_choice =
            self.facts.tool_choice == ToolChoice::Auto && self.facts.chosen_tools.is_empty();
        self.has_tools() && is_free_choice && self.tools.get(&tool.name).is_none()
    }

    /// Whether there is anything to check or to rewrite. If not, the request can be relayed.
    pub fn needs_guard(&self) -> bool {
        self.has_tools()
            || self.reasoning_replay == Some(ReasoningReplay::None)
            || self.facts.prompted && !self.messages.tool_messages().is_empty()
    }

    pub(crate) fn has_own_constraint(&self) -> bool {
        let format = self.field::<Value>("response_format").ok().flatten();
        format.is_some_and(|format| format["type"] != "text")
            || CONSTRAINT_FIELDS.iter().any(|key| self.has(key))
    }

    /// The id that LiteLLM gives to a conversation.
    pub fn session(&self) -> Option<String> {
        self.field("litellm_session_id").ok().flatten()
    }

    /// The request as the guard loop sees it.
    pub fn turn(&self) -> Result<Turn, ApiError> {
        if self.field::<u64>("n")?.is_some_and(|choices| choices > 1) {
            return Err(ApiError::invalid_request("`n` must be 1: only one choice can be guarded"));
        }
        Ok(Turn {
            tools: Arc::clone(&self.tools),
            history: Arc::clone(&self.messages) as _,
            facts: self.facts.clone(),
        })
    }

    pub(crate) fn has(&self, key: &str) -> bool {
        self.fields.get(key).is_some_and(|json| json != "null")
    }

    pub(crate) fn set(&mut self, key: &str, json: impl ToString) {
        self.original = None;
        self.fields.insert(key.to_owned(), json.to_string().into());
    }

    /// The body for one attempt.
    pub(crate) fn body(&self, ask: Ask<'_>) -> Bytes {
        if let (Some(original), [], None) = (&self.original, ask.appended, ask.constraint) {
            return original.clone();
        }
        let mut fields = self.fields.clone();
        if let Some(schema) = ask.constraint {
            let format = format!(
                r#"{{"type":"json_schema","json_schema":{{"name":"tool_calls","schema":{schema}}}}}"#
            );
            fields.insert("response_format".into(), format.into());
            // The tools stay in the prompt, and the server's own grammar for calls is off.
            if self.has("tools") {
                fields.insert("tool_choice".into(), "\"none\"".into());
            }
        }
        let mut body = b"{".to_vec();
        for (key, json) in fields {
            body.extend_from_slice(format!("{}:", Value::from(key)).as_bytes());
            body.extend_from_slice(&json);
            body.push(b',');
        }
        let mut messages = ask
            .prompt
            .map_or_else(|| self.messages.0.clone(), |prompt| self.messages.prompted(prompt));
        if matches!(self.origin, Origin::Messages { .. }) {
            for message in &mut messages {
                let unflagged = |end: &&str| message.strip_suffix(end.as_bytes());
                if let Some(start) = FLAGGED_ENDS.iter().find_map(unflagged) {
                    *message = [start, b"}"].concat().into();
                }
            }
        }
        messages
            .extend(ask.appended.iter().map(|message| write_message(message).to_string().into()));
        body.reserve(messages.iter().map(|message| message.len() + 1).sum::<usize>() + 16);
        body.extend_from_slice(b"\"messages\":[");
        for (index, message) in messages.iter().enumerate() {
            body.extend_from_slice(if index == 0 { b"" } else { b"," });
            body.extend_from_slice(message);
        }
        body.extend_from_slice(b"]}");
        body.into()
    }
}
