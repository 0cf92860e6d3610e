//! Loads the bundled plugins and the drop-ins as the config says.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use etcetera::BaseStrategy;
use forgeguard_core::Plugin;
use forgeguard_runner::{Audit, Error, ErrorKind, suggest};
use forgeguard_sandbox::{
    Bundled, Grants, Origin, PluginConfig, Registry, RegistryError, Sandbox, Secrets, Setup,
};

use crate::config::{Config, mistake};

const GUARDRAILS: &[Bundled] = include!(concat!(env!("OUT_DIR"), "/bundled.rs"));
const TOOLBOX: &[Bundled] = include!(concat!(env!("OUT_DIR"), "/toolbox.rs"));
const DEFAULT_FOLDER: &str = "plugins";

/// The bundled tools and filters to compile, besides those that the config names.
#[derive(Clone, Copy)]
pub(crate) enum Tools {
    All,
    Only(&'static [&'static str]),
}

/// The plugins, and the authority that they were loaded with.
pub(crate) struct Loaded {
    pub(crate) registry: Registry,
    /// Of all plugins together.
    pub(crate) grants: Grants,
    secrets: Arc<Secrets>,
}

/// A broken drop-in is left out, unless the config names it: then the operator counts on it.
pub(crate) async fn load(config: &Config, tools: Tools) -> Result<Loaded, Error> {
    let (options, configs, tool_grants) =
        (&config.options, configs(config)?, config.tool_grants()?);
    let grants = configs.values().fold(tool_grants.clone(), |all, plugin| all.and(&plugin.grants));
    let default_folder = Some(Path::new(DEFAULT_FOLDER)).filter(|folder| folder.is_dir());
    let folder = options.plugins_dir.as_deref().or(default_folder);
    let is_exposed = |folder: &Path| grants.is_in_workspace(folder) || grants.lets_change(folder);
    let needs_pins = options.plugins_dir.is_none() && folder.is_some_and(is_exposed);
    for path in [options.plugins_dir.as_deref(), options.config.as_deref()]
        .into_iter()
        .flatten()
        .filter(|path| grants.lets_change(path))
    {
        tracing::warn!("tools may write to {}; look at it before the next start", path.display());
    }
    let cache = cache_dir(config);
    if let Some(cache) = cache.as_ref().filter(|cache| grants.lets_change(cache)) {
        let error = mistake(format_args!(
            "a write grant covers {}, which holds native code",
            cache.display()
        ));
        return Err(error.help("grant a narrower folder, or move the cache with --cache-dir"));
    }

    let is_wanted = |plugin: &&Bundled| match tools {
        Tools::All => true,
        Tools::Only(names) => names.contains(&plugin.name) || configs.contains_key(plugin.name),
    };
    let bundled = GUARDRAILS.iter().chain(TOOLBOX.iter().filter(is_wanted)).copied().collect();
    let setup = Setup {
        bundled,
        folder,
        needs_pins,
        configs,
        tool_grants,
        secrets: config.secrets()?.into(),
    };
    let sandbox =
        Sandbox::new(cache.as_deref()).map_err(|error| Error::new(ErrorKind::Plugin, error))?;
    let registry = Registry::load(&sandbox, &setup).await.map_err(|error| match &error {
        RegistryError::Plugin { name, .. } => config.error_at_plugin(name, &error),
        RegistryError::Folder { .. } => mistake(&error),
    })?;
    check_names(config, &registry)?;
    Ok(Loaded { registry, grants, secrets: setup.secrets })
}

fn configs(config: &Config) -> Result<BTreeMap<String, PluginConfig>, Error> {
    let mut configs = BTreeMap::new();
    for (name, table) in &config.options.plugins {
        let own = PluginConfig {
            disabled: table.enabled == Some(false),
            order: table.order,
            limits: table.limits(),
            settings: table
                .settings
                .as_ref()
                .map(|settings| serde_json::json!(settings).to_string()),
            sha256: table.sha256.clone(),
            grants: config.plugin_grants(name, table)?,
        };
        configs.insert(name.clone(), own);
    }
    for name in config.options.secrets.values().filter_map(|secret| secret.plugin.clone()) {
        configs.entry(name).or_default();
    }
    Ok(configs)
}

fn check_names(config: &Config, registry: &Registry) -> Result<(), Error> {
    let unknown = |name: &str, keys: &[&str]| {
        let error =
            config.source.error_at(keys, format_args!("no plugin named {name:?} is loaded"));
        let names = registry.entries.iter().map(|entry| entry.plugin.about().name.as_str());
        registry.refused.iter().fold(suggest(error, name, names), Error::help)
    };
    for (name, table) in &config.options.plugins {
        if registry.named(name).next().is_none() {
            return Err(unknown(name, &["plugins", name]));
        }
        if table.settings.is_some() && !registry.named(name).any(|entry| entry.enabled) {
            return Err(config.error_at_plugin(
                name,
                format_args!("plugin `{name}` is disabled, so its settings would do nothing"),
            ));
        }
    }
    for (variable, secret) in &config.options.secrets {
        if let Some(name) =
            secret.plugin.as_ref().filter(|name| registry.named(name).next().is_none())
        {
            return Err(unknown(name, &["secrets", variable, "plugin"]));
        }
    }
    Ok(())
}

impl Loaded {
    /// A drop-in shapes the calls that are run, so the operator sees exactly which ones do.
    pub(crate) fn announce(&self) {
        for entry in self.registry.enabled().filter(|entry| entry.origin != Origin::Bundled) {
            let name = &entry.plugin.about().name;
            tracing::info!("plugin `{name}` from {}, sha256:{}", entry.origin, entry.digest);
        }
        for refused in &self.registry.refused {
            tracing::warn!("not loaded: {refused}");
        }
    }

    pub(crate) fn audit(&self, config: &Config) -> Result<Option<Audit>, Error> {
        let has_bodies = config.options.audit_bodies;
        let Some(path) = &config.options.audit_log else {
            return if has_bodies {
                Err(mistake("--audit-bodies needs --audit-log"))
            } else {
                Ok(None)
            };
        };
        if self.grants.lets_change(path) {
            return Err(mistake(format_args!(
                "a write grant covers the audit log {}",
                path.display()
            ))
            .help("keep the log outside the granted folders"));
        }
        let opened = Audit::open(path, has_bodies, &self.registry, Arc::clone(&self.secrets));
        opened.map(Some).map_err(|cause| {
            mistake(format_args!("cannot open the audit log {}: {cause}", path.display()))
        })
    }
}

fn cache_dir(config: &Config) -> Option<PathBuf> {
    let default = || Some(etcetera::choose_base_strategy().ok()?.cache_dir().join("forgeguard"));
    std::path::absolute(config.options.cache_dir.clone().or_else(default)?.join("compiled")).ok()
}
