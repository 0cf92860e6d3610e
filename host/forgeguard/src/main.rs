//! The `forgeguard` command: parses, runs and reports.

mod config;
mod demo;
mod list;
mod logging;
mod options;
mod plugins;
mod serve;

use std::process::ExitCode;

use clap::{CommandFactory, Parser, Subcommand};

use crate::config::ConfigError;
use crate::options::Options;

/// Reliable tool calls from small self-hosted models.
#[derive(Parser)]
#[command(name = "forgeguard", version, propagate_version = true)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Show the guardrails at work on replayed replies. Needs no model.
    Demo,
    /// Serve the OpenAI API in front of a model server, and guard its tool calls.
    Proxy(Box<Options>),
    /// Work with plugins.
    #[command(subcommand)]
    Plugin(PluginCommand),
}

#[derive(Subcommand)]
enum PluginCommand {
    /// List the plugins in running order, and the files that did not load.
    List(list::List),
}

#[tokio::main]
async fn main() -> ExitCode {
    let result = match parse().command {
        Command::Demo => demo::run().await,
        Command::Proxy(options) => serve::run(*options).await,
        Command::Plugin(PluginCommand::List(list)) => list.run().await,
    };
    match result {
        Ok(()) => ExitCode::SUCCESS,
        // Whoever read the output has seen enough.
        Err(error) if is_broken_pipe(&error) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error:#}");
            ExitCode::from(if error.is::<ConfigError>() { 2 } else { 1 })
        }
    }
}

/// Scripts written for Forge expect a bare version number, and `usage:` in the help.
fn parse() -> Cli {
    fn with_template(command: clap::Command) -> clap::Command {
        let template = "{about-with-newline}\nusage: {usage}\n\n{all-args}";
        command.help_template(template).mut_subcommands(with_template)
    }

    let matches = with_template(Cli::command()).try_get_matches();
    match matches.and_then(|matches| clap::FromArgMatches::from_arg_matches(&matches)) {
        Ok(cli) => cli,
        Err(error) if error.kind() == clap::error::ErrorKind::DisplayVersion => {
            println!(env!("CARGO_PKG_VERSION"));
            std::process::exit(0)
        }
        Err(error) => error.exit(),
    }
}

fn is_broken_pipe(error: &anyhow::Error) -> bool {
    let kind = error.downcast_ref().map(std::io::Error::kind);
    kind == Some(std::io::ErrorKind::BrokenPipe)
}
