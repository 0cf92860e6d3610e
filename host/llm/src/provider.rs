//! The APIs that backends speak. Each is one provider below this module, and each kind of server is one row of
//! [`BACKEND_KINDS`]. Other code reads the row's [`Capabilities`]. Only the code that starts a server goes by its name.

mod anthropic;
mod chat;
mod ollama;

use std::sync::Arc;

use forgeguard_core::Meta;
use serde_json::Value;

use crate::answer::Passthrough;
use crate::outgoing::Outgoing;
use crate::{ApiError, AuthScheme, Protocol, RequestBody};

/// The quirk of a server that leaves the tools out of the prompt when `tool_choice` is `none`.
pub(crate) const HIDES_TOOLS_UNDER_NONE: &str = "hides-tools-under-none";

/// A backend's API.
pub(crate) trait Provider: Sync {
    /// The path to post an attempt to, below the server's root and with any query.
    fn route(&self, outgoing: &Outgoing<'_>) -> String;

    /// The body of one attempt.
    fn write_request(&self, outgoing: &Outgoing<'_>) -> Result<RequestBody, ApiError>;

    /// The reader of one reply, unless replies are Chat Completions already. It gets a `passthrough` if the client
    /// speaks the provider's own protocol.
    fn reply_reader(&self, passthrough: Option<Arc<Passthrough>>) -> Option<Box<dyn ReplyReader>>;

    /// The clients' protocol that is this same API, if one is.
    fn protocol(&self) -> Option<&'static dyn Protocol> {
        None
    }

    fn auth_scheme(&self) -> AuthScheme {
        AuthScheme::BEARER
    }
}

/// Translates one reply into chunks of Chat Completions.
pub(crate) trait ReplyReader: Send + Sync {
    /// Takes an event, a line or a whole body.
    fn read(&mut self, record: Value) -> Vec<Value>;

    /// Whether the last event has come, in an API that marks it.
    fn is_done(&self) -> bool {
        false
    }

    /// The reply so far, as it would have come whole. A reader that keeps it must give it here.
    fn native_reply(&self) -> Option<&Value> {
        None
    }

    /// Whether the model has declined to answer, which voids any call that it had begun.
    fn is_refusal(&self) -> bool {
        false
    }

    /// What the backend must get back with this reply.
    fn provider_data(&self) -> Meta {
        Meta::new()
    }
}

/// A kind of server.
pub struct BackendKind {
    /// The value of `--backend`.
    pub name: &'static str,
    /// What sets it apart.
    pub capabilities: Capabilities,
    pub(crate) provider: &'static dyn Provider,
}

impl BackendKind {
    /// The kind with this name.
    pub fn named(name: &str) -> Option<&'static Self> {
        BACKEND_KINDS.iter().find(|kind| kind.name == name)
    }
}

/// What a kind of server can do, and what it wants.
#[derive(Clone, Copy)]
pub struct Capabilities {
    pub(crate) model_naming: ModelNaming,
    pub(crate) profile_source: ProfileSource,
    /// What it gets wrong with no word of refusal. `wit/plugin.wit` lists the names.
    pub(crate) quirks: &'static [&'static str],
    pub(crate) token_counter: Option<TokenCounter>,
    /// The keys that lead to the parameter which turns thinking on or off.
    pub(crate) thinking_switch: &'static [&'static str],
    /// Parameters, with their JSON, for the requests that leave them out.
    pub(crate) default_parameters: &'static [(&'static str, &'static str)],
    /// Whether it can decode a reply under a JSON Schema.
    pub(crate) takes_constraint: bool,
    /// Whether it takes a `seed`.
    pub takes_seed: bool,
    /// Whether its tools may go in the prompt.
    pub takes_prompt_mode: bool,
    /// Whether it has OpenAI's routes for embeddings and plain completions.
    pub has_openai_routes: bool,
    /// Whether it serves one file, and so ignores the name of the model in a request.
    pub serves_one_file: bool,
    /// Its name for the penalty on repetition.
    pub repetition_penalty: &'static str,
    /// What to do if it makes no tool calls.
    pub tool_calling_help: Option<&'static str>,
}

/// Which model a request must name.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum ModelNaming {
    /// Any name will do.
    Any,
    /// It must be one of those that the server lists.
    Listed,
    /// It must be a real one, and the server does not say which is meant.
    Required,
}

/// Where a server tells of its model.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum ProfileSource {
    /// Wherever it turns out to, since it may be any server.
    Unknown,
    /// At `/props`.
    Props,
    /// In its list of models.
    ModelList,
    /// At the route of the model.
    ModelRoute,
    /// At Ollama's `/api/show` and `/api/ps`.
    Show,
}

/// How a server counts the tokens of a request.
#[derive(Clone, Copy)]
pub(crate) enum TokenCounter {
    /// It fills in its chat template, and tokenizes the text.
    Template,
    /// It takes the request at this path.
    Route(&'static str),
}

const OPENAI: Capabilities = Capabilities {
    model_naming: ModelNaming::Any,
    profile_source: ProfileSource::Unknown,
    quirks: &[],
    token_counter: None,
    thinking_switch: &[],
    default_parameters: &[],
    takes_constraint: true,
    takes_seed: true,
    takes_prompt_mode: true,
    has_openai_routes: true,
    serves_one_file: false,
    repetition_penalty: "repetition_penalty",
    tool_calling_help: None,
};

const LLAMA_CPP: Capabilities = Capabilities {
    profile_source: ProfileSource::Props,
    quirks: &["ignores-named-choice"],
    token_counter: Some(TokenCounter::Template),
    thinking_switch: &["chat_template_kwargs", "enable_thinking"],
    default_parameters: &[("cache_prompt", "true")],
    serves_one_file: true,
    repetition_penalty: "repeat_penalty",
    ..OPENAI
};

const VLLM: Capabilities = Capabilities {
    model_naming: ModelNaming::Listed,
    profile_source: ProfileSource::ModelList,
    thinking_switch: LLAMA_CPP.thinking_switch,
    tool_calling_help: Some("start vLLM with --enable-auto-tool-choice and a --tool-call-parser"),
    ..OPENAI
};

/// Every kind of server. The first is the default.
pub static BACKEND_KINDS: &[BackendKind] = &[
    BackendKind { name: "openai", provider: &chat::Chat, capabilities: OPENAI },
    BackendKind { name: "llamaserver", provider: &chat::Chat, capabilities: LLAMA_CPP },
    BackendKind { name: "llamafile", provider: &chat::Chat, capabilities: LLAMA_CPP },
    BackendKind { name: "vllm", provider: &chat::Chat, capabilities: VLLM },
    BackendKind { name: "ollama", provider: &ollama::Ollama, capabilities: ollama::CAPABILITIES },
    BackendKind {
        name: "anthropic",
        provider: &anthropic::Anthropic,
        capabilities: anthropic::CAPABILITIES,
    },
];
