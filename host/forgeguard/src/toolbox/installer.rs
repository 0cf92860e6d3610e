//! Installs a plugin of the config's catalog, once a person has agreed.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, anyhow, ensure};
use forgeguard_authoring::Location;
use forgeguard_core::Plugin;
use forgeguard_sandbox::{Origin, Registry, Setup, ToolSource, WasmPlugin, digest};
use forgeguard_tools::Installable;
use tokio::sync::Mutex;

use crate::plugins;

pub(super) struct Installer {
    pub(super) catalog: BTreeMap<String, Installable>,
    pub(super) registry: Mutex<Registry>,
    pub(super) setup: Setup,
    pub(super) folder: PathBuf,
}

impl Installer {
    /// Nothing is written unless the plugin loads beside the others.
    pub(super) async fn install(&self, name: &str) -> anyhow::Result<Arc<ToolSource>> {
        let Installable { source, sha256, .. } =
            self.catalog.get(name).context("it is not in the config")?;
        let bytes = source.parse::<Location>().map_err(anyhow::Error::msg)?.fetch().await?;
        let (pin, path) = (digest(&bytes), self.folder.join(format!("{name}.wasm")));
        ensure!(
            pin.eq_ignore_ascii_case(sha256),
            "it has the SHA-256 {pin}, and the config pins another"
        );
        ensure!(!path.exists(), "{} exists already", path.display());
        let (origin, refused) = (Origin::File(path.clone()), |cause| anyhow!("it {cause}"));
        let plugin =
            WasmPlugin::load(&self.setup.sandbox, bytes.clone(), &origin).await.map_err(refused)?;
        ensure!(plugin.about().name == name, "it calls itself `{}`", plugin.about().name);

        let mut registry = self.registry.lock().await;
        let mut next = registry.copy();
        next.add(plugin, &bytes, origin, &self.setup).await.map_err(refused)?;
        std::fs::create_dir_all(&self.folder)
            .with_context(|| format!("cannot create {}", self.folder.display()))?;
        crate::files::replace(&path, &bytes)?;
        plugins::announce_changes(&registry, &next);
        *registry = next;
        Ok(Arc::new(registry.named(name).last().context("it did not load")?.into()))
    }
}
