//! The `files` interface.
//!
//! Looking at paths only picks a grant and words a denial. Whatever is opened goes through that
//! grant's handle, so a path that changes in between still cannot lead out.

pub(crate) mod locking;
mod previewing;
mod reading;
mod writing;

use std::io;
use std::path::{Path, PathBuf};
use std::sync::{Arc, PoisonError};

use cap_std::fs::Dir;
use forgeguard_core::Need;

use self::locking::FileLock;
pub(crate) use self::writing::unshare;
use self::writing::{Change, Place};
use crate::DenyList;
use crate::access::Access;
use crate::bindings::files;
use crate::grants::Folder;
use crate::paths::{normalised, real_path};
use crate::protection;
use crate::state::State;

const MAX_PATH_BYTES: usize = 4096;

impl files::Host for State {
    async fn locate(&mut self, path: String, for_writing: bool) -> Result<String, String> {
        let (real, _) = self.access.locate(&path, for_writing)?;
        real.into_os_string()
            .into_string()
            .map_err(|_| format!("{path} leads to a name that is not UTF-8."))
    }

    async fn lock(&mut self, paths: Vec<String>) -> Result<(), String> {
        if self.file_lock.is_some() {
            return Err("A call can lock files only once.".into());
        }
        let places: Vec<_> =
            paths.iter().map(|path| self.access.place(path)).collect::<Result<_, _>>()?;
        let locked = tokio::task::spawn_blocking(move || FileLock::acquire(&places)).await;
        let locked = locked.unwrap_or_else(|error| Err(error.into()));
        self.file_lock = Some(Arc::new(locked.map_err(cannot_lock)?));
        Ok(())
    }

    async fn replace_file(&mut self, path: String, content: Vec<u8>) -> Result<(), String> {
        self.change_files(vec![files::Change { path, content: Some(content), mode_of: None }]).await
    }

    async fn read_files(
        &mut self,
        folder: String,
        paths: Vec<String>,
    ) -> Result<Vec<Option<Vec<u8>>>, String> {
        self.access
            .read(&folder, move |grant, inside, denied| {
                Ok(reading::all(&grant.open_dir(inside)?, &paths, denied))
            })
            .await
    }

    async fn read_file(&mut self, path: String) -> Result<Vec<u8>, String> {
        self.access.read(&path, reading::one).await
    }

    async fn list_folder(&mut self, path: String) -> Result<Vec<String>, String> {
        self.access.read(&path, reading::names).await
    }

    async fn change_files(&mut self, changes: Vec<files::Change>) -> Result<(), String> {
        let changes: Result<Vec<_>, _> =
            changes.into_iter().map(|change| self.access.change(change)).collect();
        let (changes, held) = (changes?, self.file_lock.clone());
        let authority = Arc::clone(&self.access.authority);
        if let Some(preview) = self.access.preview.clone() {
            let base = authority.grants.base().unwrap_or_default();
            let diff = tokio::task::spawn_blocking(move || previewing::diff(&changes, &base)).await;
            let diff = diff
                .unwrap_or_else(|error| Err(error.into()))
                .map_err(|error| error.to_string())?;
            *preview.lock().unwrap_or_else(PoisonError::into_inner) += &diff;
            return Ok(());
        }
        // On its own thread, it goes on to its end even if the call is cancelled.
        let applied = tokio::task::spawn_blocking(move || {
            let places = changes.iter().map(|change| &change.place);
            let own = held.is_none().then(|| FileLock::acquire(places));
            let _own = own.transpose().map_err(cannot_lock)?;
            writing::apply(changes, &authority.grants)
        });
        let applied = applied.await;
        applied.unwrap_or_else(|error| Err(error.to_string()))
    }
}

fn cannot_lock(error: io::Error) -> String {
    format!("Cannot lock the folder against other changes: {error}.")
}

impl Access {
    /// Does `work` off the async threads, with the grant around `path` and the path within it.
    async fn read<T: Send + 'static>(
        &self,
        path: &str,
        work: impl FnOnce(&Dir, &Path, &DenyList) -> io::Result<T> + Send + 'static,
    ) -> Result<T, String> {
        let (real, grant) = self.locate(path, false)?;
        let inside = Path::new(".").join(real.strip_prefix(&grant.path).unwrap_or(&real));
        let (grant, denied) = (Arc::clone(&grant.dir), Arc::clone(&self.authority.grants.denied));
        let read = tokio::task::spawn_blocking(move || work(&grant, &inside, &denied)).await;
        read.unwrap_or_else(|error| Err(error.into()))
            .map_err(|error| format!("Cannot use {path}: {error}."))
    }

    fn as_written(&self, path: &str) -> Result<PathBuf, String> {
        let base = self.authority.grants.workspace.clone().map_or_else(std::env::current_dir, Ok);
        Ok(normalised(&base.map_err(|error| format!("Cannot use {path}: {error}."))?.join(path)))
    }

    fn place(&self, path: &str) -> Result<Place, String> {
        let (real, folder) = self.locate(path, true)?;
        let inside = real.strip_prefix(&folder.path).ok().filter(|_| !path.ends_with('/'));
        let inside = inside.ok_or_else(|| format!("{path} names a folder, not a file."))?;
        Ok(Place { grant: folder.clone(), path: inside.to_owned(), keeps_inode: false })
    }

    fn change(
        &self,
        files::Change { path, content, mode_of }: files::Change,
    ) -> Result<Change, String> {
        let (place, mode_of) =
            (self.place(&path)?, mode_of.map(|path| self.place(&path)).transpose()?);
        // Its target would go, and it would stay.
        if content.is_none() && self.as_written(&path)?.is_symlink() {
            return Err(format!("{path} is a link, and only a file can be deleted or moved."));
        }
        Ok(Change { shown: path, place, content, mode_of })
    }

    pub(crate) fn locate(
        &self,
        path: &str,
        for_writing: bool,
    ) -> Result<(PathBuf, &Folder), String> {
        if path.len() > MAX_PATH_BYTES {
            return Err(format!("A path may have at most {MAX_PATH_BYTES} bytes."));
        }
        let grants = &self.authority.grants;
        let written = self.as_written(path)?;
        self.refuse_denied(&written)?;
        let seems_granted = grants.folder_of(&written, for_writing).is_some();
        let real = match real_path(&written) {
            Ok(real) => real,
            Err(error) if seems_granted => return Err(format!("Cannot use {path}: {error}.")),
            Err(_) => written.clone(),
        };
        if let Some(folder) = grants.folder_of(&real, for_writing) {
            self.refuse_denied(&real)?;
            return match for_writing.then(|| protection::objection(&real, folder, grants)).flatten()
            {
                Some(cause) => Err(self.refuse_protected(&real, cause)),
                None => Ok((real, folder)),
            };
        }
        // Nothing is said about what lies outside, not even whether it exists.
        let need = if for_writing { Need::Write } else { Need::Read };
        let folder = written
            .parent()
            .filter(|parent| parent.parent().is_some() && !path.is_empty())
            .unwrap_or(&written);
        Err(match seems_granted {
            true => self.deny(
                need,
                &format!("{}, which is a link out of its grants", written.display()),
                "THE TARGET'S FOLDER",
            ),
            false => self.deny(need, &written.to_string_lossy(), &folder.to_string_lossy()),
        })
    }
}
