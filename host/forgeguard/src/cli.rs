//! The `forgeguard` command: parses, runs and reports. It is no part of the library's API.

mod backend;
mod capture;
mod check;
mod demo;
pub mod embedded;
mod eval;
mod flags;
mod init;
mod launch;
mod listening;
mod logging;
mod manual;
mod mcp;
mod memory;
mod metrics;
mod person;
mod plugin;
mod reload;
mod replay;
mod run;
mod serve;
mod session;
mod signals;
mod terminal;
mod tls;
mod tool;
mod worker;

use std::ffi::OsString;
use std::io::{Write, stderr, stdout};
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use clap::error::ErrorKind as UsageError;
use clap::{ArgMatches, CommandFactory, FromArgMatches, Parser, Subcommand};

use crate::options::Options;
use crate::{Error, ErrorKind};

/// For the tasks to be dropped, which ends the processes that they hold.
const SHUTDOWN_TIMEOUT: Duration = Duration::from_millis(300);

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
    /// Serve the OpenAI and Anthropic APIs in front of a model server, and guard its tool calls.
    Proxy(Box<Options>),
    /// Run a coding agent on your own model, through a proxy that ends with it.
    Launch(Box<launch::Arguments>),
    /// Save settings for the proxy as a profile.
    Init(init::Arguments),
    /// Check the profiles and this installation, or with --probe, a model.
    Check(check::Arguments),
    /// Have a model carry out a task with sandboxed tools.
    Run(Box<run::Arguments>),
    /// List the tools, or call one.
    #[command(subcommand)]
    Tool(tool::Command),
    /// Offer the tools to an MCP host.
    Mcp(Box<mcp::Arguments>),
    /// Run tools for other machines, over NATS.
    Worker(Box<Options>),
    /// Measure what the guardrails do for a model.
    Eval(Box<eval::Arguments>),
    /// Run captured replies through the plugins, and show what has changed. The status is 1 if any has.
    Replay(Box<replay::Arguments>),
    /// Look into the conversations that `run --session` has kept.
    Session(session::Arguments),
    /// Write, build, test, share and list plugins.
    #[command(subcommand)]
    Plugin(plugin::Command),
    /// Print the completions for a shell.
    Completions {
        /// The shell that will load them
        #[arg(ignore_case = true)]
        shell: clap_complete::Shell,
    },
    /// Write a man page for each command.
    Manpages {
        /// Their folder, which is created if need be
        dir: PathBuf,
    },
}

/// Runs the command with these words, of which the first is its name. The program's allocator is to be mimalloc.
pub fn main(words: impl IntoIterator<Item = OsString>) -> ExitCode {
    let (Cli { command }, matches) = parse(words);
    let result = tokio::runtime::Runtime::new().map_err(Into::into).and_then(|runtime| {
        let result = runtime.block_on(dispatch(command, &matches));
        // A thread may still be waiting for input, or compiling.
        runtime.shutdown_timeout(SHUTDOWN_TIMEOUT);
        result
    });
    logging::finish();
    // A program that embeds the command has no Rust `main` to do this.
    let _ = stdout().flush();
    match result {
        Ok(code) => code,
        // Whoever read the output has seen enough.
        Err(error) if is_broken_pipe(&error) => ExitCode::SUCCESS,
        Err(error) => {
            let _ = writeln!(stderr(), "error: {}", terminal::inert(&format!("{error:#}")));
            ExitCode::from(match error.downcast_ref().map(Error::kind) {
                Some(ErrorKind::Config) => 2,
                Some(ErrorKind::Cancelled) => 130,
                _ => 1,
            })
        }
    }
}

async fn dispatch(command: Command, matches: &ArgMatches) -> anyhow::Result<ExitCode> {
    match command {
        Command::Demo => demo::run().await,
        Command::Proxy(options) => serve::run(*options).await,
        Command::Launch(arguments) => return arguments.run().await,
        Command::Init(arguments) => {
            arguments.run(matches.subcommand().map_or(matches, |(_, own)| own))
        }
        Command::Check(arguments) => return arguments.run().await,
        Command::Run(arguments) => arguments.run().await,
        Command::Tool(command) => return command.run().await,
        Command::Mcp(arguments) => arguments.run().await,
        Command::Worker(options) => worker::run(*options).await,
        Command::Eval(arguments) => arguments.run().await,
        Command::Replay(arguments) => return arguments.run().await,
        Command::Session(arguments) => arguments.run(),
        Command::Plugin(command) => return command.run().await,
        Command::Completions { shell } => manual::completions(command_line(), shell),
        Command::Manpages { dir } => manual::pages(command_line(), &dir),
    }
    .map(|()| ExitCode::SUCCESS)
}

fn command_line() -> clap::Command {
    flags::hide_idle(Cli::command(), &[])
}

fn parse(words: impl IntoIterator<Item = OsString>) -> (Cli, ArgMatches) {
    let mut command = command_line();
    let matches = command.try_get_matches_from_mut(words);
    match matches.and_then(|matches| {
        flags::refuse_hidden(&command, &matches)
            .and_then(|()| Ok((Cli::from_arg_matches(&matches)?, matches)))
    }) {
        Ok(parsed) => parsed,
        // Scripts written for Forge expect a bare number.
        Err(error) if error.kind() == UsageError::DisplayVersion => {
            std::process::exit(writeln!(stdout(), env!("CARGO_PKG_VERSION")).is_err().into())
        }
        Err(error) => error.exit(),
    }
}

fn is_broken_pipe(error: &anyhow::Error) -> bool {
    let kind = error.downcast_ref().map(std::io::Error::kind);
    kind == Some(std::io::ErrorKind::BrokenPipe)
}
