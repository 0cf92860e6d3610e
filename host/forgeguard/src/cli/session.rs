//! `forgeguard session`.

use std::io::{self, Write};
use std::path::PathBuf;

use clap::{Args, Subcommand};
use forgeguard_runner::{Found, Sessions, Summary};
use serde_json::json;

use super::terminal::write_table;
use crate::Error;
use crate::config::Config;
use crate::options::Options;

#[derive(Args)]
pub(super) struct Arguments {
    #[command(subcommand)]
    command: Command,
    /// The database [default: ~/.local/share/forgeguard/sessions.db]
    #[arg(long, value_name = "PATH", global = true)]
    sessions: Option<PathBuf>,
    /// A TOML file of settings, which flags override
    #[arg(long, value_name = "PATH", global = true)]
    config: Option<PathBuf>,
}

#[derive(Subcommand)]
enum Command {
    /// List the sessions, the most recently used first.
    List {
        /// Print a JSON array
        #[arg(long)]
        json: bool,
    },
    /// Find the lines of all sessions that hold a text, in any case.
    Search {
        text: String,
        /// Print a JSON array
        #[arg(long)]
        json: bool,
    },
    /// Print all that has happened in a session, as JSON.
    Export { name: String },
    /// Remove a session.
    Delete { name: String },
}

impl Arguments {
    pub(super) fn run(self) -> anyhow::Result<()> {
        let flags = Options { config: self.config, sessions: self.sessions, ..Options::default() };
        let path = Config::load(flags)?
            .runs
            .sessions
            .ok_or_else(|| Error::config("there is no home folder, so --sessions is needed"))?;
        let sessions = Sessions::open(&path)?;
        let print = |value: serde_json::Value| writeln!(io::stdout(), "{value:#}");
        match self.command {
            Command::List { json: true } => print(json!(sessions.list()?))?,
            Command::List { json: false } => {
                let row = |Summary { name, updated, finished, task }| {
                    [name, updated, if finished { "finished" } else { "open" }.to_owned(), task]
                };
                write_table(
                    ["NAME", "UPDATED", "STATE", "TASK"],
                    sessions.list()?.into_iter().map(row),
                )?;
            }
            Command::Search { text, json: true } => print(json!(sessions.search(&text)?))?,
            Command::Search { text, json: false } => {
                let row = |Found { session, time, line }| [session, time, line];
                write_table(
                    ["SESSION", "TIME", "LINE"],
                    sessions.search(&text)?.into_iter().map(row),
                )?;
            }
            Command::Export { name } => print(sessions.export(&name)?)?,
            Command::Delete { name } => sessions.delete(&name)?,
        }
        Ok(())
    }
}
