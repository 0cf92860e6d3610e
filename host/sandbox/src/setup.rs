//! What the operator has said about how plugins are loaded.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::path::PathBuf;
use std::sync::Arc;

use forgeguard_core::Need;

use crate::access::Authority;
use crate::{Grants, Limits, Sandbox, Secrets, ShellSetup, Trust, TrustedKey, digest};

/// How plugins are loaded, and with which authority.
#[derive(Clone)]
pub struct Setup {
    /// Compiles and runs them.
    pub sandbox: Sandbox,
    /// Which drop-ins load with no pin.
    pub trust: Trust,
    /// By plugin name.
    pub configs: BTreeMap<String, PluginConfig>,
    /// For the tools that declare the need.
    pub tool_grants: Grants,
    /// Never handed to a plugin.
    pub secrets: Arc<Secrets>,
    /// Runs the commands of the tools that may.
    pub shell: ShellSetup,
}

/// What tells whether a file is the one that the operator means.
pub(crate) struct Identity {
    pub(crate) digest: String,
    /// The plugins whose trusted keys include the one that signed it.
    pub(crate) signed_for: BTreeSet<String>,
}

impl Setup {
    pub(crate) fn identify(&self, bytes: &[u8]) -> Identity {
        let trusting = self
            .configs
            .iter()
            .filter(|(_, config)| config.trusted_keys.iter().any(|key| key.has_signed(bytes)));
        Identity {
            digest: digest(bytes),
            signed_for: trusting.map(|(name, _)| name.clone()).collect(),
        }
    }

    pub(crate) fn authority(&self, plugin: &str, needs: &[Need]) -> Authority {
        let general = self.tool_grants.for_needs(needs);
        Authority {
            plugin: plugin.to_owned(),
            needs: needs.to_vec(),
            are_needs_guessed: false,
            grants: self.configs.get(plugin).iter().fold(general, |all, own| all.and(&own.grants)),
            secrets: Arc::clone(&self.secrets),
            shell: self.shell.clone(),
        }
    }
}

/// What the operator says about one plugin.
#[derive(Debug, Clone, Default)]
pub struct PluginConfig {
    /// Leaves it out. For a bundled plugin, this frees the name for a drop-in.
    pub disabled: bool,
    /// Overrides the order that it declares.
    pub order: Option<i32>,
    /// For each of its calls.
    pub limits: Limits,
    /// A JSON object for the plugin itself.
    pub settings: Option<String>,
    /// The only file that may have this name, in hex.
    pub sha256: Option<String>,
    /// If there are any, one of them must have signed it.
    pub trusted_keys: Vec<TrustedKey>,
    /// For all of its calls.
    pub grants: Grants,
}

impl PluginConfig {
    pub(crate) fn pins(&self, digest: &str) -> bool {
        self.sha256.as_ref().is_some_and(|pin| pin.eq_ignore_ascii_case(digest))
    }
}

/// Where a plugin came from.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Origin {
    /// The binary.
    Bundled,
    /// The plugin folder.
    File(PathBuf),
}

impl fmt::Display for Origin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Bundled => f.pad("bundled"),
            Self::File(path) => f.pad(&path.to_string_lossy().replace(char::is_control, "?")),
        }
    }
}
