//! Takes changes back, without overwriting anything that is not the task's own work.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsString;
use std::io::{self, Write};
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};

use cap_std::fs::{Dir, Metadata, Permissions, PermissionsExt};
use cap_tempfile::TempFile;
use forgeguard_tools::Error;

use super::version::{Content, Version};
use super::{Change, Changes, failed};
use crate::database::Cause;

/// A path that cannot be put back.
#[derive(Debug)]
pub struct Obstacle {
    /// From the task's workspace.
    pub path: PathBuf,
    /// Why not.
    pub cause: &'static str,
}

/// What [`Changes::undo`] has done.
#[derive(Debug, Default)]
pub struct Undone {
    /// The paths that are as they were again.
    pub restored: Vec<PathBuf>,
    /// Those that the task had made, and that are gone.
    pub removed: Vec<PathBuf>,
    /// Those that stay as they are.
    pub obstacles: Vec<Obstacle>,
}

/// A change, and what is at its path now.
struct Site<'a> {
    change: &'a Change,
    root: &'a Dir,
    inside: &'a Path,
    now: Option<Metadata>,
}

impl Changes {
    /// If there is an obstacle, nothing is changed unless the undo `may_be_partial`. One that was interrupted
    /// can be repeated.
    pub fn undo(self, may_be_partial: bool) -> Result<Undone, Error> {
        self.try_undo(may_be_partial).map_err(|cause| failed(&self.store.path, cause))
    }

    fn try_undo(&self, may_be_partial: bool) -> Result<Undone, Cause> {
        let mut roots = BTreeMap::new();
        for root in BTreeSet::from_iter(self.changes.iter().map(|change| &change.root)) {
            roots.insert(
                root,
                Dir::open_ambient_dir(root, cap_std::ambient_authority())
                    .map_err(|cause| at(root, cause.into()))?,
            );
        }
        let mut sites = Vec::new();
        for change in &self.changes {
            sites.push(
                Site::find(change, &roots[&change.root])
                    .map_err(|cause| at(&change.path, cause))?,
            );
        }
        sites.retain(|site| !site.is(site.change.before.as_ref()));
        let obstacles = obstacles(&sites)?;
        let mut undone = Undone::default();
        for change in &self.changes {
            let obstacle = |cause| Obstacle { path: self.shown(change).to_owned(), cause };
            undone.obstacles.extend(obstacles.get(&*change.path).copied().map(obstacle));
        }
        if !obstacles.is_empty() && !may_be_partial {
            return Ok(undone);
        }
        sites.retain(|site| !obstacles.contains_key(&*site.change.path));
        for site in sites.iter().rev() {
            if site.clear().map_err(|cause| at(&site.change.path, cause.into()))?
                && site.change.before.is_none()
            {
                undone.removed.insert(0, self.shown(site.change).to_owned());
            }
        }
        for (site, before) in
            sites.iter().filter_map(|site| Some((site, site.change.before.as_ref()?)))
        {
            self.restore(site, before).map_err(|cause| at(&site.change.path, cause))?;
            undone.restored.push(self.shown(site.change).to_owned());
        }
        // A read-only folder could not have been filled.
        for site in sites.iter().rev() {
            if let Some(folder) = site.change.before.as_ref().filter(|before| before.is_folder()) {
                site.root.set_permissions(site.inside, Permissions::from_mode(folder.mode))?;
            }
        }
        let transaction = self.store.transaction()?;
        for change in self.changes.iter().filter(|change| !obstacles.contains_key(&*change.path)) {
            self.store.remove_change(self.task, &change.path)?;
        }
        transaction.commit()?;
        self.store.shrink()?;
        Ok(undone)
    }

