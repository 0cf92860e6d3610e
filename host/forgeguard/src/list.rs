//! `forgeguard plugin list`.

use std::io::{self, Write};
use std::path::PathBuf;

use clap::Args;
use forgeguard_core::Plugin;
use forgeguard_sandbox::{Entry, Origin, Registry};
use serde_json::{Value, json};

use crate::config::Config;
use crate::options::Options;
use crate::{logging, plugins};

#[derive(Args)]
pub(crate) struct List {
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
    pub(crate) async fn run(self) -> anyhow::Result<()> {
        logging::start(tracing::Level::INFO);
        let config = Config::load(Options::for_plugins(self.config, self.plugins))?;
        let registry = plugins::load(&config).await?;
        if self.json {
            writeln!(
                io::stdout(),
                "{:#}",
                registry.entries.iter().map(as_json).collect::<Value>()
            )?;
        } else {
            write_table(&registry)?;
        }
        let refused: Vec<_> = registry.refused.iter().map(ToString::to_string).collect();
        anyhow::ensure!(refused.is_empty(), "not loaded:\n  {}", refused.join("\n  "));
        Ok(())
    }
}

fn roles(entry: &Entry) -> Vec<&'static str> {
    entry.plugin.about().roles.iter().map(|role| role.name()).collect()
}

fn as_json(entry: &Entry) -> Value {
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
        "order": about.order,
        "enabled": entry.enabled,
        "file": file,
        "sha256": entry.digest,
    })
}

fn write_table(registry: &Registry) -> io::Result<()> {
    let row = |entry: &Entry| {
        let about = entry.plugin.about();
        let order = if entry.enabled { about.order.to_string() } else { "off".to_owned() };
        let (name, version) = (about.name.clone(), about.version.clone());
        [
            order,
            name,
            version,
            roles(entry).join(","),
            entry.origin.to_string(),
            about.description.clone(),
        ]
    };
    let head = ["ORDER", "NAME", "VERSION", "ROLES", "FROM", "DESCRIPTION"].map(String::from);
    let rows: Vec<_> = std::iter::once(head).chain(registry.entries.iter().map(row)).collect();
    let width =
        |column: usize| rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0);
    for row in &rows {
        let cells =
            row.iter().enumerate().map(|(column, cell)| format!("{cell:0$}  ", width(column)));
        writeln!(io::stdout(), "{}", cells.collect::<String>().trim_end())?;
    }
    Ok(())
}
