//! `forgeguard plugin update`.

use std::io::{self, Write};

use anyhow::Context;
use clap::Args;
use forgeguard_core::{About, Plugin};
use forgeguard_sandbox::{Origin, WasmPlugin, digest, is_signed, read};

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
    /// Take the new version even if it has more roles or needs than the old one, or is less well vouched for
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
        let (source, was_pinned) = source::read(&path)?;
        let bytes = source.fetch().await.with_context(|| format!("cannot fetch {source}"))?;
        let pin = digest(&bytes);
        let is_same = old.is_some_and(|old| old.digest == pin);
        let plugin =
            WasmPlugin::load(&loader.setup.sandbox, bytes.clone(), &Origin::File(path.clone()))
                .await;
        let plugin = plugin.map_err(|cause| anyhow::anyhow!("{source} {cause}"))?;
        anyhow::ensure!(
            plugin.about().name == *name,
            "{source} now holds the plugin `{}`",
            plugin.about().name
        );
        let is_vouched_for = config
            .plugins
            .tables
            .get(name)
            .is_some_and(|table| table.sha256.is_some() || !table.trusted_keys.is_empty());
        let was_vouched_for = was_pinned || read(&path).is_ok_and(|bytes| is_signed(&bytes));
        let had = old.map(|old| powers(old.plugin.about())).unwrap_or_default();
        let gained: Vec<_> =
            powers(plugin.about()).into_iter().filter(|power| !had.contains(power)).collect();
        let doubt = match old {
            None => Some("the old version does not load, and so cannot be compared".to_owned()),
            Some(_) if was_vouched_for && !is_vouched_for && !is_same => {
                Some("the old version was pinned or signed, and no --config has the new one's `sha256` or `trusted_keys`".to_owned())
            }
            Some(_) => (!gained.is_empty()).then(|| format!("the new version adds {}", gained.join(" and "))),
        };
        if let Some(doubt) = doubt.filter(|_| !self.force) {
            return Err(Error::config(doubt).help("--force takes the new one all the same").into());
        }
        install(config, loader, installed.files, plugin, &bytes, &path).await?;
        Ok(match is_same {
            true => format!("`{name}` is up to date."),
            false => format!("Updated `{name}` from {source}.\nsha256 = \"{pin}\""),
        })
    }
}

fn powers(about: &About) -> Vec<String> {
    let roles = about.roles.iter().map(|role| format!("the role `{}`", role.name()));
    roles.chain(about.needs.iter().map(|need| format!("the need `{}`", need.name()))).collect()
}
