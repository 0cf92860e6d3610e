//! Changes files, all of them or none.

use std::cell::LazyCell;
use std::collections::HashMap;
use std::io::{self, Write};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use cap_std::fs::{Dir, Metadata, MetadataExt, OpenOptions};
use cap_tempfile::TempFile;
use rustix::fs::{XattrFlags, fgetxattr, flistxattr, fsetxattr};

use crate::Grants;
use crate::grants::Folder;
use crate::paths::path_of;
use crate::protection::Survey;

/// Of the old files, which are held until the last change has succeeded.
const MAX_UNDO_BYTES: u64 = 256 << 20;
/// Linux's limit for the list of a file's extended attributes, and for the value of one.
const MAX_ATTRIBUTE_BYTES: usize = 64 << 10;

/// A path with no links in it, from a granted folder.
pub(super) struct Place {
    pub(super) grant: Folder,
    pub(super) path: PathBuf,
    /// Whether the file is rewritten in place, so that its other names change with it.
    pub(super) keeps_inode: bool,
}

pub(super) struct Change {
    /// The path as the plugin wrote it.
    pub(super) shown: String,
    pub(super) place: Place,
    /// `None` deletes it.
    pub(super) content: Option<Vec<u8>>,
    pub(super) mode_of: Option<Place>,
}

/// What puts a place back as it was.
struct Undo<'a> {
    change: &'a Change,
    old: Option<(Vec<u8>, Metadata)>,
    /// Innermost first.
    new_folders: Vec<&'a Path>,
}

pub(super) fn apply(mut changes: Vec<Change>, grants: &Grants) -> Result<(), String> {
    refuse_twins(&changes)?;
    let survey = LazyCell::new(|| Survey::of(grants));
    for Change { place, .. } in &mut changes {
        let file = place.file().ok().flatten();
        place.keeps_inode =
            file.is_some_and(|file| file.nlink() > 1 && survey.has_all_names_of(&file));
    }
    let (mut done, mut room) = (Vec::new(), MAX_UNDO_BYTES);
    for (index, change) in changes.iter().enumerate() {
        let is_last = index + 1 == changes.len();
        let Err(error) = change.apply(&mut done, (!is_last).then_some(&mut room)) else { continue };
        let stuck: Vec<_> = done
            .iter()
            .rev()
            .filter(|undo| undo.apply().is_err())
            .map(|undo| &*undo.change.shown)
            .collect();
        let outcome = match stuck[..] {
            [] if changes.len() == 1 => String::new(),
            [] => " No file is changed.".to_owned(),
            _ => format!(
                " These files could not be put back, and stay changed: {}.",
                stuck.join(", ")
            ),
        };
        return Err(format!("Cannot write {}: {error}.{outcome}", change.shown));
    }
    Ok(())
}

/// The second change to a file with two names would undo the first.
fn refuse_twins(changes: &[Change]) -> Result<(), String> {
    let mut seen = HashMap::new();
    for change in changes.iter().filter(|_| changes.len() > 1) {
        let Ok(Some(file)) = change.place.file() else { continue };
        let first = seen.entry((file.dev(), file.ino())).or_insert(change);
        if first.place.path != change.place.path {
            return Err(format!(
                "{} and {} are one file. No file is changed.",
                first.shown, change.shown
            ));
        }
    }
    Ok(())
}

impl Change {
    /// With no `room`, nothing can fail after it, so the old file is not kept.
    fn apply<'a>(&'a self, done: &mut Vec<Undo<'a>>, room: Option<&mut u64>) -> io::Result<()> {
        let (grant, path) = (&self.place.grant.dir, &self.place.path);
        let old = self.place.file()?;
        let mut undo = Undo { change: self, old: None, new_folders: Vec::new() };
        if let Some((old, room)) = old.clone().zip(room) {
            *room = room
                .checked_sub(old.len())
                .ok_or_else(|| io::Error::other("it is too large to be put back"))?;
            undo.old = Some((grant.read(path)?, old));
        }
        let is_new = |folder: &&Path| !folder.as_os_str().is_empty() && !grant.exists(folder);
        undo.new_folders.extend(path.ancestors().skip(1).take_while(is_new));
        let model = self.mode_of.as_ref().map_or(Ok(old), Place::file)?;
        match &self.content {
            Some(content) => self
                .place
                .replace(content, model.as_ref())
                .inspect_err(|_| undo.remove_folders())?,
            None => open_parent(grant, path)
                .and_then(|(folder, name)| folder.remove_file(name))
                .inspect_err(|_| undo.remove_folders())?,
        }
        done.push(undo);
        Ok(())
    }
}

