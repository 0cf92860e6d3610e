//! The plugin folder, as `add`, `update` and `remove` see it.

use std::path::PathBuf;

use clap::Args;
use forgeguard_core::Plugin;
use forgeguard_sandbox::{Entry, Listing, Origin, Registry, Setup, Trust};
use forgeguard_tools::suggest;

use crate::Error;
use crate::cli::logging;
use crate::config::Config;
use crate::options::Options;
use crate::plugins;

#[derive(Args)]
pub(super) struct Place {
    /// The folder of drop-in plugins [default: ./plugins]
    #[arg(long, value_name = "DIR")]
    plugins: Option<PathBuf>,
    /// A TOML file of settings, which the plugins must agree with
    #[arg(long, value_name = "PATH")]
    config: Option<PathBuf>,
}

impl Place {
    /// Also starts the log.
    pub(super) fn config(&self) -> Result<Config, Error> {
        logging::start(tracing::Level::INFO);
        Config::load(Options {
            config: self.config.clone(),
            plugins_dir: self.plugins.clone(),
            ..Options::default()
        })
    }
}

/// Every drop-in, whatever the config says. It may already pin a new version, and would then hide the old one.
pub(super) struct Installed {
    pub(super) files: Listing,
    pub(super) registry: Registry,
}

impl Installed {
    pub(super) async fn load(config: &Config, setup: &Setup) -> anyhow::Result<Self> {
        let files = if plugins::folder(config).exists() {
            plugins::list_folder(config)?
        } else {
            Listing::default()
        };
        let setup = Setup { configs: Default::default(), trust: Trust::All, ..setup.clone() };
        Ok(Self { registry: Registry::load(&setup, &[], &files).await?, files })
    }

    /// The file of the plugin with this name, and the plugin. A file that does not load goes by its own name.
    pub(super) fn find(&self, name: &str) -> Result<(PathBuf, Option<&Entry>), Error> {
        if let Some(entry @ Entry { origin: Origin::File(path), .. }) =
            self.registry.named(name).next()
        {
            return Ok((path.clone(), Some(entry)));
        }
        let broken = self.registry.refused.iter().find_map(|file| match &file.origin {
            Origin::File(path) if path.file_stem().is_some_and(|stem| stem == name) => Some(path),
            _ => None,
        });
        broken.map(|path| (path.clone(), None)).ok_or_else(|| {
            let error = Error::config(format_args!("no drop-in plugin is named {name:?}"));
            match plugins::bundled().iter().any(|bundled| bundled.name == name) {
                true => error.help(format_args!(
                    "that one is bundled, and `enabled = false` under [plugins.{name}] turns it off"
                )),
                false => suggest(
                    error,
                    name,
                    self.registry.entries.iter().map(|entry| &*entry.plugin.about().name),
                ),
            }
        })
    }
}
