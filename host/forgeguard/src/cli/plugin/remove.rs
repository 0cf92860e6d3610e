//! `forgeguard plugin remove`.

use std::io::{self, Write};

use anyhow::Context;
use clap::Args;

use super::installed::{Installed, Place};
use super::source;
use crate::plugins::{self, Loader};

#[derive(Args)]
pub(in crate::cli) struct Remove {
    /// The plugin
    name: String,
    #[command(flatten)]
    place: Place,
}

impl Remove {
    pub(super) async fn run(self) -> anyhow::Result<()> {
        let (config, name) = (self.place.config()?, &self.name);
        let (path, _) = Installed::load(&config, &Loader::new(&config)?.setup).await?.find(name)?;
        std::fs::remove_file(&path).with_context(|| format!("cannot remove {}", path.display()))?;
        source::forget(&path)?;
        writeln!(io::stdout(), "Removed `{name}`, which was {}.", path.display())?;
        let has_other_use = config.plugins.installable.contains_key(name)
            || plugins::bundled().iter().any(|bundled| bundled.name == name);
        if config.plugins.tables.contains_key(name) && !has_other_use {
            writeln!(
                io::stdout(),
                "Nothing starts with your config until you take [plugins.{name}] out of it."
            )?;
        }
        Ok(())
    }
}
