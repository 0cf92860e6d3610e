//! The settings. Each is both a flag and a key of the config file, unless marked otherwise.

mod values;

use std::collections::BTreeMap;
use std::num::{NonZeroU16, NonZeroU32};
use std::path::PathBuf;
use std::time::Duration;

use clap::Args;
use etcetera::BaseStrategy;
use forgeguard_core::Rules;
use forgeguard_llm::chat::Adaptations;
use forgeguard_llm::{BackendConfig, BackendKind};
use forgeguard_runner::{Approval, BreakerSettings, ToolRules};
use serde::Deserialize;
use tracing::Level;

pub(crate) use self::values::Origin;
use self::values::{
    ApprovalName, BackendName, BackendUrl, Capability, OnExhaustedName, ReplayName, Seconds,
    TextRepliesName,
};
use crate::config::{PluginTable, SecretTable};

const DEFAULT_BACKEND_TIMEOUT: Duration = Duration::from_secs(300);

#[derive(Default, Args, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Options {
    /// The model server's root, with or without a final /v1
    #[arg(long, value_name = "URL", help_heading = "Backend")]
    pub(crate) backend_url: Option<BackendUrl>,
    /// What runs there [default: openai]
    #[arg(long, value_name = "NAME", ignore_case = true, help_heading = "Backend")]
    backend: Option<BackendName>,
    /// Replaces the URL's port
    #[arg(long, value_name = "N", help_heading = "Backend")]
    backend_port: Option<NonZeroU16>,
    /// The model for requests that name none, and for all requests to vLLM
    #[arg(long, value_name = "NAME", help_heading = "Backend")]
    pub(crate) model: Option<String>,
    /// Sent in place of the client's credentials
    #[arg(long, value_name = "KEY", help_heading = "Backend")]
    #[arg(env = "FORGE_BACKEND_API_KEY", hide_env_values = true)]
    #[serde(skip)]
    pub(crate) backend_api_key: Option<String>,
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

    /// Lets tools read this folder, and makes their relative paths start there
    #[arg(long, value_name = "DIR", help_heading = "Tools")]
    pub(crate) workspace: Option<PathBuf>,
    /// Lets tools read this folder
    #[arg(long, value_name = "DIR", help_heading = "Tools")]
    pub(crate) allow_read: Vec<PathBuf>,
    /// Lets tools read and write this folder
    #[arg(long, value_name = "DIR", help_heading = "Tools")]
    pub(crate) allow_write: Vec<PathBuf>,
    /// Lets tools reach this origin, such as https://example.com
    #[arg(long, value_name = "ORIGIN", help_heading = "Tools")]
    pub(crate) allow_net: Vec<Origin>,
    /// For the tools that have no approval of their own in the config [default: allow]
    #[arg(long, value_name = "RULE", ignore_case = true, help_heading = "Tools")]
    approval: Option<ApprovalName>,

    /// The database of sessions [default: ~/.local/share/forgeguard/sessions.db]
    #[arg(long, value_name = "PATH", help_heading = "Runs")]
    pub(crate) sessions: Option<PathBuf>,
    /// The model that sums up old steps [default: the same as --model]
    #[arg(long, value_name = "NAME", help_heading = "Runs")]
    summary_model: Option<String>,
    /// Its server, which is sent no API key [default: the same as --backend-url]
    #[arg(long, value_name = "URL", help_heading = "Runs")]
    summary_backend_url: Option<BackendUrl>,

    /// Append a line of JSON for each guarded reply and each tool call
    #[arg(long, value_name = "PATH", help_heading = "Audit")]
    pub(crate) audit_log: Option<PathBuf>,
    /// With the conversation, the arguments and the results
    #[arg(long, help_heading = "Audit")]
    pub(crate) audit_bodies: bool,

    /// Where compiled plugins are kept [default: ~/.cache/forgeguard]
    #[arg(long, value_name = "DIR")]
    pub(crate) cache_dir: Option<PathBuf>,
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
    pub(crate) plugins: BTreeMap<String, PluginTable>,
    /// The settings of the plugin of this name.
    #[arg(skip)]
    pub(crate) policy: Option<toml::Table>,
    /// The same.
    #[arg(skip)]
    pub(crate) nudges: Option<toml::Table>,
    #[arg(skip)]
    pub(crate) tools: BTreeMap<String, ToolRules>,
    /// By environment variable.
    #[arg(skip)]
    pub(crate) secrets: BTreeMap<String, SecretTable>,
    #[arg(skip)]
    pub(crate) circuit_breaker: BreakerSettings,
}

