//! The settings as they are written, before [`Config`](crate::config::Config) resolves them.
//!
//! Each is both a flag and a key of the config file, unless marked otherwise.

mod merging;
pub(crate) mod tables;
pub(crate) mod values;

use std::collections::BTreeMap;
use std::num::{NonZeroU16, NonZeroU32, NonZeroU64};
use std::path::PathBuf;

use clap::Args;
use forgeguard_core::Meta;
use forgeguard_llm::BreakerSettings;
use forgeguard_mcp::ServerSettings;
use forgeguard_tools::{Installable, ToolRules};
use serde::Deserialize;

use self::tables::{BackendTable, CallerTable, PluginTable, RouteTable, SecretTable};
pub(crate) use self::values::Origin;
use self::values::{
    ApprovalName, BackendName, BackendUrl, BudgetMode, Capability, LogFormat, OnExhaustedName,
    PageOrigin, ReplayName, Seconds, Share, TextRepliesName,
};
use crate::profiles;

#[derive(Default, Args, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Options {
    /// The model server's root, with or without a final /v1
    #[arg(long, value_name = "URL", help_heading = "Backend")]
    pub(crate) backend_url: Option<BackendUrl>,
    /// What runs there. With no URL it is started, or for Ollama attached to [default: openai]
    #[arg(long, value_name = "NAME", ignore_case = true, help_heading = "Backend")]
    pub(crate) backend: Option<BackendName>,
    /// Replaces the URL's port, or is that of the server to start [default: 8080, or Ollama's]
    #[arg(long, value_name = "N", help_heading = "Backend")]
    pub(crate) backend_port: Option<NonZeroU16>,
    /// The model for requests that name none, or for all to vLLM, Anthropic and a managed Ollama
    #[arg(long, value_name = "NAME", help_heading = "Backend")]
    pub(crate) model: Option<String>,
    /// Sent in place of the client's credentials
    #[arg(long, value_name = "KEY", help_heading = "Backend")]
    #[arg(env = "FORGE_BACKEND_API_KEY", hide_env_values = true)]
    #[serde(skip)]
    pub(crate) backend_api_key: Option<String>,
    /// The longest wait for the backend's next bytes [default: 300]
    #[arg(long, value_name = "SECONDS", help_heading = "Backend")]
    pub(crate) backend_timeout: Option<Seconds>,
    /// Whether the backend takes tools, or they go in the prompt [default: auto]
    #[arg(long, value_name = "KIND", ignore_case = true, help_heading = "Backend")]
    pub(crate) backend_capability: Option<Capability>,
    /// Limits the reasoning that travels; all of it passes through by default
    #[arg(long, value_name = "POLICY", ignore_case = true, help_heading = "Backend")]
    pub(crate) reasoning_replay: Option<ReplayName>,
    /// The size of the model's context
    #[arg(long, value_name = "N", help_heading = "Backend")]
    pub(crate) budget_tokens: Option<NonZeroU64>,
    /// Fill in the sampling from the model's generation_config.json or the config's [sampling]
    #[arg(long, help_heading = "Backend")]
    pub(crate) recommended_sampling: bool,
    /// Let one request at a time use the backend, as is the default for one that is started
    #[arg(long, help_heading = "Backend", num_args = 0, default_missing_value = "true")]
    pub(crate) serialize: Option<bool>,
    /// Let requests use the backend at once
    #[arg(long, conflicts_with = "serialize", help_heading = "Backend")]
    #[serde(skip)]
    pub(crate) no_serialize: bool,
    /// How many requests may wait their turn [default: 64]
    #[arg(long, value_name = "N", help_heading = "Backend")]
    pub(crate) max_queue: Option<u32>,

    /// The server of a stronger model, which takes the turns that are doubted or keep failing
    #[arg(long, value_name = "URL", help_heading = "Escalation")]
    pub(crate) escalate_url: Option<BackendUrl>,
    /// That model's name. With no --escalate-url, the backend itself serves it
    #[arg(long, value_name = "NAME", help_heading = "Escalation")]
    pub(crate) escalate_model: Option<String>,
    /// The share of turns that may go to it [default: 0.33 if it is sent a key, and otherwise 1]
    #[arg(long, value_name = "SHARE", help_heading = "Escalation")]
    pub(crate) escalate_share: Option<Share>,

    /// The model for llama-server or llamafile
    #[arg(long, value_name = "PATH", help_heading = "Managed backend")]
    pub(crate) gguf: Option<PathBuf>,
    /// The model for vLLM: a folder or a Hugging Face id
    #[arg(long, value_name = "MODEL", help_heading = "Managed backend")]
    pub(crate) model_path: Option<String>,
    /// How the size of the context is chosen [default: backend]
    #[arg(long, value_name = "MODE", ignore_case = true, help_heading = "Managed backend")]
    pub(crate) budget_mode: Option<BudgetMode>,
    /// Keeps the context to what a card of this many GiB would get
    #[arg(long, value_name = "GIB", help_heading = "Managed backend")]
    pub(crate) max_vram_gb: Option<NonZeroU32>,
    /// All that follows goes to the server
    #[arg(long, value_name = "FLAG", help_heading = "Managed backend")]
    #[arg(num_args = 0.., allow_hyphen_values = true)]
    pub(crate) extra_flags: Vec<String>,

    /// The address to listen on [default: 127.0.0.1]
    #[arg(long, help_heading = "Server")]
    pub(crate) host: Option<String>,
    /// The port to listen on; 0 picks a free one [default: 8081]
    #[arg(long, value_name = "N", help_heading = "Server")]
    pub(crate) port: Option<u16>,
    /// The largest request body [default: 64]
    #[arg(long, value_name = "MIB", help_heading = "Server")]
    pub(crate) max_body_mib: Option<NonZeroU32>,
    /// The memory for all requests and replies in flight. More get a 503 [default: 192, or 3 times --max-body-mib]
    #[arg(long, value_name = "MIB", help_heading = "Server")]
    pub(crate) max_in_flight_mib: Option<NonZeroU32>,
    /// How many requests may be in progress. More get a 503 [default: 4096]
    #[arg(long, value_name = "N", help_heading = "Server")]
    pub(crate) max_requests: Option<NonZeroU32>,
    /// How long a client may be idle, or stall in its request or its answer [default: 30]
    #[arg(long, value_name = "SECONDS", help_heading = "Server")]
    pub(crate) client_timeout: Option<Seconds>,
    /// The longest silence in a streamed answer [default: 10]
    #[arg(long, value_name = "SECONDS", help_heading = "Server")]
    pub(crate) keep_alive: Option<Seconds>,
    /// Lets web pages of this origin call the proxy
    #[arg(long, value_name = "ORIGIN", help_heading = "Server")]
    pub(crate) allow_origin: Vec<PageOrigin>,
    /// Lets a proxy on loopback be called by this name
    #[arg(long, value_name = "NAME", help_heading = "Server")]
    pub(crate) allow_host: Vec<String>,

    /// Do not serve /forge/ui
    #[arg(long, help_heading = "Server")]
    pub(crate) no_dashboard: bool,
    /// Save the replies that needed a retry there, redacted, and show bodies on the dashboard
    #[arg(long, value_name = "DIR", help_heading = "Server")]
    pub(crate) capture: Option<PathBuf>,
    /// Keep the captures of this many days, and remove the older ones [default: keep all]
    #[arg(long, value_name = "N", help_heading = "Server")]
    pub(crate) capture_days: Option<NonZeroU16>,

    /// Serve HTTPS with this PEM file of certificates
    #[arg(long, value_name = "PATH", help_heading = "TLS")]
    pub(crate) tls_cert: Option<PathBuf>,
    /// The PEM file of its private key
    #[arg(long, value_name = "PATH", help_heading = "TLS")]
    pub(crate) tls_key: Option<PathBuf>,

    /// Change nothing in the traffic, and record what the guard would have done
    #[arg(long, help_heading = "Guard")]
    pub(crate) observe: bool,
    /// Retries for any reason [default: 3]
    #[arg(long, value_name = "N", help_heading = "Guard")]
    pub(crate) max_retries: Option<u32>,
    /// Retries for faulty arguments [default: 2]
    #[arg(long, value_name = "N", help_heading = "Guard")]
    pub(crate) max_tool_errors: Option<u32>,
    /// Do not look for calls in text
    #[arg(long, help_heading = "Guard")]
    pub(crate) no_rescue: bool,
    /// What becomes of a reply with no call [default: auto]
    #[arg(long, value_name = "RULE", ignore_case = true, help_heading = "Guard")]
    pub(crate) text_replies: Option<TextRepliesName>,
    /// What the client gets when the retries are spent [default: text]
    #[arg(long, value_name = "RESULT", ignore_case = true, help_heading = "Guard")]
    pub(crate) on_exhausted: Option<OnExhaustedName>,
    /// Offer a `respond` tool, and have the model answer through it
    #[arg(long, help_heading = "Guard")]
    pub(crate) inject_respond_tool: bool,
    /// Shorten old results when a conversation outgrows the context, for clients that cannot
    #[arg(long, help_heading = "Guard")]
    pub(crate) compact: bool,

    /// Lets tools read this folder, and makes their relative paths start there
    #[arg(long, value_name = "DIR", help_heading = "Tools")]
    pub(crate) workspace: Option<PathBuf>,
    /// Lets tools read this folder
    #[arg(long, value_name = "DIR", help_heading = "Tools")]
    pub(crate) allow_read: Vec<PathBuf>,
    /// Lets tools read and write this folder
    #[arg(long, value_name = "DIR", help_heading = "Tools")]
    pub(crate) allow_write: Vec<PathBuf>,
    /// Takes the paths that match out of every grant, such as .env or '*.key'
    #[arg(long, value_name = "GLOB", help_heading = "Tools")]
    pub(crate) deny: Vec<String>,
    /// Lets tools reach this origin, such as https://example.com
    #[arg(long, value_name = "ORIGIN", help_heading = "Tools")]
    pub(crate) allow_net: Vec<Origin>,
    /// Lets tools run shell commands, confined to the granted folders
    #[arg(long, help_heading = "Tools")]
    pub(crate) allow_run: bool,
    /// Run those with no sandbox, and so with all of your own rights
    #[arg(long, help_heading = "Tools")]
    pub(crate) unconfined_shell: bool,
    /// A folder of skills, besides the workspace's .agents/skills
    #[arg(long, value_name = "DIR", help_heading = "Tools")]
    pub(crate) skills: Vec<PathBuf>,
    /// The folder of long-term memories, which is created if need be
    #[arg(long, value_name = "DIR", help_heading = "Tools")]
    pub(crate) memories: Option<PathBuf>,
    /// The SearXNG server for web_search
    #[arg(long, value_name = "URL", help_heading = "Tools")]
    pub(crate) search_url: Option<BackendUrl>,
    /// For the tools that have no approval of their own in the config [default: allow]
    #[arg(long, value_name = "RULE", ignore_case = true, help_heading = "Tools")]
    pub(crate) approval: Option<ApprovalName>,

    /// The NATS server between callers and workers
    #[arg(long, value_name = "URL", help_heading = "Workers")]
    pub(crate) nats: Option<String>,
    /// Keeps sets of workers apart [default: default]
    #[arg(long, value_name = "NAME", help_heading = "Workers")]
    pub(crate) nats_pool: Option<String>,
    /// A .creds file; or set FORGE_NATS_TOKEN, or FORGE_NATS_USER and FORGE_NATS_PASSWORD
    #[arg(long, value_name = "PATH", help_heading = "Workers")]
    pub(crate) nats_creds: Option<PathBuf>,
    /// Require TLS, and trust the certificates in this file
    #[arg(long, value_name = "PATH", help_heading = "Workers")]
    pub(crate) nats_ca: Option<PathBuf>,
    /// This client's certificate
    #[arg(long, value_name = "PATH", help_heading = "Workers")]
    pub(crate) nats_cert: Option<PathBuf>,
    /// Its key
    #[arg(long, value_name = "PATH", help_heading = "Workers")]
    pub(crate) nats_key: Option<PathBuf>,

    /// The database of sessions [default: ~/.local/share/forgeguard/sessions.db]
    #[arg(long, value_name = "PATH", help_heading = "Runs")]
    pub(crate) sessions: Option<PathBuf>,
    /// The model that sums up old steps [default: the same as --model]
    #[arg(long, value_name = "NAME", help_heading = "Runs")]
    pub(crate) summary_model: Option<String>,
    /// Its server, which is sent no API key [default: the same as --backend-url]
    #[arg(long, value_name = "URL", help_heading = "Runs")]
    pub(crate) summary_backend_url: Option<BackendUrl>,
    /// Write the run's metrics there when it ends, in Prometheus's format
    #[arg(long, value_name = "PATH", help_heading = "Runs")]
    pub(crate) metrics_file: Option<PathBuf>,

    /// Append a line of JSON for each guarded reply and each tool call
    #[arg(long, value_name = "PATH", help_heading = "Audit")]
    pub(crate) audit_log: Option<PathBuf>,
    /// With the conversation, the arguments and the results
    #[arg(long, help_heading = "Audit")]
    pub(crate) audit_bodies: bool,
    /// At this size the file becomes PATH.1, in place of an older one [default: no limit]
    #[arg(long, value_name = "MIB", help_heading = "Audit")]
    pub(crate) audit_max_mib: Option<NonZeroU32>,

    /// Where compiled plugins are kept [default: ~/.cache/forgeguard]
    #[arg(long, value_name = "DIR")]
    pub(crate) cache_dir: Option<PathBuf>,
    /// The folder of drop-in plugins [default: ./plugins]
    #[arg(long = "plugins", value_name = "DIR")]
    pub(crate) plugins_dir: Option<PathBuf>,
    /// Load no drop-in plugins, as in a repository whose plugins/ is not yours
    #[arg(long, conflicts_with = "plugins_dir")]
    pub(crate) no_plugins: bool,
    /// A TOML file of settings, which flags override
    #[arg(long, value_name = "PATH")]
    #[serde(skip)]
    pub(crate) config: Option<PathBuf>,
    /// The same by name, as `forgeguard init` or Forge has saved it
    #[arg(long, value_name = "NAME", conflicts_with = "config")]
    #[serde(skip)]
    pub(crate) profile: Option<String>,
    /// The form of the log's lines [default: text]
    #[arg(long, value_name = "FORMAT", ignore_case = true)]
    pub(crate) log_format: Option<LogFormat>,
    /// Log each request, and what plugins print
    #[arg(long, short)]
    pub(crate) verbose: bool,

    #[arg(skip)]
    pub(crate) backends: BTreeMap<String, BackendTable>,
    #[arg(skip)]
    pub(crate) routes: Vec<RouteTable>,
    #[arg(skip)]
    pub(crate) plugins: BTreeMap<String, PluginTable>,
    /// The settings of the plugin of this name.
    #[arg(skip)]
    pub(crate) policy: Option<toml::Table>,
    /// The settings of the plugin of this name.
    #[arg(skip)]
    pub(crate) nudges: Option<toml::Table>,
    #[arg(skip)]
    pub(crate) tools: BTreeMap<String, ToolRules>,
    #[arg(skip)]
    pub(crate) shell: forgeguard_shell::Settings,
    #[arg(skip)]
    pub(crate) mcp_servers: BTreeMap<String, ServerSettings>,
    #[arg(skip)]
    pub(crate) installable: BTreeMap<String, Installable>,
    /// The secrets, by the environment variable that holds each.
    #[arg(skip)]
    pub(crate) secrets: BTreeMap<String, SecretTable>,
    #[arg(skip)]
    pub(crate) circuit_breaker: BreakerSettings,
    #[arg(skip)]
    pub(crate) callers: BTreeMap<String, CallerTable>,
    /// The recommended sampling, by model.
    #[arg(skip)]
    pub(crate) sampling: BTreeMap<String, Meta>,
}

impl Options {
    pub(crate) fn of_profile(name: String) -> Self {
        Self { profile: Some(name), ..Self::default() }
    }

    pub(crate) fn names_backend_or_file(&self) -> bool {
        self.backend_url.is_some()
            || self.backend.is_some()
            || self.config.is_some()
            || self.profile.is_some()
    }

    /// Flags that say nothing of a backend go with the default profile, if there is one.
    pub(crate) fn or_default_profile(self) -> Self {
        let is_due = !self.names_backend_or_file()
            && profiles::path(profiles::DEFAULT).is_ok_and(|path| path.exists());
        Self { profile: self.profile.or(is_due.then(|| profiles::DEFAULT.to_owned())), ..self }
    }
}
