//! `forgeguard tool list` and `forgeguard tool call`.

use std::io::{self, Write};
use std::process::ExitCode;
use std::sync::Arc;

use clap::Subcommand;
use forgeguard_tools::{ToolEntry, Toolbox, UnmatchedRule, suggest};
use serde_json::{Value, json};

use super::signals::Stop;
use super::{logging, person, terminal};
use crate::config::Config;
use crate::options::Options;
use crate::plugins::{self, Loaded, Tools};
use crate::{Error, ErrorKind};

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
        /// Approve the call or its command if the config says to ask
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
                list(&toolbox(Config::load(*options)?).await?.tools(), json)?;
                Ok(ExitCode::SUCCESS)
            }
            Self::Call { name, arguments, yes, options } => {
                let environment =
                    toolbox(Config::load(*options)?).await?.environment(person::session(yes));
                let mut stop = Stop::new()?;
                let mut output = tokio::select! {
                    output = environment.call_as_written(&name, &arguments) => output,
                    () = stop.asked() => return Err(Error::new(ErrorKind::Cancelled, "the call was cancelled").into()),
                };
                output.meta.clear();
                writeln!(io::stdout(), "{}", json!(output))?;
                Ok(ExitCode::from(u8::from(output.is_error)))
            }
        }
    }
}

/// Starts the log, and loads every plugin.
pub(super) async fn load(config: &Config) -> Result<Loaded, Error> {
    logging::start_as_told(config);
    plugins::load(config, Tools::All).await.inspect(Loaded::announce)
}

/// The tools for a command that has no model.
pub(super) async fn toolbox(config: Config) -> Result<Arc<Toolbox>, Error> {
    let toolbox = config.toolbox(&load(&config).await?).await?;
    check_rules(&config, &toolbox).map(|()| toolbox)
}

/// Rules for a tool that does not exist would guard nothing.
pub(super) fn check_rules(config: &Config, toolbox: &Toolbox) -> Result<(), Error> {
    if let Some(UnmatchedRule { plugin, error, .. }) = toolbox.idle_plugin_rules().first() {
        return Err(config.error_at_plugin(plugin, error));
    }
    let Some(name) = toolbox.idle_rules().first().copied() else { return Ok(()) };
    let error = config
        .source
        .error_at(&["tools", name], format_args!("no plugin offers a tool named {name:?}"));
    Err(suggest(error, name, toolbox.tools().iter().map(|tool| tool.spec.name.as_str())))
}

fn list(tools: &[ToolEntry], as_json: bool) -> io::Result<()> {
    if !as_json {
        let row = |tool @ ToolEntry { spec, lack, .. }: &ToolEntry| {
            [
                spec.name.clone(),
                tool.place(),
                lack.clone().unwrap_or("ready".into()),
                spec.description.clone(),
            ]
        };
        return terminal::write_table(
            ["NAME", "FROM", "STATE", "DESCRIPTION"],
            tools.iter().map(row),
        );
    }
    let describe = |tool @ ToolEntry { spec, lack, .. }: &ToolEntry| {
        json!({
            "name": spec.name,
            "description": spec.description,
            "parameters": serde_json::from_str::<Value>(&spec.parameters).ok(),
            "plugin": tool.plugin().map(|plugin| &plugin.name),
            "needs": tool.plugin().map_or(&[][..], |plugin| &plugin.needs),
            "available": lack.is_none(),
            "reason": lack,
        })
    };
    writeln!(io::stdout(), "{:#}", tools.iter().map(describe).collect::<Value>())
}
