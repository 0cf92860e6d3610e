//! The tables of the config file that have no flags.

use std::num::NonZeroU32;
use std::path::PathBuf;
use std::time::Duration;

use forgeguard_sandbox::Limits;
use serde::Deserialize;

use super::values::Origin;

/// `[plugins.NAME]`.
#[derive(Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct PluginTable {
    pub(crate) enabled: Option<bool>,
    pub(crate) order: Option<i32>,
    timeout_ms: Option<NonZeroU32>,
    memory_mib: Option<NonZeroU32>,
    pub(crate) sha256: Option<String>,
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