impl Options {
    pub(crate) fn paths(&mut self) -> impl Iterator<Item = &mut PathBuf> {
        let single = [
            &mut self.plugins_dir,
            &mut self.cache_dir,
            &mut self.workspace,
            &mut self.audit_log,
            &mut self.sessions,
        ];
        let granted = self
            .plugins
            .values_mut()
            .flat_map(|table| [&mut table.allow_read, &mut table.allow_write]);
        single
            .into_iter()
            .flatten()
            .chain(granted.chain([&mut self.allow_read, &mut self.allow_write]).flatten())
    }

    /// These flags, with the gaps filled from `file`. Grants add up.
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
            workspace: self.workspace.or(file.workspace),
            allow_read: [self.allow_read, file.allow_read].concat(),
            allow_write: [self.allow_write, file.allow_write].concat(),
            allow_net: [self.allow_net, file.allow_net].concat(),
            approval: self.approval.or(file.approval),
            sessions: self.sessions.or(file.sessions),
            summary_model: self.summary_model.or(file.summary_model),
            summary_backend_url: self.summary_backend_url.or(file.summary_backend_url),
            audit_log: self.audit_log.or(file.audit_log),
            audit_bodies: self.audit_bodies || file.audit_bodies,
            cache_dir: self.cache_dir.or(file.cache_dir),
            plugins: file.plugins,
            tools: file.tools,
            secrets: file.secrets,
            circuit_breaker: file.circuit_breaker,
            ..self
        }
    }

    pub(crate) fn backend(&self) -> Option<BackendConfig> {
        let BackendUrl(mut url) = self.backend_url.clone()?;
        if let Some(port) = self.backend_port {
            // Only a URL without a host refuses a port.
            let _ = url.set_port(Some(port.get()));
        }
        Some(BackendConfig {
            url,
            kind: match self.backend {
                None | Some(BackendName::Openai | BackendName::Ollama) => BackendKind::OpenAi,
                Some(BackendName::Llamaserver | BackendName::Llamafile) => BackendKind::Llama,
                Some(BackendName::Vllm) => BackendKind::Vllm,
            },
            model: given(&self.model),
            api_key: self.api_key(),
            timeout: self.backend_timeout.map_or(DEFAULT_BACKEND_TIMEOUT, |seconds| seconds.0),
        })
    }

    pub(crate) fn summary_backend(&self, main: &BackendConfig) -> BackendConfig {
        let same = BackendConfig {
            model: given(&self.summary_model).or(main.model.clone()),
            ..main.clone()
        };
        match self.summary_backend_url.clone() {
            Some(BackendUrl(url)) => {
                BackendConfig { url, kind: BackendKind::OpenAi, api_key: None, ..same }
            }
            None => same,
        }
    }

    pub(crate) fn api_key(&self) -> Option<String> {
        given(&self.backend_api_key)
    }

    pub(crate) fn approval(&self) -> Approval {
        self.approval.map(Into::into).unwrap_or_default()
    }

    pub(crate) fn sessions(&self) -> Option<PathBuf> {
        let default = || {
            Some(etcetera::choose_base_strategy().ok()?.data_dir().join("forgeguard/sessions.db"))
        };
        self.sessions.clone().or_else(default)
    }

    pub(crate) fn log_level(&self) -> Level {
        if self.verbose { Level::DEBUG } else { Level::INFO }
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

fn given(text: &Option<String>) -> Option<String> {
    text.as_deref().map(str::trim).filter(|text| !text.is_empty()).map(str::to_owned)
}
