//! The settings. Each is both a flag and a key of the config file, unless marked otherwise.

mod values;

use std::collections::BTreeMap;
use std::num::{NonZeroU16, NonZeroU32};
use std::path::PathBuf;
use std::time::Duration;

use clap::Args;
use forgeguard_core::Rules;
use forgeguard_llm::chat::Adaptations;
use forgeguard_llm::{BackendConfig, BackendKind};
use serde::Deserialize;
use toml::Spanned;

use self::values::{
    BackendName, BackendUrl, Capability, OnExhaustedName, ReplayName, Seconds, TextRepliesName,
};
use crate::config::{ConfigError, PluginTable, SchemaVersion};

const DEFAULT_BACKEND_TIMEOUT: Duration = Duration::from_secs(300);

#[derive(Default, Args, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Options {
    /// The model server's root, with or without a final /v1
    #[arg(long, value_name = "URL", help_heading = "Backend")]
    backend_url: Option<BackendUrl>,
    /// What runs there [default: openai]
    #[arg(long, value_name = "NAME", ignore_case = true, help_heading = "Backend")]
    backend: Option<BackendName>,
    /// Replaces the URL's port
    #[arg(long, value_name = "N", help_heading = "Backend")]
    backend_port: Option<NonZeroU16>,
    /// The model for requests that name none, and for all requests to vLLM
    #[arg(long, value_name = "NAME", help_heading = "Backend")]
    model: Option<String>,
    /// Sent in place of the client's credentials
    #[arg(long, value_name = "KEY", help_heading = "Backend")]
    #[arg(env = "FORGE_BACKEND_API_KEY", hide_env_values = true)]
    #[serde(skip)]
    backend_api_key: Option<String>,
    /// The longest wait for the backend's next bytes [default: 300]
    #[arg(long, value_name = "SECONDS", help_heading = "Backend")]
    backend_timeout: Option<Seconds>,
    /// Whether the backend takes tools, or they go in the prompt [default: native]
    #[arg(long, value_name = "KIND", ignore_case = true, help_heading = "Backend")]
    backend_capability: Option<Capability>,
    /// Limits the reasoning that travels; all of it passes through by default
    #[arg(long, value_name = "POLICY", ignore_case = true, help_heading = "Backend")]
    reasoning_replay: Option<ReplayName>,
    /// Let one request at a time use the backend
    #[arg(long, help_heading = "Backend")]
    pub(crate) serialize: bool,
    /// Let requests use the backend at once, as they do by default
    #[arg(long, conflicts_with = "serialize", help_heading = "Backend")]
    #[serde(skip)]
    no_serialize: bool,

    /// The address to listen on [default: 127.0.0.1]
    #[arg(long, help_heading = "Server")]
    pub(crate) host: Option<String>,
    /// The port to listen on; 0 picks a free one [default: 8081]
    #[arg(long, value_name = "N", help_heading = "Server")]
    pub(crate) port: Option<u16>,
    /// The largest request body [default: 64]
    #[arg(long, value_name = "MIB", help_heading = "Server")]
    pub(crate) max_body_mib: Option<NonZeroU32>,

    /// Retries for any reason [default: 3]
    #[arg(long, value_name = "N", help_heading = "Guard")]
    max_retries: Option<u32>,
    /// Retries for faulty arguments [default: 2]
    #[arg(long, value_name = "N", help_heading = "Guard")]
    max_tool_errors: Option<u32>,
    /// Do not look for calls in text
    #[arg(long, help_heading = "Guard")]
    no_rescue: bool,
    /// What becomes of a reply with no call [default: auto]
    #[arg(long, value_name = "RULE", ignore_case = true, help_heading = "Guard")]
    text_replies: Option<TextRepliesName>,
    /// What the client gets when the retries are spent [default: text]
    #[arg(long, value_name = "RESULT", ignore_case = true, help_heading = "Guard")]
    on_exhausted: Option<OnExhaustedName>,
    /// Offer a `respond` tool, and have the model answer through it
    #[arg(long, help_heading = "Guard")]
    pub(crate) inject_respond_tool: bool,

    /// The folder of drop-in plugins [default: ./plugins]
    #[arg(long = "plugins", value_name = "DIR")]
    pub(crate) plugins_dir: Option<PathBuf>,
    /// A TOML file of settings, which flags override
    #[arg(long, value_name = "PATH")]
    #[serde(skip)]
    pub(crate) config: Option<PathBuf>,
    /// Log each request, and what plugins print
    #[arg(long, short)]
    pub(crate) verbose: bool,

    #[arg(skip)]
    #[serde(rename = "schema_version")]
    _schema_version: Option<SchemaVersion>,
    #[arg(skip)]
    pub(crate) plugins: BTreeMap<Spanned<String>, PluginTable>,
    /// The settings of the plugin of this name.
    #[arg(skip)]
    pub(crate) policy: Option<Spanned<toml::Table>>,
    /// The same.
    #[arg(skip)]
    pub(crate) nudges: Option<Spanned<toml::Table>>,
}

