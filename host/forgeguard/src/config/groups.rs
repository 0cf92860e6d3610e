//! The groups of a [`Config`], and the one place where options get their defaults.

use std::collections::BTreeMap;
use std::num::NonZeroU16;
use std::path::PathBuf;
use std::time::Duration;

use etcetera::BaseStrategy;
use forgeguard_core::{Meta, Rules};
use forgeguard_llm::BreakerSettings;
use forgeguard_mcp::ServerSettings;
use forgeguard_proxy::{DEFAULT_KEEP_ALIVE, Limits};
use forgeguard_tools::{Approval, Installable, SourceFile, ToolRules};
use url::Url;

use super::Config;
use crate::options::tables::{
    BackendTable, CallerTable, PluginTable, RouteTable, SecretTable, mib_to_bytes,
};
use crate::options::values::{LogFormat, Share};
use crate::options::{Options, Origin};

/// The model servers. [`Config::plan`] checks that these agree with each other.
pub(crate) struct BackendGroup {
    /// The one that the flags and the top of the config describe, and its key.
    pub(crate) main: BackendTable,
    pub(crate) api_key: Option<String>,
    pub(crate) escalate_url: Option<Url>,
    pub(crate) escalate_model: Option<String>,
    pub(crate) escalate_share: Option<Share>,
    pub(crate) named: BTreeMap<String, BackendTable>,
    pub(crate) routes: Vec<RouteTable>,
    /// The recommended sampling, by model.
    pub(crate) sampling: BTreeMap<String, Meta>,
    pub(crate) circuit_breaker: BreakerSettings,
}

pub(crate) struct ProxyGroup {
    pub(crate) host: String,
    pub(crate) port: u16,
    pub(crate) limits: Limits,
    pub(crate) in_flight_bytes: usize,
    pub(crate) keep_alive: Duration,
    pub(crate) allow_origin: Vec<String>,
    pub(crate) allow_host: Vec<String>,
    pub(crate) callers: BTreeMap<String, CallerTable>,
    pub(crate) has_dashboard: bool,
    pub(crate) capture: Option<PathBuf>,
    pub(crate) capture_days: Option<NonZeroU16>,
    /// The files of the certificates and of the key. The MCP server uses them too.
    pub(crate) tls: (Option<PathBuf>, Option<PathBuf>),
    pub(crate) only_observes: bool,
    pub(crate) inject_respond_tool: bool,
    pub(crate) compacts: bool,
}

/// The tools and their grants.
pub(crate) struct ToolGroup {
    pub(crate) workspace: Option<PathBuf>,
    pub(crate) allow_read: Vec<PathBuf>,
    pub(crate) allow_write: Vec<PathBuf>,
    pub(crate) deny: Vec<String>,
    pub(crate) allow_net: Vec<Origin>,
    pub(crate) allow_run: bool,
    pub(crate) is_shell_confined: bool,
    pub(crate) shell: forgeguard_shell::Settings,
    pub(crate) skills: Vec<PathBuf>,
    pub(crate) memories: Option<PathBuf>,
    pub(crate) search_url: Option<Url>,
    pub(crate) approval: Approval,
    pub(crate) rules: BTreeMap<String, ToolRules>,
    pub(crate) mcp_servers: BTreeMap<String, ServerSettings>,
    /// The error is for a command that uses workers, since one config may serve others too.
    pub(crate) workers: Result<Option<forgeguard_nats::Settings>, &'static str>,
}

pub(crate) struct PluginGroup {
    /// `None` for the default folder, which is trusted less.
    pub(crate) folder: Option<PathBuf>,
    pub(crate) loads_drop_ins: bool,
    pub(crate) cache: Option<PathBuf>,
    pub(crate) tables: BTreeMap<String, PluginTable>,
    pub(crate) installable: BTreeMap<String, Installable>,
    pub(crate) secrets: BTreeMap<String, SecretTable>,
}

/// Workflow runs.
pub(crate) struct RunGroup {
    /// `None` if there is no home folder either.
    pub(crate) sessions: Option<PathBuf>,
    pub(crate) summary_model: Option<String>,
    pub(crate) summary_url: Option<Url>,
    pub(crate) metrics_file: Option<PathBuf>,
}

pub(crate) struct LogGroup {
    pub(crate) verbose: bool,
    pub(crate) as_json: bool,
    pub(crate) audit_log: Option<PathBuf>,
    pub(crate) audit_bodies: bool,
    pub(crate) audit_max_bytes: Option<u64>,
}

/// With what is made of them, requests and replies of this size stay under 1 GiB.
const IN_FLIGHT_BYTES: usize = 192 << 20;

/// The environment variables of a NATS login.
pub(crate) const NATS_TOKEN: &str = "FORGE_NATS_TOKEN";
const NATS_USER: &str = "FORGE_NATS_USER";
pub(crate) const NATS_PASSWORD: &str = "FORGE_NATS_PASSWORD";

/// The value of an environment variable, unless it is blank.
pub(crate) fn variable(name: &str) -> Option<String> {
    unless_blank(std::env::var(name).ok())
}

fn unless_blank(text: Option<String>) -> Option<String> {
    text.map(|text| text.trim().to_owned()).filter(|text| !text.is_empty())
}

