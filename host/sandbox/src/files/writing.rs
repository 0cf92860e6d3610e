//! Changes files, all of them or none.

use std::collections::HashMap;
use std::io::{self, Write};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use cap_std::fs::{Dir, Metadata, MetadataExt, OpenOptions};
use cap_tempfile::TempFile;

/// Of the old files, which are held until the last change has succeeded.
const MAX_UNDO_BYTES: u64 = 256 << 20;

/// A path with no links in it, from a granted folder.
pub(super) struct Place {
    pub(super) grant: Arc<Dir>,
    pub(super) path: PathBuf,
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

pub(super) fn apply(changes: &[Change]) -> Result<(), String> {
    refuse_twins(changes)?;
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
        let Place { grant, path } = &self.place;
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
            None => grant.remove_file(path)?,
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
            None => place.grant.remove_file(&place.path).map(|()| self.remove_folders()),
        }
    }

    fn remove_folders(&self) {
        // One that is not empty is no longer only ours.
        self.new_folders.iter().for_each(|folder| drop(self.change.place.grant.remove_dir(folder)));
    }
}

impl Place {
    /// The file that is there, if it may be changed.
    fn file(&self) -> io::Result<Option<Metadata>> {
        match self.grant.symlink_metadata(Path::new(".").join(&self.path)) {
            Ok(old) if !old.is_file() => Err(io::Error::other("it is not a regular file")),
            Ok(old) if old.permissions().readonly() => Err(io::Error::other("it is read-only")),
            Ok(old) => Ok(Some(old)),
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
            Err(error) => Err(error),
        }
    }

    /// A new file gets the owner and the mode of `model`.
    fn replace(&self, content: &[u8], model: Option<&Metadata>) -> io::Result<()> {
        let (parent, name) =
            self.path.parent().zip(self.path.file_name()).ok_or(io::ErrorKind::IsADirectory)?;
        let parent = Path::new(".").join(parent);
        self.grant.create_dir_all(&parent)?;
        let folder = self.grant.open_dir(parent)?;
        if folder.symlink_metadata(name).is_ok_and(|old| old.nlink() > 1) {
            return overwrite(
                &folder.open_with(name, OpenOptions::new().write(true))?.into_std(),
                content,
            );
        }
        let mut new = TempFile::new(&folder)?;
        if let Some(model) = model {
            // Only root may give a file away. For anyone else the new file is their own, as in an editor.
            let _ = std::os::unix::fs::fchown(new.as_file(), Some(model.uid()), Some(model.gid()));
            new.as_file().set_permissions(model.permissions())?;
        }
        new.write_all(content)?;
        new.as_file().sync_all()?;
        new.replace(name)
    }
}

/// For a file with several names. It grows first, so that a full disk leaves it as it was.
fn overwrite(file: &std::fs::File, content: &[u8]) -> io::Result<()> {
    let old_length = file.metadata()?.len();
    let (head, growth) = content.split_at(old_length.min(content.len() as u64) as usize);
    file.write_all_at(growth, old_length).inspect_err(|_| drop(file.set_len(old_length)))?;
    file.write_all_at(head, 0)?;
    file.set_len(content.len() as u64).and_then(|()| file.sync_all())
}
