//! The folder that a conversation's commands have as their `/tmp` and their home.

use std::fs::{self, DirBuilder, File, Permissions};
use std::io;
use std::os::unix::fs::{DirBuilderExt, PermissionsExt};
use std::path::{Path, PathBuf};

/// Deeper folders are kept, though they may be empty.
const MAX_PRUNED_DEPTH: usize = 32;

/// Dropping it removes the folder only if no file is left in it.
pub struct Scratch {
    path: PathBuf,
    pub(crate) handle: File,
}

impl Scratch {
    /// Opens or creates `path`, or with none, makes a folder among the system's temporary files.
    pub fn open(path: Option<PathBuf>) -> io::Result<Self> {
        let path = match path {
            Some(path) => {
                DirBuilder::new().recursive(true).mode(0o700).create(&path).map(|()| path)?
            }
            None => {
                let mut builder = tempfile::Builder::new();
                builder.prefix("forgeguard-").permissions(Permissions::from_mode(0o700));
                builder.tempdir()?.keep()
            }
        };
        // A command may change the mode of its own folder, and the one around it keeps others out.
        let inner = path.join("tmp");
        DirBuilder::new().recursive(true).create(&inner)?;
        Ok(Self { handle: File::open(inner)?, path })
    }

    /// Whether a command has put a link at `name`, which a mount there would follow.
    pub(crate) fn has_link(&self, name: &Path) -> bool {
        self.path.join("tmp").join(name).is_symlink()
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        if prune(&self.path, MAX_PRUNED_DEPTH).is_err() {
            tracing::warn!(
                "commands have left files in their /tmp or home, which are kept in {}",
                self.path.join("tmp").display()
            );
        }
    }
}

/// Removes `folder` if it holds nothing but folders.
fn prune(folder: &Path, depth: usize) -> io::Result<()> {
    for entry in fs::read_dir(folder)? {
        let entry = entry?;
        if depth == 0 || !entry.file_type()?.is_dir() {
            return Err(io::ErrorKind::DirectoryNotEmpty.into());
        }
        prune(&entry.path(), depth - 1)?;
    }
    fs::remove_dir(folder)
}
