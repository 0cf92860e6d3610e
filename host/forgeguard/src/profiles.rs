//! Named config files, kept where Forge keeps its own so that those load by name.

use std::path::PathBuf;

use etcetera::BaseStrategy;
use forgeguard_tools::Error;

pub(crate) const DEFAULT: &str = "default";

pub(crate) fn folder() -> Result<PathBuf, Error> {
    let folders = etcetera::base_strategy::choose_native_strategy().map_err(Error::config)?;
    let within = match std::env::consts::OS {
        "macos" => folders.data_dir().join("Forge"),

        _ => folders.config_dir().join("forge"),
    };
    Ok(within.join("profiles"))
}

pub(crate) fn path(name: &str) -> Result<PathBuf, Error> {
    if ["", ".", ".."].contains(&name) || name.contains(['/', '\\']) {
        return Err(Error::config(format_args!("{name:?} cannot be a profile's name")));
    }
    Ok(folder()?.join(format!("{name}.toml")))
}

/// In order.
pub(crate) fn names() -> Result<Vec<String>, Error> {
    let files = std::fs::read_dir(folder()?).into_iter().flatten().flatten();
    let mut names: Vec<_> = files
        .filter_map(|file| Some(file.file_name().to_str()?.strip_suffix(".toml")?.to_owned()))
        .collect();
    names.sort();
    Ok(names)
}
