//! Protects those paths from a shell command, by mounting each over itself, and finds the denied ones to hide.

use std::collections::BTreeMap;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::path::{Path, PathBuf};

use cap_std::fs::{OpenOptions, OpenOptionsExt};
use forgeguard_shell::{Hidden, Mount};
use rustix::fs::{FileType, OFlags, fstat, lstat};

use super::survey::Found;
use super::{CommandTimes, GIT_CONTROLS, Survey, is_git};
use crate::Grants;
use crate::files::unshare;
use crate::grants::Folder;
use crate::paths::real_path;

/// Each mount slows a command's start. Past this many, the files that are linked from outside are a
/// package store's or a local clone's, and the grant gets copies of them.
const MAX_READ_ONLY_LINKS: usize = 64;
/// Deeper ones are read-only as a whole, which takes one mount.
const MAX_WRITABLE_GIT_DIRECTORIES: usize = 32;
/// Each takes a mount.
const MAX_HIDDEN_PATHS: usize = 256;
/// A mount needs no right to read.
#[cfg(target_os = "linux")]
const HANDLE_FLAGS: OFlags = OFlags::PATH.union(OFlags::NOFOLLOW);
#[cfg(not(target_os = "linux"))]
const HANDLE_FLAGS: OFlags = OFlags::NONBLOCK.union(OFlags::NOFOLLOW);

/// The protected paths for one command. Keep it until the command has ended.
#[derive(Default)]
pub(crate) struct Protection {
    /// With whether each is writable. A writable mount keeps a folder from being renamed.
    mounts: BTreeMap<PathBuf, (OwnedFd, bool)>,
    /// The denied paths, with whether each is a folder.
    hidden: BTreeMap<PathBuf, (OwnedFd, bool)>,
    watched: Vec<Watched>,
}

/// A protected path that cannot be mounted over, because it is absent or a link. What the command puts
/// there is moved aside when this is dropped.
struct Watched {
    grant: Folder,
    path: PathBuf,
    link_target: Option<PathBuf>,
}

impl Protection {
    /// It walks the grants, and so blocks.
    pub(crate) fn of(grants: &Grants, commands: &CommandTimes) -> io::Result<Self> {
        let (mut protection, mut survey) = (Self::default(), Survey::of(grants));
        let linked: Vec<_> = survey.linked_from_outside().collect();
        if linked.len() > MAX_READ_ONLY_LINKS {
            tracing::info!(
                "copying {} files of the write grants that have hard links elsewhere, so that no \
                 command can change them there",
                linked.len()
            );
        }
        for (grant, path) in &linked {
            if linked.len() <= MAX_READ_ONLY_LINKS || unshare(&grant.dir, path).is_err() {
                protection.mount(grant, path, false)?;
            }
        }
        for (grant, path) in &survey.unreadable {
            protection.mount(grant, path, false)?;
        }
        // A command could write the config of a repository that it made, so there is nothing to keep.
        survey.git.retain(|(grant, path)| {
            let made = grant.dir.symlink_metadata(path).and_then(|git| git.created());
            !made.is_ok_and(|made| commands.cover(made.into_std()))
        });
        survey.git.sort_by_key(|(_, path)| path.components().count());
        for (rank, found) in survey.git.iter().enumerate() {
            protection.protect_git(found, rank < MAX_WRITABLE_GIT_DIRECTORIES)?;
        }
        for real in &grants.protected {
            for grant in grants.folders.iter().filter(|grant| grant.is_writable) {
                if let Ok(path) = real.strip_prefix(&grant.path) {
                    protection.protect(grant, Path::new(""), path)?;
                }
            }
        }
        for grant in &grants.folders {
            for path in grants.denied.find_in(grant, Path::new("")) {
                protection.hide(grant, &path)?;
            }
        }
        Ok(protection)
    }

