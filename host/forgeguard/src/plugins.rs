//! Loads the bundled plugins and the drop-ins as the config says.

use std::path::{Path, PathBuf};

use etcetera::BaseStrategy;
use forgeguard_core::Plugin;
use forgeguard_sandbox::{Bundled, Registry, RegistryError, Sandbox};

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
    Ok(registry)
}

fn sandbox() -> anyhow::Result<Sandbox> {
    Ok(Sandbox::new(cache_dir().as_deref())?)
}

fn cache_dir() -> Option<PathBuf> {
    Some(etcetera::choose_base_strategy().ok()?.cache_dir().join("forgeguard").join("compiled"))
}
