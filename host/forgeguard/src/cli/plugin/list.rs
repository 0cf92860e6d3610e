//! `forgeguard plugin list`.

use std::io::{self, Write};

use clap::Args;
use forgeguard_core::Plugin;
use forgeguard_sandbox::{Entry, Origin, Refused, digest};
use serde::Deserialize;
use serde_json::{Value, json};

use super::installed::Place;
use crate::cli::terminal::write_table;
use crate::plugins::{self, Tools};

/// What each bundled plugin says about itself, so that listing them compiles none. A test keeps it true.
const INDEX: &str = include_str!("../../../../../plugins/index.json");

#[derive(Deserialize)]
struct Indexed {
    name: String,
    version: String,
    description: String,
    roles: Vec<String>,
    needs: Vec<String>,
    order: i32,
    tools: Vec<String>,
}

#[derive(Args)]
pub(in crate::cli) struct List {
    #[command(flatten)]
    place: Place,
    /// Print a JSON array
    #[arg(long)]
    json: bool,
}

impl List {
    pub(super) async fn run(self) -> anyhow::Result<()> {
        let (config, index) = (self.place.config()?, serde_json::from_str::<Vec<Indexed>>(INDEX)?);
        let mut registry = plugins::load_what_loads(&config, Tools::Listed(&[])).await?.registry;
        // A drop-in that takes a bundled plugin's name or tool is refused only if that plugin is loaded.
        let rivals = index
            .iter()
            .filter(|bundled| registry.entries.iter().any(|entry| bundled.clashes_with(entry)));
        let rivals: Vec<_> = rivals.map(|bundled| bundled.name.as_str()).collect();
        if !rivals.is_empty() {
            registry = plugins::load_what_loads(&config, Tools::Listed(&rivals)).await?.registry;
        }
        let is_loaded = |name| registry.named(name).any(|entry| entry.origin == Origin::Bundled);
        let unloaded =
            index.iter().filter(|bundled| !is_loaded(&bundled.name)).filter_map(Indexed::as_json);
        let mut rows: Vec<_> = unloaded.chain(registry.entries.iter().map(as_json)).collect();
        rows.sort_by_key(|row| (row["order"].as_i64(), row["name"].as_str().map(str::to_owned)));
        rows.extend(registry.refused.iter().map(failed));
        if self.json {
            writeln!(io::stdout(), "{:#}", json!(rows))?;
        } else {
            write_table(
                ["ORDER", "NAME", "VERSION", "ROLES", "NEEDS", "FROM", "DESCRIPTION"],
                rows.iter().map(cells),
            )?;
        }
        plugins::check_names(&config, &registry)?;
        let refused: Vec<_> = registry.refused.iter().map(ToString::to_string).collect();
        anyhow::ensure!(refused.is_empty(), "not loaded:\n  {}", refused.join("\n  "));
        Ok(())
    }
}

impl Indexed {
    fn clashes_with(&self, entry: &Entry) -> bool {
        let has_tool = entry.tools.iter().any(|tool| self.tools.contains(&tool.name));
        entry.origin != Origin::Bundled && (entry.plugin.about().name == self.name || has_tool)
    }

    /// `None` if this build has left the plugin out.
    fn as_json(&self) -> Option<Value> {
        let Self { name, version, description, roles, needs, order, .. } = self;
        let sha256 = digest(plugins::bundled().iter().find(|plugin| plugin.name == name)?.bytes);
        Some(json!({
                        "name": name, "version": version, "description": description, "roles": roles, "needs": needs,
                        "order": order, "enabled": true, "cause": null, "file": null, "sha256": sha256,
        }))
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
        "cause": (!entry.enabled).then(|| format!("is disabled under [plugins.{}]", about.name)),
        "file": file,
        "sha256": entry.digest,
    })
}

/// It goes by its file's name, and has no order.
fn failed(Refused { origin, cause, .. }: &Refused) -> Value {
    let file = origin.to_string();
    let name = std::path::Path::new(&file).file_stem().unwrap_or_default().to_string_lossy();
    json!({
        "name": name, "version": "", "description": "", "roles": [], "needs": [], "order": null,
        "enabled": false, "cause": cause.to_string(), "file": file, "sha256": null,
    })
}

fn cells(row: &Value) -> [String; 7] {
    ["order", "name", "version", "roles", "needs", "file", "description"].map(|key| {
        match &row[key] {
            Value::Null if key == "order" => "failed".to_owned(),
            _ if key == "description" && row["enabled"] == false => {
                format!("It {}", row["cause"].as_str().unwrap_or_default())
            }
            _ if key == "order" && row["enabled"] == false => "off".to_owned(),
            Value::Null => "bundled".to_owned(),
            Value::Array(words) => {
                words.iter().filter_map(Value::as_str).collect::<Vec<_>>().join(",")
            }
            value => value.as_str().map_or_else(|| value.to_string(), str::to_owned),
        }
    })
}
