//! Turns a project into a component, with its language's own toolchain.

mod c;
mod js;
mod python;
mod rust;

use std::fs;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::process::{Command, Output, Stdio};

use anyhow::Context;

use crate::project::word;
use crate::{Kind, Language, Project, kit};

/// The world that has just the project's roles, and the folder of its package.
const WORLD: &str = "plugin";
const WORLD_FOLDER: &str = "build/wit";
/// Where a toolchain leaves the component, which is not yet known to load.
const BUILT: &str = "build/component.wasm";

impl Project {
    /// Returns the component's path. The toolchain's messages go to stderr.
    pub fn build(&self) -> anyhow::Result<PathBuf> {
        self.supply()?;
        match self.language {
            Language::Rust => return rust::build(self),
            Language::Python => python::build(self)?,
            Language::Js => js::build(self)?,
            Language::C => c::build(self)?,
        }
        Ok(self.folder.join(BUILT))
    }

    fn role_names(&self) -> Vec<String> {
        self.roles.iter().map(word).collect()
    }

    fn write_world(&self) -> anyhow::Result<()> {
        for (path, _) in kit::WIT {
            let text =
                fs::read(self.folder.join(path)).with_context(|| format!("cannot read {path}"))?;
            self.write(&format!("build/{path}"), text)?;
        }
        let exports: String =
            self.role_names().iter().map(|role| format!("export {role}; ")).collect();
        let more = if self.roles.contains(&Kind::Tool) { "include capabilities; " } else { "" };
        self.write(
            &format!("{WORLD_FOLDER}/world.wit"),
            format!("world {WORLD} {{ include base; {more}{exports}}}\n"),
        )
    }

    /// `program` from the project's own folder `local` if it is there, or else from `PATH`.
    fn command(&self, local: &str, program: &str) -> anyhow::Result<Command> {
        let local = std::path::absolute(self.folder.join(local).join(program))?;
        Ok(self.command_at(if local.exists() { &local } else { Path::new(program) }))
    }

    fn command_at(&self, program: &Path) -> Command {
        let mut command = Command::new(program);
        command.current_dir(&self.folder).stdin(Stdio::null()).stderr(Stdio::inherit());
        command
    }

    /// The folder as a word of a command that the user can paste.
    fn shell_word(&self, within: &str) -> String {
        let path = self.folder.join(within).components().collect::<PathBuf>();
        let path = path.to_string_lossy();
        shlex::try_quote(&path).unwrap_or(path.clone()).into_owned()
    }
}

fn missing(what: &str, install: &str) -> anyhow::Error {
    anyhow::anyhow!("{what} is not installed\n  help: {install}")
}

/// `install` is the command that provides the program.
fn output(command: &mut Command, install: &str) -> anyhow::Result<Output> {
    command.output().map_err(|error| match error.kind() {
        ErrorKind::NotFound => missing(&name(command), install),
        _ => anyhow::Error::new(error).context(format!("cannot run {}", name(command))),
    })
}

/// Returns what it wrote to stdout.
fn run(command: &mut Command, install: &str) -> anyhow::Result<Vec<u8>> {
    let Output { status, stdout, .. } = output(command, install)?;
    anyhow::ensure!(status.success(), "{} failed, as shown above", name(command));
    Ok(stdout)
}

fn name(command: &Command) -> String {
    Path::new(command.get_program()).file_name().unwrap_or_default().to_string_lossy().into_owned()
}
