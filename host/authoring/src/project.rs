//! A plugin's folder, and its `plugin.toml`.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::Context;
use clap::ValueEnum;
use forgeguard_tools::{Error, SourceFile};
use serde::Deserialize;

use crate::kit::{self, File, Kind, Language};

const MANIFEST: &str = "plugin.toml";
const MAX_NAME_BYTES: usize = 64;

pub(crate) fn word(value: &impl ValueEnum) -> String {
    value.to_possible_value().map(|value| value.get_name().to_owned()).unwrap_or_default()
}

/// The source of one plugin.
#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Project {
    #[serde(skip)]
    pub(crate) folder: PathBuf,
    /// The plugin's, and its file's.
    pub name: String,
    pub(crate) language: Language,
    /// Empty for Rust, where `export!` names them.
    #[serde(default)]
    pub(crate) roles: std::collections::BTreeSet<Kind>,
}

impl Project {
    /// Writes a working project into the new folder `name`, and returns the path of its source.
    pub fn create(name: &str, kind: Kind, language: Language) -> anyhow::Result<PathBuf> {
        check_name(name).map_err(Error::config)?;
        let project =
            Self { folder: name.into(), name: name.into(), language, roles: [kind].into() };
        if project.folder.exists() && fs::remove_dir(&project.folder).is_err() {
            return Err(Error::config(format_args!("{name} exists already")).into());
        }
        let mut manifest =
            format!("schema_version = 1\nname = \"{name}\"\nlanguage = \"{}\"\n", word(&language));
        if language != Language::Rust {
            manifest += &format!("roles = [\"{}\"]\n", word(&kind));
        }
        let files = kit::template(language, kind);
        let fill = || {
            project.write(MANIFEST, manifest)?;
            for (path, text) in &files {
                project.write(path, text.replace(kit::PLACEHOLDER, name))?;
            }
            project.supply()
        };
        // Half a project would be in the way of a second try.
        fill().inspect_err(|_| drop(fs::remove_dir_all(&project.folder)))?;
        Ok(project.folder.join(files[0].0))
    }

    /// Reads the project in `folder`.
    pub fn open(folder: &Path) -> Result<Self, Error> {
        let source = SourceFile::read(&folder.join(MANIFEST));
        let source = source
            .map_err(|error| error.help("name the folder that `forgeguard plugin new` made"))?;
        let project: Self = source.parse()?;
        check_name(&project.name).map_err(|cause| source.error_at(&["name"], cause))?;
        match (project.language, project.roles.is_empty()) {
            (Language::Rust, false) => Err("in Rust, `export!` names the roles; remove `roles`"),
            (Language::Rust, true) | (_, false) => Ok(Self { folder: folder.into(), ..project }),
            (_, true) => Err("`roles` must list at least one role"),
        }
        .map_err(|cause| source.error_at(&["roles"], cause))
    }

    /// Where its component is, once built.
    pub fn component(&self) -> PathBuf {
        self.folder.join(format!("{}.wasm", self.name))
    }

    /// A source file that has changed since the component was built.
    pub fn edited_source(&self) -> Option<PathBuf> {
        let modified = |path: &Path| path.metadata().and_then(|file| file.modified()).ok();
        let built = modified(&self.component());
        self.sources(&["rs", "py", "js", "ts", "c", "h"]).find(|path| modified(path) > built)
    }

    /// The files with these endings at the top and in `src`.
    pub(crate) fn sources(&self, endings: &[&str]) -> impl Iterator<Item = PathBuf> {
        let entries = [self.folder.clone(), self.folder.join("src")]
            .into_iter()
            .flat_map(fs::read_dir)
            .flatten();
        let mut paths: Vec<_> = entries.flatten().map(|entry| entry.path()).collect();
        paths.retain(|path| {
            path.extension().is_some_and(|ending| endings.iter().any(|wanted| ending == *wanted))
        });
        paths.sort();
        paths.into_iter()
    }

    /// Adds the WIT and the SDK unless they are there, so that a project keeps the version it has.
    pub(crate) fn supply(&self) -> anyhow::Result<()> {
        let is_missing = |files: &&[File]| !self.folder.join(files[0].0).exists();
        let missing: Vec<_> =
            [kit::WIT, kit::sdk(self.language)].into_iter().filter(is_missing).collect();
        // The file that marks each as present comes last, so a failure is mended next time.
        missing.concat().iter().rev().try_for_each(|(path, text)| self.write(path, text))
    }

    pub(crate) fn write(&self, path: &str, content: impl AsRef<[u8]>) -> anyhow::Result<()> {
        let path = self.folder.join(path);
        let folder = path.parent().map_or(Ok(()), fs::create_dir_all);
        folder
            .and_then(|()| fs::write(&path, content))
            .with_context(|| format!("cannot write {}", path.display()))
    }
}

/// It must also do as the name of a file, a crate and an npm package.
fn check_name(name: &str) -> Result<(), String> {
    let is_allowed = |sign| matches!(sign, 'a'..='z' | '0'..='9' | '-' | '_');
    if name.len() <= MAX_NAME_BYTES
        && name.starts_with(|first: char| first.is_ascii_lowercase())
        && name.chars().all(is_allowed)
    {
        return Ok(());
    }
    Err(format!(
        "the name {name:?} must be up to {MAX_NAME_BYTES} of a-z, 0-9, `-` and `_`, with a letter first"
    ))
}
