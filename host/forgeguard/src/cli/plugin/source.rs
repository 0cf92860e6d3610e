//! Where an added plugin came from, in a file beside it.

use std::path::{Path, PathBuf};

use anyhow::Context;
use forgeguard_authoring::Location;
use forgeguard_tools::SourceFile;
use serde::Deserialize;

use crate::{Error, files};

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Written {
    source: String,
    /// Whether it was added with its digest.
    #[serde(default)]
    pinned: bool,
}

fn path_of(plugin: &Path) -> PathBuf {
    plugin.with_extension("source.toml")
}

/// A URL's password and query may be secrets, and without them it may lead to another file. So it is not kept.
pub(super) fn write(plugin: &Path, source: &Location, is_pinned: bool) -> anyhow::Result<()> {
    let source = match source {
        Location::File(path) => std::path::absolute(path)?.display().to_string(),
        Location::Web(url) if url.as_str() != source.to_string() => return forget(plugin),
        remote => remote.to_string(),
    };
    files::replace(
        &path_of(plugin),
        format!(
            "schema_version = 1\nsource = {}\npinned = {is_pinned}\n",
            toml::Value::from(source)
        )
        .as_bytes(),
    )
}

pub(super) fn forget(plugin: &Path) -> anyhow::Result<()> {
    let path = path_of(plugin);
    if path.exists() {
        std::fs::remove_file(&path).with_context(|| format!("cannot remove {}", path.display()))?;
    }
    Ok(())
}

/// With whether it was added with its digest.
pub(super) fn read(plugin: &Path) -> Result<(Location, bool), Error> {
    if !path_of(plugin).exists() {
        return Err(Error::config(format_args!(
            "it is not known where {} came from",
            plugin.display()
        ))
        .help("name the new version with `forgeguard plugin add --force SOURCE`"));
    }
    let file = SourceFile::read(&path_of(plugin))?;
    let Written { source, pinned } = file.parse()?;
    Ok((source.parse().map_err(|cause| file.error_at(&["source"], cause))?, pinned))
}