impl Config {
    pub(crate) fn resolve(options: Options, source: SourceFile) -> Self {
        let (rules, limits, workers) = (Rules::default(), Limits::default(), workers(&options));
        let folders = etcetera::choose_base_strategy().ok();
        let cache =
            options.cache_dir.or_else(|| Some(folders.as_ref()?.cache_dir().join("forgeguard")));
        let main = BackendTable {
            backend_url: options.backend_url,
            backend: options.backend,
            backend_port: options.backend_port,
            model: options.model,
            api_key_env: None,
            backend_timeout: options.backend_timeout,
            backend_capability: options.backend_capability,
            reasoning_replay: options.reasoning_replay,
            budget_tokens: options.budget_tokens,
            recommended_sampling: options.recommended_sampling,
            serialize: if options.no_serialize { Some(false) } else { options.serialize },
            max_queue: options.max_queue,
            gguf: options.gguf,
            model_path: options.model_path,
            budget_mode: options.budget_mode,
            max_vram_gb: options.max_vram_gb,
            extra_flags: options.extra_flags,
        };
        let trimmed = |table: BackendTable| BackendTable {
            model: unless_blank(table.model),
            model_path: unless_blank(table.model_path),
            ..table
        };
        let backend = BackendGroup {
            main: trimmed(main),
            api_key: unless_blank(options.backend_api_key),
            escalate_url: options.escalate_url.map(|url| url.0),
            escalate_model: unless_blank(options.escalate_model),
            escalate_share: options.escalate_share,
            named: options
                .backends
                .into_iter()
                .map(|(name, table)| (name, trimmed(table)))
                .collect(),
            routes: options.routes,
            sampling: options.sampling,
            circuit_breaker: options.circuit_breaker,
        };
        let body_bytes = options.max_body_mib.map_or(limits.body_bytes, mib_to_bytes);
        let proxy = ProxyGroup {
            host: options.host.unwrap_or("127.0.0.1".into()),
            port: options.port.unwrap_or(8081),
            limits: Limits {
                body_bytes,
                requests: options
                    .max_requests
                    .map_or(limits.requests, |count| count.get() as usize),
                patience: options.client_timeout.map_or(limits.patience, |seconds| seconds.0),
                ..limits
            },
            in_flight_bytes: options
                .max_in_flight_mib
                .map_or(IN_FLIGHT_BYTES.max(body_bytes.saturating_mul(3)), mib_to_bytes),
            keep_alive: options.keep_alive.map_or(DEFAULT_KEEP_ALIVE, |seconds| seconds.0),
            allow_origin: options.allow_origin.into_iter().map(|origin| origin.0).collect(),
            allow_host: options.allow_host,
            callers: options.callers,
            has_dashboard: !options.no_dashboard,
            capture: options.capture,
            capture_days: options.capture_days,
            tls: (options.tls_cert, options.tls_key),
            only_observes: options.observe,
            inject_respond_tool: options.inject_respond_tool,
            compacts: options.compact,
        };
        let rules = Rules {
            max_retries: options.max_retries.unwrap_or(rules.max_retries),
            max_tool_errors: options.max_tool_errors.unwrap_or(rules.max_tool_errors),
            rescue: !options.no_rescue,
            text_replies: options.text_replies.map_or(rules.text_replies, Into::into),
            on_exhausted: options.on_exhausted.map_or(rules.on_exhausted, Into::into),
            ..rules
        };
        let tools = ToolGroup {
            workspace: options.workspace,
            allow_read: options.allow_read,
            allow_write: options.allow_write,
            deny: options.deny,
            allow_net: options.allow_net,
            allow_run: options.allow_run,
            is_shell_confined: !options.unconfined_shell,
            shell: options.shell,
            skills: options.skills,
            memories: options.memories,
            search_url: options.search_url.map(|url| url.0),
            approval: options.approval.map(Into::into).unwrap_or_default(),
            rules: options.tools,
            mcp_servers: options.mcp_servers,
            workers,
        };
        let plugins = PluginGroup {
            folder: options.plugins_dir,
            loads_drop_ins: !options.no_plugins,
            cache: cache.and_then(|folder| std::path::absolute(folder.join("compiled")).ok()),
            tables: options.plugins,
            installable: options.installable,
            secrets: options.secrets,
        };
        let runs = RunGroup {
            sessions: options
                .sessions
                .or_else(|| Some(folders?.data_dir().join("forgeguard/sessions.db"))),
            summary_model: unless_blank(options.summary_model),
            summary_url: options.summary_backend_url.map(|url| url.0),
            metrics_file: options.metrics_file,
        };
        let Options { verbose, audit_log, audit_bodies, .. } = options;
        let log = LogGroup {
            verbose,
            as_json: options.log_format == Some(LogFormat::Json),
            audit_log,
            audit_bodies,
            audit_max_bytes: options.audit_max_mib.map(|mib| mib_to_bytes(mib) as u64),
        };
        Self { backend, proxy, rules, tools, plugins, runs, log, path: options.config, source }
    }
}

fn workers(options: &Options) -> Result<Option<forgeguard_nats::Settings>, &'static str> {
    let Options { nats, nats_pool, nats_creds, nats_ca, nats_cert, nats_key, .. } = options;
    let Some(urls) = nats.clone() else {
        let has_details = nats_pool.is_some()
            || [nats_creds, nats_ca, nats_cert, nats_key].into_iter().any(Option::is_some);
        return if has_details { Err("the other --nats settings need --nats") } else { Ok(None) };
    };
    if nats_cert.is_some() != nats_key.is_some() {
        return Err("--nats-cert and --nats-key go together");
    }
    Ok(Some(forgeguard_nats::Settings {
        urls,
        pool: nats_pool.clone().unwrap_or("default".into()),
        credentials: nats_creds.clone(),
        token: variable(NATS_TOKEN),
        login: variable(NATS_USER).map(|user| (user, variable(NATS_PASSWORD).unwrap_or_default())),
        ca: nats_ca.clone(),
        identity: nats_cert.clone().zip(nats_key.clone()),
    }))
}
