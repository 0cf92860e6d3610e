//! The tables of the config file that have no flags.

use std::num::{NonZeroU16, NonZeroU32, NonZeroU64};
use std::path::PathBuf;
use std::time::Duration;

use forgeguard_sandbox::Limits;
use serde::Deserialize;

use super::values::{
    BackendName, BackendUrl, BudgetMode, Capability, Origin, ReplayName, Seconds, Share,
};

/// `[backends.NAME]`. Each key but `api_key_env` is the option of the same name.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct BackendTable {
    pub(crate) backend_url: Option<BackendUrl>,
    pub(crate) backend: Option<BackendName>,
    pub(crate) backend_port: Option<NonZeroU16>,
    pub(crate) model: Option<String>,
    /// The environment variable that holds its key.
    pub(crate) api_key_env: Option<String>,
    pub(crate) backend_timeout: Option<Seconds>,
    pub(crate) backend_capability: Option<Capability>,
    pub(crate) reasoning_replay: Option<ReplayName>,
    pub(crate) budget_tokens: Option<NonZeroU64>,
    pub(crate) recommended_sampling: bool,
    pub(crate) serialize: Option<bool>,
    pub(crate) max_queue: Option<u32>,
    pub(crate) gguf: Option<PathBuf>,
    pub(crate) model_path: Option<String>,
    pub(crate) budget_mode: Option<BudgetMode>,
    pub(crate) max_vram_gb: Option<NonZeroU32>,
    pub(crate) extra_flags: Vec<String>,
}

impl BackendTable {
    /// The keys that it sets.
    pub(crate) fn keys(&self) -> impl Iterator<Item = &'static str> + use<> {
        let keys = [
            ("backend_url", self.backend_url.is_some()),
            ("backend", self.backend.is_some()),
            ("backend_port", self.backend_port.is_some()),
            ("gguf", self.gguf.is_some()),
            ("model", self.model.is_some()),
            ("backend_timeout", self.backend_timeout.is_some()),
            ("backend_capability", self.backend_capability.is_some()),
            ("reasoning_replay", self.reasoning_replay.is_some()),
            ("budget_tokens", self.budget_tokens.is_some()),
            ("recommended_sampling", self.recommended_sampling),
            ("serialize", self.serialize.is_some()),
            ("max_queue", self.max_queue.is_some()),
            ("model_path", self.model_path.is_some()),
            ("budget_mode", self.budget_mode.is_some()),
            ("max_vram_gb", self.max_vram_gb.is_some()),
            ("extra_flags", !self.extra_flags.is_empty()),
        ];
        keys.into_iter().filter(|(_, is_set)| *is_set).map(|(key, _)| key)
    }
}

/// `[[routes]]`.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct RouteTable {
    pub(crate) models: Vec<String>,
    pub(crate) to: Vec<Replicas>,
    pub(crate) escalate_to: Option<String>,
    pub(crate) escalate_share: Option<Share>,
}

/// One place in a route's `to`.
#[derive(Deserialize)]
#[serde(
    untagged,
    expecting = "expected the name of a backend, or a list of those that share the load"
)]
pub(crate) enum Replicas {
    One(String),
    Several(Vec<String>),
}

impl Replicas {
    pub(crate) fn names(&self) -> &[String] {
        match self {
            Self::One(name) => std::slice::from_ref(name),
            Self::Several(names) => names,
        }
    }
}

/// `[plugins.NAME]`.
#[derive(Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct PluginTable {
    pub(crate) enabled: Option<bool>,
    pub(crate) order: Option<i32>,
    timeout_ms: Option<NonZeroU32>,
    memory_mib: Option<NonZeroU32>,
    pub(crate) sha256: Option<String>,
    pub(crate) trusted_keys: Vec<forgeguard_sandbox::TrustedKey>,
    pub(crate) allow_read: Vec<PathBuf>,
    pub(crate) allow_write: Vec<PathBuf>,
    pub(crate) allow_net: Vec<Origin>,
    pub(crate) allow_run: bool,
    pub(crate) settings: Option<toml::Table>,
}

impl PluginTable {
    pub(crate) fn limits(&self) -> Limits {
        Limits {
            timeout: self.timeout_ms.map(|time| Duration::from_millis(time.get().into())),
            memory: self.memory_mib.map(mib_to_bytes),
        }
    }
}

/// `[callers.NAME]`.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct CallerTable {
    /// The environment variable that holds the key.
    pub(crate) key_env: String,
    pub(crate) requests_per_minute: Option<NonZeroU32>,
    pub(crate) allowed_tools: Option<Vec<String>>,
}

/// `[secrets.VARIABLE]`.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct SecretTable {
    pub(crate) plugin: Option<String>,
    pub(crate) origin: Option<Origin>,
    pub(crate) header: Option<String>,
    pub(crate) prefix: Option<String>,
}

pub(crate) fn mib_to_bytes(mib: NonZeroU32) -> usize {
    (mib.get() as usize).saturating_mul(1 << 20)
}
