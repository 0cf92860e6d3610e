//! `forgeguard plugin list`.

use std::io::{self, Write};
use std::path::PathBuf;

use clap::Args;
use forgeguard_core::Plugin;
use forgeguard_sandbox::{Entry, Origin};
use serde_json::{Value, json};

use crate::cli::logging;
use crate::cli::terminal::write_table;
use crate::config::Config;
use crate::options::Options;
use crate::plugins::{self, Tools};

#[derive(Args)]
pub(in crate::cli) struct List {
    /// The folder of drop-in plugins [default: ./plugins]
    #[arg(long, value_name = "DIR")]
    plugins: Option<PathBuf>,
    /// A TOML file of settings, which flags override
    #[arg(long, value_name = "PATH")]
    config: Option<PathBuf>,
    /// Print a JSON array
    #[arg(long)]
    json: bool,
}

impl List {
    pub(super) async fn run(self) -> anyhow::Result<()> {
        logging::start(tracing::Level::INFO);
        let mut flags = Options::default();
        (flags.config, flags.plugins_dir) = (self.config, self.plugins);
        let registry =
            plugins::load_what_loads(&Config::load(flags)?, Tools::AllNow).await?.registry;
        if self.json {
            writeln!(
                io::stdout(),
                "{:#}",
                registry.entries.iter().map(as_json).collect::<Value>()
            )?;
        } else {
            write_table(
                ["ORDER", "NAME", "VERSION", "ROLES", "FROM", "DESCRIPTION"],
                registry.entries.iter().map(row),
            )?;
        }
        let refused: Vec<_> = registry.refused.iter().map(ToString::to_string).collect();
        anyhow::ensure!(refused.is_empty(), "not loaded:\n  {}", refused.join("\n  "));
        Ok(())
    }
}

pub(super) fn roles(entry: &Entry) -> Vec<&'static str> {
    entry.plugin.about().roles.iter().map(|role| role.name()).collect()
}

pub(super) fn as_json(entry: &Entry) -> Value {
    let about = entry.plugin.about();
    let file = match &entry.origin {
        Origin::Bundled => None,
        Origin::File(path) => Some(path.to_string_lossy()),
    };
    json!({
        "name": about.name,
        "version": about.version,
        "description": about.description,
        "roles": roles(entry),
        "needs": about.needs,
        "order": about.order,
        "enabled": entry.enabled,
        "file": file,
        "sha256": entry.digest,
    })
}

fn row(entry: &Entry) -> [String; 6] {
    let about = entry.plugin.about();
    let order = if entry.enabled { about.order.to_string() } else { "off".to_owned() };
    [
        order,
        about.name.clone(),
        about.version.clone(),
        roles(entry).join(","),
        entry.origin.to_string(),
        about.description.clone(),
    ]
}