impl Undo<'_> {
    fn apply(&self) -> io::Result<()> {
        let place = &self.change.place;
        match &self.old {
            Some((content, old)) => place.replace(content, Some(old)),
            None => place.grant.dir.remove_file(&place.path).map(|()| self.remove_folders()),
        }
    }

    fn remove_folders(&self) {
        // One that is not empty is no longer only ours.
        self.new_folders
            .iter()
            .for_each(|folder| drop(self.change.place.grant.dir.remove_dir(folder)));
    }
}

impl Place {
    /// The file that is there, if it may be changed.
    pub(super) fn file(&self) -> io::Result<Option<Metadata>> {
        match self.grant.dir.symlink_metadata(Path::new(".").join(&self.path)) {
            Ok(old) if !old.is_file() => Err(io::Error::other("it is not a regular file")),
            Ok(old) if old.permissions().readonly() => Err(io::Error::other("it is read-only")),
            Ok(old) => Ok(Some(old)),
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
            Err(error) => Err(error),
        }
    }

    /// A new file gets the owner and the mode of `model`.
    fn replace(&self, content: &[u8], model: Option<&Metadata>) -> io::Result<()> {
        let (folder, name) = open_parent(&self.grant.dir, &self.path)?;
        if self.keeps_inode && folder.exists(name) {
            return overwrite(
                &folder.open_with(name, OpenOptions::new().write(true))?.into_std(),
                content,
            );
        }
        let mut new = successor(&folder, name, model)?;
        new.write_all(content)?;
        new.as_file().sync_all()?;
        new.replace(name)
    }
}

/// Gives `path` a copy of its file, which no other name leads to.
pub(crate) fn unshare(grant: &Dir, path: &Path) -> io::Result<()> {
    let (folder, name) = open_parent(grant, path)?;
    let old = folder.open(name)?;
    let metadata = old.metadata()?;
    let new = successor(&folder, name, Some(&metadata))?;
    let mut copy = new.as_file().try_clone()?.into_std();
    io::copy(&mut old.into_std(), &mut copy)?;
    copy.set_modified(metadata.modified()?.into_std())?;
    new.replace(name)
}

/// The folder of `path`, which is created if need be, and the name in it.
fn open_parent<'a>(grant: &Dir, path: &'a Path) -> io::Result<(Dir, &'a Path)> {
    let (parent, name) = path.parent().zip(path.file_name()).ok_or(io::ErrorKind::IsADirectory)?;
    let parent = Path::new(".").join(parent);
    grant.create_dir_all(&parent)?;
    let folder = grant.open_dir(&parent)?;
    // A running command could otherwise lead the change to a denied or protected path.
    if cfg!(target_os = "linux") && path_of(&folder)? != path_of(grant)?.join(parent) {
        return Err(io::Error::other("its folder has been replaced by a link"));
    }
    Ok((folder, Path::new(name)))
}

/// An empty file to take the place of `name`, with its extended attributes and with the owner and the
/// mode of `model`.
fn successor<'a>(
    folder: &'a Dir,
    name: &Path,
    model: Option<&Metadata>,
) -> io::Result<TempFile<'a>> {
    let new = TempFile::new(folder)?;
    let Some(model) = model else { return Ok(new) };
    // Only root may give a file away. For anyone else the new file is their own, as in an editor.
    let _ = std::os::unix::fs::fchown(new.as_file(), Some(model.uid()), Some(model.gid()));
    if let Ok(old) = folder.open(name) {
        let (mut keys, mut value) = (vec![0; MAX_ATTRIBUTE_BYTES], vec![0; MAX_ATTRIBUTE_BYTES]);
        let length = flistxattr(&old, &mut keys[..]).unwrap_or(0);
        for key in keys[..length].split(|&byte| byte == 0).filter(|key| !key.is_empty()) {
            // Some, such as a security label, are the system's to set.
            let _ = fgetxattr(&old, key, &mut value[..]).and_then(|length| {
                fsetxattr(new.as_file(), key, &value[..length], XattrFlags::empty())
            });
        }
    }
    new.as_file().set_permissions(model.permissions())?;
    Ok(new)
}

/// For a file with several names. It grows first, so that a full disk leaves it as it was.
fn overwrite(file: &std::fs::File, content: &[u8]) -> io::Result<()> {
    let old_length = file.metadata()?.len();
    let (head, growth) = content.split_at(old_length.min(content.len() as u64) as usize);
    file.write_all_at(growth, old_length).inspect_err(|_| drop(file.set_len(old_length)))?;
    file.write_all_at(head, 0)?;
    file.set_len(content.len() as u64).and_then(|()| file.sync_all())
}

#[cfg(all(test, target_os = "linux"))]
mod tests {
    use super::*;

    #[test]
    fn a_folder_that_has_become_a_link_is_not_entered() {
        let grant = cap_tempfile::tempdir(cap_std::ambient_authority()).unwrap();
        assert!(open_parent(&grant, Path::new("real/a")).is_ok());
        grant.symlink("real", "swapped").unwrap();
        assert!(open_parent(&grant, Path::new("swapped/a")).is_err());
    }
}
