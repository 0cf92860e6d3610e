//! Paths among the memories.

use std::path::{Component, Path, PathBuf};

use forgeguard_plugin::{Output, files};

pub(crate) struct Store {
    pub(crate) root: PathBuf,
}

impl Store {
    pub(crate) fn open(folder: &str) -> Result<Self, Output> {
        files::for_reading(folder).map(|root| Self { root })
    }

    /// The file or folder at `path`, which leads through no link.
    pub(crate) fn find(&self, path: &str) -> Result<PathBuf, Output> {
        let missing = || files::explain(path, &std::io::ErrorKind::NotFound.into());
        let mut place = self.root.clone();
        for part in Path::new(path.trim()).components() {
            match part {
                Component::CurDir => {}
                Component::Normal(name) if name.as_encoded_bytes().starts_with(b".") => {
                    return Err(missing());
                }
                Component::Normal(name) => place.push(name),
                _ => return Err(Output::error("A memory's path is relative, with no `..`.")),
            }
            if place.symlink_metadata().map_err(|_| missing())?.is_symlink() {
                return Err(format!("{path} leads through a link.").into());
            }
        }
        Ok(place)
    }

    pub(crate) fn shown(&self, place: &Path) -> String {
        place.strip_prefix(&self.root).unwrap_or(place).display().to_string()
    }
}
