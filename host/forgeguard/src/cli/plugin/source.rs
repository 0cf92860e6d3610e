//! Where an added plugin came from, in a file beside it.

use std::path::{Path, PathBuf};

use forgeguard_authoring::Location;
use forgeguard_tools::SourceFile;
use serde::Deserialize;

use crate::{Error, files};

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Written {
    source: String,
}

pub(super) fn path_of(plugin: &Path) -> PathBuf {
    plugin.with_extension("source.toml")
}

/// A URL's password and query are left out.
pub(super) fn write(plugin: &Path, source: &Location) -> anyhow::Result<()> {
    let source = match source {
        Location::File(path) => std::path::absolute(path)?.display().to_string(),
        remote => remote.to_string(),
    };
    files::replace(
        &path_of(plugin),
        format!("schema_version = 1\nsource = {}\n", toml::Value::from(source)).as_bytes(),
    )
}

pub(super) fn read(plugin: &Path) -> Result<Location, Error> {
    if !path_of(plugin).exists() {
        return Err(Error::config(format_args!(
            "it is not known where {} came from",
            plugin.display()
        ))
        .help("name the new version with `forgeguard plugin add --force SOURCE`"));
    }
    let file = SourceFile::read(&path_of(plugin))?;
    file.parse::<Written>()?.source.parse().map_err(|cause| file.error_at(&["source"], cause))
}
