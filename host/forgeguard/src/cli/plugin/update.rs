//! `forgeguard plugin update`.

use std::io::{self, Write};

use anyhow::Context;
use clap::Args;
use forgeguard_core::{About, Plugin};
use forgeguard_sandbox::{Origin, WasmPlugin, digest};

use super::add::install;
use super::installed::{Installed, Place};
use super::source;
use crate::Error;
use crate::config::Config;
use crate::plugins::Loader;

#[derive(Args)]
pub(in crate::cli) struct Update {
    /// The plugin
    name: String,
    /// Take the new version even if it has roles or needs that the old one has not
    #[arg(long)]
    force: bool,
    #[command(flatten)]
    place: Place,
}

impl Update {
    pub(super) async fn run(self) -> anyhow::Result<()> {
        let report = self.update(&self.place.config()?).await;
        Ok(writeln!(
            io::stdout(),
            "{}",
            report.with_context(|| format!("cannot update `{}`", self.name))?
        )?)
    }

    async fn update(&self, config: &Config) -> anyhow::Result<String> {
        let (loader, name) = (Loader::new(config)?, &self.name);
        let installed = Installed::load(config, &loader.setup).await?;
        let (path, old) = installed.find(name)?;
        let source = source::read(&path)?;
        let bytes = source.fetch().await.with_context(|| format!("cannot fetch {source}"))?;
        let pin = digest(&bytes);
        if old.is_some_and(|old| old.digest == pin) {
            return Ok(format!("`{name}` is up to date."));
        }
        let plugin =
            WasmPlugin::load(&loader.setup.sandbox, bytes.clone(), &Origin::File(path.clone()))
                .await;
        let plugin = plugin.map_err(|cause| anyhow::anyhow!("{source} {cause}"))?;
        anyhow::ensure!(
            plugin.about().name == *name,
            "{source} now holds the plugin `{}`",
            plugin.about().name
        );
        let had = old.map(|old| powers(old.plugin.about())).unwrap_or_default();
        let gained: Vec<_> =
            powers(plugin.about()).into_iter().filter(|power| !had.contains(power)).collect();
        if !gained.is_empty() && !self.force {
            let error =
                Error::config(format_args!("the new version adds {}", gained.join(" and ")));
            return Err(error.help("--force takes it all the same").into());
        }
        install(config, loader, installed.files, plugin, &bytes, &path).await?;
        Ok(format!("Updated `{name}` from {source}.\nsha256 = \"{pin}\""))
    }
}

fn powers(about: &About) -> Vec<String> {
    let roles = about.roles.iter().map(|role| format!("the role `{}`", role.name()));
    roles.chain(about.needs.iter().map(|need| format!("the need `{}`", need.name()))).collect()
}
