//! What is now at the path of a change.

use std::collections::BTreeSet;
use std::io;
use std::path::Path;

use cap_std::fs::{Dir, Metadata, MetadataExt, Permissions, PermissionsExt};

use super::Change;
use super::version::Version;
use crate::database::{Cause, open_private};

/// What the owner needs in order to change a folder's entries.
const WRITE_AND_ENTER: u32 = 0o300;

pub(super) struct Site<'a> {
    pub(super) change: &'a Change,
    pub(super) root: &'a Dir,
    pub(super) inside: &'a Path,
    pub(super) now: Option<Metadata>,
}

/// A read-only folder that is writable until this is dropped.
pub(super) struct Opened<'a> {
    root: &'a Dir,
    folder: &'a Path,
    mode: u32,
}

impl Drop for Opened<'_> {
    fn drop(&mut self) {
        // The undo may have removed it, or put a file in its place.
        let path = Path::new(".").join(self.folder);
        if self.root.symlink_metadata(&path).is_ok_and(|folder| folder.is_dir()) {
            let _ = self.root.set_permissions(path, Permissions::from_mode(self.mode));
        }
    }
}

impl<'a> Site<'a> {
    pub(super) fn find(change: &'a Change, root: &'a Dir) -> Result<Self, Cause> {
        let mut site =
            Self { change, root, inside: change.path.strip_prefix(&change.root)?, now: None };
        if site.has_folder() {
            site.now = match root.symlink_metadata(site.inside) {
                Err(error) if error.kind() == io::ErrorKind::NotFound => None,
                now => Some(now?),
            };
        }
        Ok(site)
    }

    /// A link in a folder's place would lead to other files.
    pub(super) fn has_folder(&self) -> bool {
        let mut folders = self.inside.ancestors().skip(1).filter(|folder| *folder != Path::new(""));
        folders.all(|folder| self.root.symlink_metadata(folder).is_ok_and(|folder| folder.is_dir()))
    }

    pub(super) fn is(&self, version: Option<&Version>) -> bool {
        match (version, &self.now) {
            (Some(version), Some(now)) => version.describes(self.root, self.inside, now),
            (version, now) => version.is_none() && now.is_none(),
        }
    }

    pub(super) fn is_folder(&self) -> bool {
        self.now.as_ref().is_some_and(Metadata::is_dir)
    }

    pub(super) fn holds_only(&self, paths: &BTreeSet<&Path>) -> io::Result<bool> {
        let held = self.root.read_dir(self.inside)?.collect::<io::Result<Vec<_>>>()?;
        Ok(held.iter().all(|entry| paths.contains(&*self.change.path.join(entry.file_name()))))
    }

    /// Makes its folder writable, if that is not.
    pub(super) fn open_folder(&self) -> Option<Opened<'a>> {
        let folder = self.inside.parent().filter(|_| self.has_folder())?;
        let path = Path::new(".").join(folder);
        let mode = Some(self.root.metadata(&path).ok()?.mode())
            .filter(|mode| mode & WRITE_AND_ENTER != WRITE_AND_ENTER)?;
        self.root.set_permissions(path, Permissions::from_mode(mode | WRITE_AND_ENTER)).ok()?;
        Some(Opened { root: self.root, folder, mode })
    }

    /// Copies the file that is there to `path`. Returns whether there is one.
    pub(super) fn copy_to(&self, path: &Path) -> io::Result<bool> {
        if !self.now.as_ref().is_some_and(Metadata::is_file) {
            return Ok(false);
        }
        let mut copy = open_private(path)?;
        io::copy(&mut self.root.open(self.inside)?.into_std(), &mut copy).map(|_| true)
    }

    /// Removes what is there, unless it can be replaced in one step. Returns whether it has.
    pub(super) fn clear(&self) -> io::Result<bool> {
        let Some(now) = &self.now else { return Ok(false) };
        let removed = match &self.change.before {
            Some(before) if before.is_folder() && now.is_dir() => return Ok(false),
            Some(before) if !before.is_folder() && !before.is_link() && !now.is_dir() => {
                return Ok(false);
            }
            _ if now.is_dir() => self.root.remove_dir(self.inside),
            _ => self.root.remove_file(self.inside),
        };
        match removed {
            // It holds the user's files, or a cache.
            Err(error) if error.kind() == io::ErrorKind::DirectoryNotEmpty => Ok(false),
            removed => removed.map(|()| true),
        }
    }
}