    pub(crate) fn hidden(&self) -> Vec<Hidden<'_>> {
        let is_outermost =
            |path: &Path| !path.ancestors().skip(1).any(|above| self.hidden.contains_key(above));
        let outermost = self.hidden.iter().filter(|(path, _)| is_outermost(path));
        outermost.map(|(path, &(_, is_folder))| Hidden { path, is_folder }).collect()
    }

    /// To go over the grants. A writable one is left out where it would reopen a read-only folder.
    pub(crate) fn mounts(&self) -> impl Iterator<Item = Mount<'_>> {
        let is_read_only =
            |path: &Path| self.mounts.get(path).is_some_and(|(_, is_writable)| !is_writable);
        let needed =
            self.mounts.iter().filter(move |(path, _)| !path.ancestors().skip(1).any(is_read_only));
        needed.map(|(path, (handle, is_writable))| Mount {
            path,
            handle: handle.as_fd(),
            is_writable: *is_writable,
        })
    }

    /// Whether every mount still holds. One goes when its path is replaced from outside the sandbox, as
    /// Git does with its config.
    pub(crate) fn is_intact(&self) -> bool {
        self.mounts.iter().chain(&self.hidden).all(|(path, (handle, _))| {
            match (fstat(handle), lstat(path)) {
                (Ok(then), Ok(now)) => (then.st_dev, then.st_ino) == (now.st_dev, now.st_ino),
                _ => false,
            }
        })
    }

    fn protect_git(&mut self, (grant, path): &Found<'_>, takes_commits: bool) -> io::Result<()> {
        let git = path.ancestors().find(|above| above.file_name().is_some_and(is_git));
        let work_tree = git.and_then(Path::parent).unwrap_or(Path::new(""));
        if !takes_commits || !grant.dir.symlink_metadata(path).is_ok_and(|git| git.is_dir()) {
            return self.protect(grant, work_tree, path);
        }
        // Empty ones mean nothing to Git, and unlike absent ones they can be mounted over. Any that
        // cannot be made is watched.
        for folder in ["hooks", "info"] {
            let _ = grant.dir.create_dir(path.join(folder));
        }
        for file in ["config.worktree", "info/attributes"] {
            let _ = grant
                .dir
                .open_with(path.join(file), OpenOptions::new().write(true).create_new(true));
        }
        GIT_CONTROLS.iter().try_for_each(|name| self.protect(grant, work_tree, &path.join(name)))
    }

    fn hide(&mut self, grant: &Folder, path: &Path) -> io::Result<()> {
        // A mount would follow a link. Its target is denied under its own name.
        if grant.dir.symlink_metadata(path).is_ok_and(|entry| entry.is_symlink()) {
            return Ok(());
        }
        let Some((real, handle)) = open(grant, path)? else { return Ok(()) };
        let is_folder = FileType::from_raw_mode(fstat(&handle)?.st_mode).is_dir();
        if self.hidden.len() == MAX_HIDDEN_PATHS {
            return Err(io::Error::other(format!(
                "`--deny` matches more than {MAX_HIDDEN_PATHS} paths, so the user must deny their folders instead"
            )));
        }
        self.hidden.insert(real, (handle, is_folder));
        // Under a new name of its folder, no pattern might match it.
        if grant.is_writable { self.pin_folders(grant, Path::new(""), path) } else { Ok(()) }
    }

    /// Keeps the folders between `top` and `path` in their places.
    fn pin_folders(&mut self, grant: &Folder, top: &Path, path: &Path) -> io::Result<()> {
        for folder in path.ancestors().skip(1).take_while(|folder| *folder != top) {
            if grant.dir.symlink_metadata(folder).is_ok_and(|folder| folder.is_dir()) {
                self.mount(grant, folder, true)?;
            }
        }
        Ok(())
    }

    /// Makes `path` read-only, and pins the folders between `top` and it.
    fn protect(&mut self, grant: &Folder, top: &Path, path: &Path) -> io::Result<()> {
        self.pin_folders(grant, top, path)?;
        let link_target = grant.dir.read_link_contents(path).ok();
        let real = real_path(&grant.path.join(path)).ok().filter(|real| real.exists());
        if link_target.is_some() || real.is_none() {
            self.watched.push(Watched { grant: grant.clone(), path: path.to_owned(), link_target });
        }
        let inside = real.as_deref().and_then(|real| real.strip_prefix(&grant.path).ok());
        inside.map_or(Ok(()), |inside| self.mount(grant, inside, false))
    }

    fn mount(&mut self, grant: &Folder, path: &Path, is_writable: bool) -> io::Result<()> {
        if let Some((real, handle)) = open(grant, path)? {
            self.mounts.entry(real).or_insert((handle, is_writable)).1 &= is_writable;
        }
        Ok(())
    }
}

/// The real path and a handle, unless it has gone.
fn open(grant: &Folder, path: &Path) -> io::Result<Option<(PathBuf, OwnedFd)>> {
    let mut options = OpenOptions::new();
    options.read(true).custom_flags(HANDLE_FLAGS.bits() as i32);
    match grant.dir.open_with(Path::new(".").join(path), &options) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        handle => {
            Ok(Some((grant.path.components().chain(path.components()).collect(), handle?.into())))
        }
    }
}

impl Drop for Watched {
    fn drop(&mut self) {
        let Self { grant: Folder { dir, path: root, .. }, path, link_target } = self;
        let exists = dir.symlink_metadata(&path).is_ok();
        if dir.read_link_contents(&path).ok() == *link_target && exists == link_target.is_some() {
            return;
        }
        // It may be the user's own work, so it is not deleted.
        let mut asides = (1..).map(|number| path.with_added_extension(format!("refused-{number}")));
        let aside = asides.find(|aside| dir.symlink_metadata(aside).is_err()).unwrap_or_default();
        let moved = if exists { dir.rename(&path, dir, &aside) } else { Ok(()) };
        let restored = moved.and_then(|()| {
            link_target.as_ref().map_or(Ok(()), |target| dir.symlink_contents(target, &path))
        });
        let (path, aside) = (root.join(path), root.join(aside));
        match restored {
            Ok(()) => tracing::warn!(
                "no command may change {path:?}; what one put there is now {aside:?}"
            ),
            Err(error) => {
                tracing::error!("{path:?} changed while a command ran; look at it: {error}")
            }
        }
    }
}
