//! Builds with componentize-py, which runs the imports and keeps the interpreter as they leave it.

use super::{BUILT, WORLD, WORLD_FOLDER, run};
use crate::Project;

pub(super) fn build(project: &Project) -> anyhow::Result<()> {
    project.write_world()?;
    let mut command = project.command(".venv/bin", "componentize-py")?;
    command.args(["--wit-path", WORLD_FOLDER, "--world", WORLD, "componentize"]);
    command.args(["-p", ".", "-p", "vendor", "forgeguard_plugin._exports", "-o", BUILT]);
    if project.folder.join(".venv").is_dir() {
        // That is where it looks for the packages that the plugin imports.
        command.env("VIRTUAL_ENV", ".venv");
    }
    let (venv, pip) = (project.shell_word(".venv"), project.shell_word(".venv/bin/pip"));
    run(&mut command, &format!("python3 -m venv {venv} && {pip} install componentize-py~=0.25.1"))
        .map(drop)
}
