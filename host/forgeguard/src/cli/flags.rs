//! Which of the shared [`Options`](crate::options::Options) each command takes.

use clap::error::ErrorKind as UsageError;
use clap::parser::ValueSource;
use clap::{Arg, ArgMatches};

const BACKEND: &[&str] = &["Backend", "Escalation", "Managed backend"];
const TOOLS: &[&str] = &["Tools", "Workers", "Runs"];
const QUEUE: &[&str] = &["serialize", "no_serialize", "max_queue"];
/// These shape the answer that a proxy's client gets.
const ANSWER: &[&str] =
    &["reasoning_replay", "on_exhausted", "inject_respond_tool", "compact", "observe"];
const MODEL: &[&str] = &["Server", "Guard", "Runs"];

/// For each command, the headings and the single flags that mean nothing to it.
const IDLE_FLAGS: [(&str, &[&[&str]]); 11] = [
    ("launch", &[TOOLS, &["TLS", "host", "allow_origin", "allow_host"]]),
    ("proxy", &[TOOLS]),
    ("init", &[TOOLS, &["config", "backend_api_key"]]),
    ("check", &[TOOLS, QUEUE, &["Server", "TLS", "Audit", "verbose", "log_format"]]),
    ("run", &[QUEUE, ANSWER, &["Server", "TLS"]]),
    ("eval", &[TOOLS, QUEUE, ANSWER, &["Server", "TLS", "Audit", "text_replies"]]),
    (
        "replay",
        &[BACKEND, TOOLS, ANSWER, &["Server", "TLS", "Audit", "max_retries", "max_tool_errors"]],
    ),
    ("tool", &[BACKEND, MODEL, &["TLS"]]),
    ("mcp", &[BACKEND, MODEL]),
    ("worker", &[BACKEND, MODEL, &["TLS"]]),
    (
        "plugin",
        &[
            BACKEND,
            MODEL,
            &["Workers", "TLS", "Audit", "log_format", "approval", "plugins_dir", "no_plugins"],
        ],
    ),
];

fn is_among(idle: &[&[&str]], flag: &Arg) -> bool {
    let is_listed = |name: &str| idle.iter().any(|names| names.contains(&name));
    is_listed(flag.get_id().as_str()) || flag.get_help_heading().is_some_and(is_listed)
}

pub(super) fn is_idle(command: &str, flag: &Arg) -> bool {
    IDLE_FLAGS.iter().any(|(name, idle)| *name == command && is_among(idle, flag))
}

pub(super) fn hide_idle(command: clap::Command, idle: &[&[&str]]) -> clap::Command {
    let own = IDLE_FLAGS.iter().find(|(name, _)| *name == command.get_name());
    let idle = own.map_or(idle, |(_, flags)| flags);
    command
        .mut_args(|flag| if is_among(idle, &flag) { flag.hide(true) } else { flag })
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
        for name in IDLE_FLAGS.iter().flat_map(|(_, groups)| groups.concat()) {
            let is_meant =
                |flag: &Arg| flag.get_id() == name || flag.get_help_heading() == Some(name);
            assert!(options.get_arguments().any(is_meant), "{name}");
        }
    }
}
