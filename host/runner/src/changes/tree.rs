//! The write grants as they are at one moment.

use std::collections::BTreeMap;
use std::io;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use cap_std::fs::{Dir, Metadata, MetadataExt};
use forgeguard_sandbox::{DenyList, digest};
use serde::{Deserialize, Serialize};

use super::version::{self, Content, MAX_FILE_BYTES, Version};
use crate::database::Cause;

const MAX_PATHS: usize = 200_000;
/// Of all copies. The smallest files get theirs first.
const MAX_SAVED_BYTES: u64 = 512 << 20;
/// The coarsest clock of a file system. A younger file could change again and keep its times.
const CLOCK_TICK: Duration = Duration::from_secs(2);

/// Git's own state is the user's. The others are made again by their tools, and are often huge.
const SKIPPED_NAMES: [&str; 3] = [".git", "node_modules", "__pycache__"];
/// A folder with one of these is a build cache or a Python environment.
const SKIPPED_MARKS: [&str; 2] = ["CACHEDIR.TAG", "pyvenv.cfg"];

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Entry {
    /// Neither it nor anything below it is looked at.
    Skipped,
    Tracked {
        version: Version,
        inode: u64,
        /// Not every file system tells.
        born: Option<SystemTime>,
        /// When its inode last changed. While that stays, the file need not be read again.
        changed: SystemTime,
        /// False if it was read too soon after that.
        is_settled: bool,
    },
}

impl Entry {
    fn tracked(file: &Metadata, content: Content, is_settled: bool) -> Self {
        let born = file.created().ok().map(|time| time.into_std());
        Self::Tracked {
            version: Version::new(file, content),
            inode: file.ino(),
            born,
            changed: change_time(file),
            is_settled,
        }
    }

    pub(super) fn version(&self) -> Option<&Version> {
        if let Self::Tracked { version, .. } = self { Some(version) } else { None }
    }
}

#[derive(Default)]
pub(super) struct Tree {
    pub(super) roots: Vec<PathBuf>,
    /// By absolute path.
    pub(super) entries: BTreeMap<PathBuf, Entry>,
}

/// A tree whose files have not been read yet.
pub(super) struct Listing {
    tree: Tree,
    folders: Vec<Dir>,
    /// Each with the place of its root, the smallest first.
    files: Vec<(usize, PathBuf, Metadata)>,
}

impl Listing {
    /// Whether a path is skipped is decided when it is first seen. Otherwise a command could hide its changes
    /// with a mark, or make old files look new by removing one.
    pub(super) fn of(
        roots: Vec<PathBuf>,
        previous: &Tree,
        denied: &DenyList,
    ) -> Result<Self, Cause> {
        let open = |root: &PathBuf| {
            Dir::open_ambient_dir(root, cap_std::ambient_authority())
                .map_err(|cause| format!("{} cannot be read: {cause}", root.display()))
        };
        let folders = roots.iter().map(open).collect::<Result<Vec<_>, _>>()?;
        let (mut entries, mut files) = (BTreeMap::new(), Vec::new());
        for (place, (root, dir)) in roots.iter().zip(&folders).enumerate() {
            let mut pending = children(dir, Path::new(""))?;
            while let Some((inside, file)) = pending.pop() {
                if entries.len() + files.len() >= MAX_PATHS {
                    return Err(format!(
                        "the write grants hold more than {MAX_PATHS} files and folders"
                    )
                    .into());
                }
                let path = root.join(&inside);
                let known = previous.entries.get(&path);
                let is_skipped = known.map_or_else(
                    || denied.covers(&path) || is_named(&inside, &SKIPPED_NAMES),
                    |known| *known == Entry::Skipped,
                );
                if is_skipped {
                    entries.insert(path, Entry::Skipped);
                    continue;
                }
                if !file.is_dir() {
                    files.push((place, inside, file));
                    continue;
                }
                let is_marked = |held: &[(PathBuf, _)]| {
                    held.iter().any(|(path, _)| is_named(path, &SKIPPED_MARKS))
                };
                match children(dir, &inside) {
                    Ok(held) if known.is_some() || !is_marked(&held) => pending.extend(held),
                    Err(_) if known.is_some() => entries.extend(previous.below(&path)),
                    _ => {
                        entries.insert(path, Entry::Skipped);
                        continue;
                    }
                }
                entries.insert(path, Entry::tracked(&file, Content::Folder, true));
            }
        }
        files.sort_by_key(|(_, _, file)| file.len());
        Ok(Self { tree: Tree { roots, entries }, folders, files })
    }

