//! `forgeguard tool list` and `forgeguard tool call`.

use std::io::{self, Write};
use std::process::ExitCode;

use clap::Subcommand;
use forgeguard_core::{Plugin, ToolSpec};
use forgeguard_runner::suggest;
use forgeguard_sandbox::{Entry, Registry};
use serde_json::{Value, json};

use super::{logging, terminal};
use crate::config::Config;
use crate::options::Options;
use crate::plugins::{self, Loaded, Tools};
use crate::{Error, Runtime};

#[derive(Subcommand)]
pub(super) enum Command {
    /// List the tools, and what each still needs.
    List {
        /// Print a JSON array, with each tool's schema
        #[arg(long)]
        json: bool,
        #[command(flatten)]
        options: Box<Options>,
    },
    /// Call one, and print its result as JSON. The status is 1 if that is an error.
    Call {
        /// The tool
        name: String,
        /// Its arguments, as a JSON object
        #[arg(default_value = "{}")]
        arguments: String,
        /// Approve the call if the config says to ask
        #[arg(long, short)]
        yes: bool,
        #[command(flatten)]
        options: Box<Options>,
    },
}

impl Command {
    pub(super) async fn run(self) -> anyhow::Result<ExitCode> {
        match self {
            Self::List { json, options } => {
                let (_, loaded) = load(Config::load(*options)?).await?;
                list(&loaded.registry, json)?;
                Ok(ExitCode::SUCCESS)
            }
            Self::Call { name, arguments, yes, options } => {
                let (config, loaded) = load(Config::load(*options)?).await?;
                let runtime = Runtime::assemble(&config, &loaded, None, terminal::approver(yes))?;
                let mut output = runtime.0.call_tool(&name, &arguments).await;
                output.meta.clear();
                writeln!(io::stdout(), "{}", json!(output))?;
                Ok(ExitCode::from(u8::from(output.is_error)))
            }
        }
    }
}

/// For a command that runs tools. Rules for a tool that does not exist would guard nothing.
pub(super) async fn load(config: Config) -> Result<(Config, Loaded), Error> {
    logging::start_as_told(&config.options);
    let loaded = plugins::load(&config, Tools::All).await?;
    loaded.announce();
    let names = || tools(&loaded.registry).map(|(_, tool)| tool.name.as_str());
    if let Some(name) = config.options.tools.keys().find(|name| names().all(|known| known != *name))
    {
        let error = config
            .source
            .error_at(&["tools", name], format_args!("no plugin offers a tool named {name:?}"));
        return Err(suggest(error, name, names()));
    }
    Ok((config, loaded))
}

fn tools(registry: &Registry) -> impl Iterator<Item = (&Entry, &ToolSpec)> {
    registry.enabled().flat_map(|entry| entry.tools.iter().map(move |tool| (entry, tool)))
}

fn list(registry: &Registry, as_json: bool) -> io::Result<()> {
    let lack = |entry: &Entry| entry.plugin.missing_grant().map(|flag| format!("needs {flag}"));
    if !as_json {
        let row = |(entry, tool): (&Entry, &ToolSpec)| {
            [
                tool.name.clone(),
                entry.plugin.about().name.clone(),
                lack(entry).unwrap_or("ready".into()),
                tool.description.clone(),
            ]
        };
        return terminal::write_table(
            ["NAME", "PLUGIN", "STATE", "DESCRIPTION"],
            tools(registry).map(row),
        );
    }
    let describe = |(entry, tool): (&Entry, &ToolSpec)| {
        json!({
            "name": tool.name,
            "description": tool.description,
            "parameters": serde_json::from_str::<Value>(&tool.parameters).ok(),
            "plugin": entry.plugin.about().name,
            "needs": entry.plugin.about().needs,
            "available": lack(entry).is_none(),
            "reason": lack(entry),
        })
    };
    writeln!(io::stdout(), "{:#}", tools(registry).map(describe).collect::<Value>())
}
