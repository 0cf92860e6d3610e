//! `forgeguard session`.

use std::io::{self, IsTerminal, Write};
use std::num::NonZeroU16;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, bail};
use clap::{Args, Subcommand};
use forgeguard_runner::{Changes, Found, Obstacle, Sessions, Summary, Undone};
use serde_json::json;

use super::terminal::{inert, write_table};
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
    /// Show what a session's last task has changed in the files, as a patch.
    Diff { name: String },
    /// Take those changes back. Again, it takes back the task before.
    Undo {
        name: String,
        /// Undo what can be undone, even if some files cannot, such as those that you have changed since
        #[arg(long)]
        partial: bool,
    },
    /// Remove a session.
    Delete { name: String },
    /// Remove the old sessions, with their copies for undo, and print their names.
    Prune {
        /// Keep those that were used in this many days
        #[arg(long, value_name = "N")]
        days: NonZeroU16,
    },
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
            Command::Diff { name } => sessions.changes(&name)?.as_ref().map_or(Ok(()), diff)?,
            Command::Undo { name, partial } => {
                let changes = sessions.changes(&name)?;
                undo(
                    changes.with_context(|| format!("session `{name}` has no changes to undo"))?,
                    partial,
                )?;
            }
            Command::Delete { name } => sessions.delete(&name)?,
            Command::Prune { days } => {
                let mut removed = Vec::new();
                let pruned =
                    sessions.prune(Duration::from_hours(24 * u64::from(days.get())), &mut removed);
                removed.iter().try_for_each(|name| writeln!(io::stdout(), "{name}"))?;
                pruned?;
            }
        }
        Ok(())
    }
}

fn diff(changes: &Changes) -> anyhow::Result<()> {
    let mut output = io::stdout();
    for patch in changes.diff() {
        let patch = if output.is_terminal() { inert(&patch?) } else { patch? };
        output.write_all(patch.as_bytes())?;
    }
    Ok(())
}

fn undo(changes: Changes, may_be_partial: bool) -> anyhow::Result<()> {
    let Undone { restored, removed, obstacles, shared_folders, copies } =
        changes.undo(may_be_partial)?;
    let explain = |Obstacle { path, cause }: &Obstacle| format!("{path:?}: {cause}");
    if !obstacles.is_empty() && !may_be_partial {
        let list: Vec<_> = obstacles.iter().map(explain).collect();
        bail!(
            "nothing is undone, because of these paths:\n  {}\n  help: pass --partial to leave them alone and undo the rest",
            list.join("\n  ")
        );
    }
    let mut output = io::stdout();
    restored.iter().try_for_each(|path| writeln!(output, "restored {path:?}"))?;
    removed.iter().try_for_each(|path| writeln!(output, "removed  {path:?}"))?;
    obstacles.iter().try_for_each(|obstacle| writeln!(output, "left     {}", explain(obstacle)))?;
    for path in shared_folders {
        writeln!(output, "left     {path:?}: it holds files that are yours, or are not covered")?;
    }
    Ok(copies.map_or(Ok(()), |folder| {
        writeln!(io::stderr(), "The files as they were before this undo are in {folder:?}.")
    })?)
}
