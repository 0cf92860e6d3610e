//! Builds with jco, which bundles the modules into a JavaScript engine.

use super::{BUILT, WORLD, WORLD_FOLDER, run};
use crate::Project;

const ENTRY: &str = "build/entry.js";
const SDK: &str = "vendor/forgeguard-plugin";

pub(super) fn build(project: &Project) -> anyhow::Result<()> {
    project.write_world()?;
    let roles = project.role_names();
    let entry = format!(
        "import plugin from \"../plugin.js\";\n\
         import {{ bind }} from \"../{SDK}/exports.js\";\n\
         export const {{ about, {} }} = bind(plugin, {roles:?});\n",
        roles.join(", ")
    );
    project.write(ENTRY, entry)?;
    let mut command = project.command("node_modules/.bin", "jco")?;
    command.args(["componentize", ENTRY, "--wit", WORLD_FOLDER, "--world-name", WORLD]);
    command.args(["--bundle", "--bundle-config", &format!("{SDK}/bundle.config.js")]);
    command.args(["--out", BUILT, "--disable", "fetch-event"]);
    let folder = project.shell_word("");
    run(
        &mut command,
        &format!("npm install --prefix {folder} --save-dev @bytecodealliance/jco@1.42"),
    )
    .map(drop)
}
