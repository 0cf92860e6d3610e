//! Which of the shared [`Options`](crate::options::Options) each command takes.

use clap::error::ErrorKind as UsageError;
use clap::parser::ValueSource;
use clap::{Arg, ArgMatches};

const MODEL_FLAGS: &[&str] = &["Server", "Backend", "Managed backend", "Guard", "Runs"];
/// For each command, the headings and the single flags that mean nothing to it.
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
            "no_plugins",
        ],
    ),
];

pub(super) fn hide_idle(command: clap::Command, idle: &[&str]) -> clap::Command {
    let own = IDLE_FLAGS.iter().find(|(name, _)| *name == command.get_name());
    let idle = own.map_or(idle, |(_, flags)| flags);
    let is_idle = |flag: &Arg| {
        idle.contains(&flag.get_id().as_str())
            || flag.get_help_heading().is_some_and(|heading| idle.contains(&heading))
    };
    command
        .mut_args(|flag| if is_idle(&flag) { flag.hide(true) } else { flag })
        .mut_subcommands(|inner| hide_idle(inner, idle))
}

/// All commands parse the same options, and none may take a flag and do nothing with it.
pub(super) fn refuse_hidden(
    command: &clap::Command,
    matches: &ArgMatches,
) -> Result<(), clap::Error> {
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

#[cfg(test)]
mod tests {
    use clap::Args;

    use super::*;

    #[test]
    fn every_idle_name_is_a_flag_or_a_heading() {
        let options = crate::options::Options::augment_args(clap::Command::new("any"));
        for name in IDLE_FLAGS.iter().flat_map(|(_, names)| *names) {
            let is_meant =
                |flag: &Arg| flag.get_id() == name || flag.get_help_heading() == Some(name);
            assert!(options.get_arguments().any(is_meant), "{name}");
        }
    }
}
