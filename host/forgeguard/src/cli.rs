//! The `forgeguard` command: parses, runs and reports. It is no part of the library's API.

mod backend;
mod capture;
mod check;
mod demo;

mod eval;
mod init;
mod logging;
mod mcp;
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
mod tool;
mod worker;

use std::process::ExitCode;
use std::time::Duration;

use clap::error::ErrorKind as UsageError;
use clap::parser::ValueSource;
use clap::{Arg, ArgMatches, CommandFactory, FromArgMatches, Parser, Subcommand};

use crate::options::Options;
use crate::{Error, ErrorKind};

const MODEL_FLAGS: &[&str] = &["Server", "Backend", "Managed backend", "Guard", "Runs"];
/// For the tasks to be dropped, which ends the processes that they hold.
const SHUTDOWN_TIMEOUT: Duration = Duration::from_millis(300);
/// For each command, the headings and the single flags of [`Options`] that mean nothing to it.
const IDLE_FLAGS: [(&str, &[&str]); 10] = [
    ("proxy", &["Tools", "Workers", "Runs"]),
    ("init", &["Tools", "Workers", "Runs", "config", "backend_api_key"]),
    (
        "check",
        &[
            "Server",
            "Tools",
            "Workers",
            "Runs",
            "Audit",
            "serialize",
            "no_serialize",
            "max_queue",
            "verbose",
            "log_format",
        ],
    ),
    (
        "run",
        &[
            "Server",
            "reasoning_replay",
            "serialize",
            "no_serialize",
            "max_queue",
            "on_exhausted",
            "inject_respond_tool",
        ],
    ),
    (
        "eval",
        &[
            "Server",
            "Tools",
            "Workers",
            "Runs",
            "Audit",
            "reasoning_replay",
            "serialize",
            "no_serialize",
            "max_queue",
            "on_exhausted",
            "inject_respond_tool",
            "text_replies",
        ],
    ),
    (
        "replay",
        &[
            "Server",
            "Backend",
            "Managed backend",
            "Tools",
            "Workers",
            "Runs",
            "Audit",
            "max_retries",
            "max_tool_errors",
            "on_exhausted",
            "inject_respond_tool",
        ],
    ),
    ("tool", MODEL_FLAGS),
    ("mcp", MODEL_FLAGS),
    ("worker", MODEL_FLAGS),
    (
        "plugin",
        &[
            "Server",
            "Backend",
            "Managed backend",
            "log_format",
            "Workers",
            "Guard",
            "Runs",
            "Audit",
            "approval",
            "plugins_dir",
        ],
    ),
];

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
}

/// Runs the command that the process was started with.
pub fn main() -> ExitCode {
    let (Cli { command }, matches) = parse();
    let result = tokio::runtime::Runtime::new().map_err(Into::into).and_then(|runtime| {
        let result = runtime.block_on(dispatch(command, &matches));
        // A thread may still be waiting for input, or compiling.
        runtime.shutdown_timeout(SHUTDOWN_TIMEOUT);
        result
    });
    match result {
        Ok(code) => code,
        // Whoever read the output has seen enough.
        Err(error) if is_broken_pipe(&error) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {}", terminal::inert(&format!("{error:#}")));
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
    }
    .map(|()| ExitCode::SUCCESS)
}

/// Scripts written for Forge expect a bare version number, and `usage:` in the help.
fn parse() -> (Cli, ArgMatches) {
    fn prepare(command: clap::Command, idle: &[&str]) -> clap::Command {
        let own = IDLE_FLAGS.iter().find(|(name, _)| *name == command.get_name());
        let idle = own.map_or(idle, |(_, flags)| flags);
        let is_idle = |flag: &Arg| {
            idle.contains(&flag.get_id().as_str())
                || flag.get_help_heading().is_some_and(|heading| idle.contains(&heading))
        };
        command
            .help_template("{about-with-newline}\nusage: {usage}\n\n{all-args}")
            .mut_args(|flag| if is_idle(&flag) { flag.hide(true) } else { flag })
            .mut_subcommands(|inner| prepare(inner, idle))
    }

    let mut command = prepare(Cli::command(), &[]);
    let matches = command.try_get_matches_from_mut(std::env::args_os());
    match matches.and_then(|matches| {
        refuse_hidden(&command, &matches)
            .and_then(|()| Ok((Cli::from_arg_matches(&matches)?, matches)))
    }) {
        Ok(parsed) => parsed,
        Err(error) if error.kind() == UsageError::DisplayVersion => {
            println!(env!("CARGO_PKG_VERSION"));
            std::process::exit(0)
        }
        Err(error) => error.exit(),
    }
}

/// All commands parse the same options, and none may take a flag and do nothing with it.
fn refuse_hidden(command: &clap::Command, matches: &ArgMatches) -> Result<(), clap::Error> {
    let is_given = |flag: &&Arg| {
        flag.is_hide_set()
            && matches.value_source(flag.get_id().as_str()) == Some(ValueSource::CommandLine)
    };
    if let Some(flag) = command.get_arguments().find(is_given).and_then(Arg::get_long) {
        return Err(clap::Error::raw(
            UsageError::UnknownArgument,
            format!("--{flag} does not apply to this command\n"),
        ));
    }
    let inner = matches
        .subcommand()
        .and_then(|(name, matches)| Some((command.find_subcommand(name)?, matches)));
    inner.map_or(Ok(()), |(command, matches)| refuse_hidden(command, matches))
}

fn is_broken_pipe(error: &anyhow::Error) -> bool {
    let kind = error.downcast_ref().map(std::io::Error::kind);
    kind == Some(std::io::ErrorKind::BrokenPipe)
}
