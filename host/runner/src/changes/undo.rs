//! Takes changes back, without overwriting anything that is not the task's own work.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsString;
use std::io::{self, Write};
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};

use cap_std::fs::{Dir, Permissions, PermissionsExt};
use cap_tempfile::TempFile;
use forgeguard_tools::Error;

use super::site::Site;
use super::version::{Content, Version};
use super::{Change, Changes, Store, failed};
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
    /// The folders that the task has made, and that stay since they hold other files too.
    pub shared_folders: Vec<PathBuf>,
    /// The folder with a copy of each file that was removed or replaced.
    pub copies: Option<PathBuf>,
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
        undone.copies = self.keep_copies(&sites)?;
        let opened: Vec<_> = sites.iter().filter_map(Site::open_folder).collect();
        for site in sites.iter().rev() {
            let is_gone = site.clear().map_err(|cause| at(&site.change.path, cause.into()))?;
            if site.change.before.is_none() {
                let list = if is_gone { &mut undone.removed } else { &mut undone.shared_folders };
                list.push(self.shown(site.change).to_owned());
            }
        }
        undone.removed.reverse();
        for (site, before) in
            sites.iter().filter_map(|site| Some((site, site.change.before.as_ref()?)))
        {
            self.restore(site, before).map_err(|cause| at(&site.change.path, cause))?;
            undone.restored.push(self.shown(site.change).to_owned());
        }
        drop(opened);
        // A read-only folder could not have been filled.
        for site in sites.iter().rev() {
            if let Some(folder) = site.change.before.as_ref().filter(|before| before.is_folder()) {
                site.root.set_permissions(site.inside, Permissions::from_mode(folder.mode))?;
            }
        }
        let transaction = self.store.transaction()?;
        let can_be_retried =
            |change: &Change| obstacles.contains_key(&*change.path) && !is_lost(change);
        for change in self.changes.iter().filter(|change| !can_be_retried(change)) {
            self.store.remove_change(self.task, &change.path)?;
        }
        transaction.commit()?;
        self.store.shrink()?;
        Ok(undone)
    }

    /// What the user has changed during a call cannot be told from the task's work, and must not be lost.
    fn keep_copies(&self, sites: &[Site<'_>]) -> Result<Option<PathBuf>, Cause> {
        let mut folders =
            (1..).map(|number| Store::attic_path(&self.store.path).join(format!("{number}")));
        let (folder, mut has_any) =
            (folders.find(|folder| !folder.exists()).unwrap_or_default(), false);
        for site in sites {
            let shown = self.shown(site.change);
            let copy = folder.join(shown.strip_prefix("/").unwrap_or(shown));
            has_any |= site.copy_to(&copy).map_err(|cause| at(&site.change.path, cause.into()))?;
        }
        Ok(has_any.then_some(folder))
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

fn is_lost(change: &Change) -> bool {
    change.before.as_ref().is_some_and(Version::is_unsaved)
}

/// `sites` are those that are not as they were.
fn obstacles<'a>(sites: &[Site<'a>]) -> io::Result<BTreeMap<&'a Path, &'static str>> {
    let (mut obstacles, mut undoable) = (BTreeMap::new(), BTreeSet::new());
    // Whether a folder can go depends on what it holds.
    for site in sites.iter().rev() {
        let Change { path, before, after, is_mixed, .. } = site.change;
        let must_be_empty =
            site.is_folder() && before.as_ref().is_some_and(|before| !before.is_folder());
        let cause = if is_lost(site.change) {
            "it was too large, or could not be read, so no copy was kept"
        } else if *is_mixed {
            "it may hold work that is not the task's"
        } else if site.now.is_some() && !site.is(after.as_ref()) {
            "it has changed since"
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