impl Options {
    /// For commands that only load plugins.
    pub(crate) fn for_plugins(config: Option<PathBuf>, plugins_dir: Option<PathBuf>) -> Self {
        Self { config, plugins_dir, ..Self::default() }
    }

    /// These flags, with the gaps filled from `file`.
    pub(crate) fn over(self, file: Self) -> Self {
        Self {
            backend_url: self.backend_url.or(file.backend_url),
            backend: self.backend.or(file.backend),
            backend_port: self.backend_port.or(file.backend_port),
            model: self.model.or(file.model),
            backend_timeout: self.backend_timeout.or(file.backend_timeout),
            serialize: self.serialize || file.serialize && !self.no_serialize,
            host: self.host.or(file.host),
            port: self.port.or(file.port),
            max_body_mib: self.max_body_mib.or(file.max_body_mib),
            max_retries: self.max_retries.or(file.max_retries),
            max_tool_errors: self.max_tool_errors.or(file.max_tool_errors),
            no_rescue: self.no_rescue || file.no_rescue,
            backend_capability: self.backend_capability.or(file.backend_capability),
            reasoning_replay: self.reasoning_replay.or(file.reasoning_replay),
            text_replies: self.text_replies.or(file.text_replies),
            on_exhausted: self.on_exhausted.or(file.on_exhausted),
            inject_respond_tool: self.inject_respond_tool || file.inject_respond_tool,
            plugins_dir: self.plugins_dir.or(file.plugins_dir),
            verbose: self.verbose || file.verbose,
            plugins: file.plugins,
            ..self
        }
    }

    pub(crate) fn backend(&self) -> Result<BackendConfig, ConfigError> {
        let Some(BackendUrl(mut url)) = self.backend_url.clone() else {
            let help = "name your model server, as in `--backend-url http://127.0.0.1:8080`";
            return Err(ConfigError::new("no backend is set").help(help));
        };
        if let Some(port) = self.backend_port {
            // Only a URL without a host refuses a port.
            let _ = url.set_port(Some(port.get()));
        }
        let given = |text: &Option<String>| {
            text.as_deref().map(str::trim).filter(|text| !text.is_empty()).map(str::to_owned)
        };
        Ok(BackendConfig {
            url,
            kind: match self.backend {
                None | Some(BackendName::Openai | BackendName::Ollama) => BackendKind::OpenAi,
                Some(BackendName::Llamaserver | BackendName::Llamafile) => BackendKind::Llama,
                Some(BackendName::Vllm) => BackendKind::Vllm,
            },
            model: given(&self.model),
            api_key: given(&self.backend_api_key),
            timeout: self.backend_timeout.map_or(DEFAULT_BACKEND_TIMEOUT, |seconds| seconds.0),
        })
    }

    pub(crate) fn rules(&self) -> Rules {
        let default = Rules::default();
        Rules {
            max_retries: self.max_retries.unwrap_or(default.max_retries),
            max_tool_errors: self.max_tool_errors.unwrap_or(default.max_tool_errors),
            rescue: !self.no_rescue,
            text_replies: self.text_replies.map_or(default.text_replies, Into::into),
            on_exhausted: self.on_exhausted.map_or(default.on_exhausted, Into::into),
        }
    }

    /// All but the added tool, which is a plugin's to describe.
    pub(crate) fn adaptations(&self) -> Adaptations {
        Adaptations {
            prompted: matches!(self.backend_capability, Some(Capability::Prompt)),
            reasoning_replay: self.reasoning_replay.map(Into::into),
            added_tool: None,
        }
    }
}
