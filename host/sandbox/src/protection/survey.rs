//! Walks the write grants for what only a walk can find.

use std::collections::HashMap;
use std::io;
use std::path::{Path, PathBuf};

use cap_std::fs::{DirEntry, Metadata, MetadataExt};

use super::is_git;
use crate::Grants;
use crate::grants::Folder;
use crate::walk::walk;

/// A path from a granted folder.
pub(super) type Found<'a> = (&'a Folder, PathBuf);

/// A file with several names.
struct Linked<'a> {
    link_count: u64,
    names: Vec<Found<'a>>,
}

#[derive(Default)]
pub(crate) struct Survey<'a> {
    /// By device and inode.
    linked: HashMap<(u64, u64), Linked<'a>>,
    /// Each `.git`, and the Git directories of submodules and work trees in one.
    pub(super) git: Vec<Found<'a>>,
    /// The folders that could not be looked into, and so may hold anything.
    pub(super) unreadable: Vec<Found<'a>>,
}

impl<'a> Survey<'a> {
    pub(crate) fn of(grants: &'a Grants) -> Self {
        let mut survey = Self::default();
        for grant in grants.folders.iter().filter(|folder| folder.is_writable) {
            let unreadable =
                walk(grant, Path::new(""), |folder, entry| survey.note(grant, folder, entry));
            survey.unreadable.extend(unreadable.into_iter().map(|folder| (grant, folder)));
        }
        survey
    }

    /// Whether every name of `file` lies in a write grant.
    pub(crate) fn has_all_names_of(&self, file: &Metadata) -> bool {
        let linked = self.linked.get(&(file.dev(), file.ino()));
        linked.is_some_and(|linked| linked.names.len() as u64 >= file.nlink())
    }

    /// The names of the files that have further names elsewhere.
    pub(super) fn linked_from_outside(&self) -> impl Iterator<Item = &Found<'a>> {
        let is_open = |linked: &&Linked<'_>| (linked.names.len() as u64) < linked.link_count;
        self.linked.values().filter(is_open).flat_map(|linked| &linked.names)
    }

    /// Returns whether `entry` is a folder.
    fn note(&mut self, grant: &'a Folder, folder: &Path, entry: &DirEntry) -> io::Result<bool> {
        let (name, metadata) = match entry.metadata() {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(false),
            metadata => (entry.file_name(), metadata?),
        };
        if is_git(&name) {
            self.git.push((grant, folder.join(&name)));
        } else if (name == "config" || name == "commondir") && is_among_git_directories(folder) {
            self.git.push((grant, folder.to_owned()));
        }
        if metadata.is_file() && metadata.nlink() > 1 {
            let linked = Linked { link_count: metadata.nlink(), names: Vec::new() };
            let linked = self.linked.entry((metadata.dev(), metadata.ino())).or_insert(linked);
            linked.names.push((grant, folder.join(name)));
        }
        Ok(metadata.is_dir())
    }
}

fn is_among_git_directories(folder: &Path) -> bool {
    let mut inside = folder.iter().skip_while(|name| !is_git(name)).skip(1);
    inside.next().is_some_and(|name| name == "modules" || name == "worktrees")
        && !inside.any(|name| name == "refs")
}
