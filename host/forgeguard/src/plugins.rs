//! Loads the bundled plugins and the drop-ins as the config says.

use std::path::{Path, PathBuf};

use anyhow::Context;
use etcetera::BaseStrategy;
use forgeguard_core::{Plugin, ToolSpec};
use forgeguard_sandbox::{Bundled, Entry, Registry, RegistryError, Sandbox};

use crate::config::{Config, ConfigError};

const BUNDLED: &[Bundled] = include!(concat!(env!("OUT_DIR"), "/bundled.rs"));
const DEFAULT_FOLDER: &str = "plugins";

/// The bundled plugins alone, as they come.
pub(crate) async fn bundled() -> anyhow::Result<Registry> {
    Ok(Registry::load(&sandbox()?, BUNDLED, None, &Default::default()).await?)
}

/// A broken drop-in is left out, unless the config names it: then the operator counts on it.
pub(crate) async fn load(config: &Config) -> anyhow::Result<Registry> {
    let tables = &config.options.plugins;
    let default_folder = Some(Path::new(DEFAULT_FOLDER)).filter(|folder| folder.is_dir());
    let folder = config.options.plugins_dir.as_deref().or(default_folder);
    let configs =
        tables.iter().map(|(name, table)| (name.get_ref().clone(), table.into())).collect();
    let loaded = Registry::load(&sandbox()?, BUNDLED, folder, &configs).await;
    let registry = loaded.map_err(|error| {
        let table = match &error {
            RegistryError::Plugin { name, .. } => tables.keys().find(|key| key.get_ref() == name),
            RegistryError::Folder { .. } => None,
        };
        table.map_or_else(|| ConfigError::new(&error), |key| config.error_at(key.span(), &error))
    })?;

    if let Some(missing) =
        tables.keys().find(|name| registry.named(name.get_ref()).next().is_none())
    {
        let name = missing.get_ref();
        let error =
            config.error_at(missing.span(), format_args!("no plugin named {name:?} is loaded"));
        let names = registry.entries.iter().map(|entry| entry.plugin.about().name.as_str());
        return Err(registry
            .refused
            .iter()
            .fold(error.suggest(name, names), ConfigError::help)
            .into());
    }
    for (name, _) in tables.iter().filter(|(_, table)| table.settings.is_some()) {
        if !registry.named(name.get_ref()).any(|entry| entry.enabled) {
            let message =
                format_args!("plugin `{name}` is disabled, so its settings would do nothing");
            return Err(config.error_at(name.span(), message).into());
        }
    }
    Ok(registry)
}

/// The tool of this name, from the first enabled plugin that offers one.
pub(crate) async fn tool(registry: &Registry, name: &str) -> anyhow::Result<ToolSpec> {
    for Entry { plugin, .. } in registry.entries.iter().filter(|entry| entry.enabled) {
        let tools =
            plugin.tools().await.with_context(|| format!("plugin `{}`", plugin.about().name))?;
        if let Some(tool) = tools.into_iter().find(|tool| tool.name == name) {
            return Ok(tool);
        }
    }
    Err(ConfigError::new(format_args!("no enabled plugin offers the `{name}` tool")).into())
}

fn sandbox() -> anyhow::Result<Sandbox> {
    Ok(Sandbox::new(cache_dir().as_deref())?)
}

fn cache_dir() -> Option<PathBuf> {
    Some(etcetera::choose_base_strategy().ok()?.cache_dir().join("forgeguard").join("compiled"))
}
