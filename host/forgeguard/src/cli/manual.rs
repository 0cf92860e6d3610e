//! `forgeguard completions` and `forgeguard manpages`.

use std::io::Write;
use std::path::Path;

use anyhow::Context;
use clap::Command;
use clap::builder::Resettable::Reset;
use clap_complete::Shell;

pub(super) fn completions(command: Command, shell: Shell) -> anyhow::Result<()> {
    // The generator would panic at a closed pipe.
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut without_hidden(&command), "forgeguard", &mut script);
    Ok(std::io::stdout().write_all(&script)?)
}

pub(super) fn pages(command: Command, folder: &Path) -> anyhow::Result<()> {
    std::fs::create_dir_all(folder)
        .and_then(|()| clap_mangen::generate_to(command, folder))
        .with_context(|| format!("cannot write to {}", folder.display()))
}

/// The generator offers hidden flags too, and a command refuses those. No rule may name one that is gone.
fn without_hidden(command: &Command) -> Command {
    let shown = command.get_arguments().filter(|flag| !flag.is_hide_set());
    Command::new(command.get_name().to_owned())
        .about(command.get_about().cloned().unwrap_or_default())
        .args(shown.map(|flag| flag.clone().conflicts_with(Reset).requires(Reset)))
        .subcommands(command.get_subcommands().map(without_hidden))
}