    fn restore(&self, Site { root, inside, .. }: &Site<'_>, before: &Version) -> Result<(), Cause> {
        // Only root may give a file away, and anyone else's files are their own already.
        let (user, group) = (Some(before.owner.0), Some(before.owner.1));
        let Content::Saved(digest) = &before.content else {
            root.create_dir_all(inside)?;
            let _ =
                root.open(inside).and_then(|folder| std::os::unix::fs::fchown(folder, user, group));
            return Ok(());
        };
        let content = self.store.content(digest)?;
        if before.is_link() {
            return Ok(root.symlink_contents(OsString::from_vec(content), inside)?);
        }
        let (folder, name) = inside.parent().zip(inside.file_name()).ok_or("it has no name")?;
        let folder = root.open_dir(Path::new(".").join(folder))?;
        let mut file = TempFile::new(&folder)?;
        let _ = std::os::unix::fs::fchown(file.as_file(), user, group);
        file.write_all(&content)?;
        file.as_file().set_permissions(Permissions::from_mode(before.mode))?;
        file.as_file().sync_all()?;
        Ok(file.replace(name)?)
    }
}

fn at(path: &Path, cause: Cause) -> Cause {
    format!("{path:?}: {cause}").into()
}

/// `sites` are those that are not as they were.
fn obstacles<'a>(sites: &[Site<'a>]) -> io::Result<BTreeMap<&'a Path, &'static str>> {
    let is_lost = |site: &Site<'_>| site.change.before.as_ref().is_some_and(Version::is_unsaved);
    let may_have_moved = sites.iter().any(|site| is_lost(site) && site.change.after.is_none());
    let (mut obstacles, mut undoable) = (BTreeMap::new(), BTreeSet::new());
    // Whether a folder can go depends on what it holds.
    for site in sites.iter().rev() {
        let Change { path, before, after, is_mixed, .. } = site.change;
        let must_be_empty =
            site.is_folder() && before.as_ref().is_some_and(|before| !before.is_folder());
        let cause = if is_lost(site) {
            "it was too large, or could not be read, so no copy was kept"
        } else if *is_mixed {
            "it may hold changes that are not the task's"
        } else if site.now.is_some() && !site.is(after.as_ref()) {
            "it has changed since"
        } else if may_have_moved && site.now.is_some() && !site.is_folder() && before.is_none() {
            "it may be a file with no copy, under a new name"
        } else if must_be_empty && !site.holds_only(&undoable)? {
            "it has become a folder, which holds other files too"
        } else {
            undoable.insert(&**path);
            continue;
        };
        obstacles.insert(&**path, cause);
    }
    let mut restored_folders = BTreeSet::new();
    for site in sites {
        let Change { path, before: Some(before), .. } = site.change else { continue };
        let has_folder = |folder: &Path| restored_folders.contains(folder) || site.has_folder();
        if !path.parent().is_some_and(has_folder) {
            obstacles.entry(path).or_insert("its folder is gone");
        } else if before.is_folder() && !obstacles.contains_key(&**path) {
            restored_folders.insert(&**path);
        }
    }
    Ok(obstacles)
}

impl<'a> Site<'a> {
    fn find(change: &'a Change, root: &'a Dir) -> Result<Self, Cause> {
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
    fn has_folder(&self) -> bool {
        let mut folders = self.inside.ancestors().skip(1).filter(|folder| *folder != Path::new(""));
        folders.all(|folder| self.root.symlink_metadata(folder).is_ok_and(|folder| folder.is_dir()))
    }

    fn is(&self, version: Option<&Version>) -> bool {
        match (version, &self.now) {
            (Some(version), Some(now)) => version.describes(self.root, self.inside, now),
            (version, now) => version.is_none() && now.is_none(),
        }
    }

    fn is_folder(&self) -> bool {
        self.now.as_ref().is_some_and(Metadata::is_dir)
    }

    fn holds_only(&self, paths: &BTreeSet<&Path>) -> io::Result<bool> {
        let held = self.root.read_dir(self.inside)?.collect::<io::Result<Vec<_>>>()?;
        Ok(held.iter().all(|entry| paths.contains(&*self.change.path.join(entry.file_name()))))
    }

    /// Removes what is there, unless it can be replaced in one step. Returns whether it has.
    fn clear(&self) -> io::Result<bool> {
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