    /// Says which files will have no copy, if any.
    pub(super) fn excess(&self) -> Option<String> {
        let mut room = Room(MAX_SAVED_BYTES);
        let unsaved: Vec<_> = self.files.iter().filter(|(_, _, file)| !room.take(file)).collect();
        let (place, largest, _) = unsaved.last()?;
        Some(format!(
            "{} of the files, such as {:?}, are past the limits of {} MiB each and {} MiB in all",
            unsaved.len(),
            self.tree.roots[*place].join(largest),
            MAX_FILE_BYTES >> 20,
            MAX_SAVED_BYTES >> 20
        ))
    }

    /// Reads the files that may differ from `previous`, and hands each to `save` with its digest.
    pub(super) fn read(
        self,
        previous: &Tree,
        mut save: impl FnMut(&str, &[u8]) -> Result<(), Cause>,
    ) -> Result<Tree, Cause> {
        let (Self { mut tree, folders, files }, mut room) = (self, Room(MAX_SAVED_BYTES));
        let settled = SystemTime::now() - CLOCK_TICK;
        for (place, inside, file) in files {
            let (path, changed, fits) =
                (tree.roots[place].join(&inside), change_time(&file), room.take(&file));
            let known = previous.entries.get(&path).and_then(|entry| match entry {
                Entry::Tracked { version, .. } if version.content == Content::unsaved(&file) => {
                    Some(version)
                }
                Entry::Tracked { version, changed: then, is_settled: true, .. }
                    if *then == changed =>
                {
                    Some(version)
                }
                _ => None,
            });
            let content = match known {
                Some(version) => version.content.clone(),
                None => match fits.then(|| version::read(&folders[place], &inside, &file)) {
                    Some(Ok(bytes)) => {
                        let digest = digest(&bytes);
                        save(&digest, &bytes)?;
                        Content::Saved(digest)
                    }
                    _ => Content::unsaved(&file),
                },
            };
            tree.entries.insert(path, Entry::tracked(&file, content, changed < settled));
        }
        Ok(tree)
    }
}

impl Tree {
    fn below<'a>(&'a self, folder: &'a Path) -> impl Iterator<Item = (PathBuf, Entry)> + 'a {
        let following = self.entries.range(folder.to_owned()..).skip(1);
        following
            .take_while(move |(path, _)| path.starts_with(folder))
            .map(|(path, entry)| (path.clone(), entry.clone()))
    }
}

struct Room(u64);

impl Room {
    fn take(&mut self, file: &Metadata) -> bool {
        let left = self.0.checked_sub(file.len()).filter(|_| file.len() <= MAX_FILE_BYTES);
        left.inspect(|left| self.0 = *left).is_some()
    }
}

fn is_named(path: &Path, names: &[&str]) -> bool {
    path.file_name().is_some_and(|own| names.iter().any(|name| own == *name))
}

fn change_time(file: &Metadata) -> SystemTime {
    SystemTime::UNIX_EPOCH + Duration::new(file.ctime().unsigned_abs(), file.ctime_nsec() as u32)
}

fn children(root: &Dir, folder: &Path) -> io::Result<Vec<(PathBuf, Metadata)>> {
    let mut children = Vec::new();
    for entry in root.read_dir(Path::new(".").join(folder))? {
        let entry = entry?;
        match entry.metadata() {
            Err(error) if error.kind() == io::ErrorKind::NotFound => {}
            file => children.push((folder.join(entry.file_name()), file?)),
        }
    }
    Ok(children)
}
