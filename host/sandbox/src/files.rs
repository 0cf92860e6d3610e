//! The `files` interface.
//!
//! Looking at paths only picks a grant and words a denial. Whatever is opened goes through that
//! grant's handle, so a path that changes in between still cannot lead out.

use std::io::{self, Write};
use std::path::{Component, Path, PathBuf};

use cap_std::fs::{Dir, Metadata};
use cap_tempfile::TempFile;
use forgeguard_core::Need;

use crate::access::Access;
use crate::bindings::files;
use crate::grants::Folder;
use crate::state::State;

/// As in Linux.
const MAX_LINKS: usize = 40;
const MAX_PATH_BYTES: usize = 4096;

impl files::Host for State {
    async fn locate(&mut self, path: String, for_writing: bool) -> Result<String, String> {
        let (real, _) = self.access.locate(&path, for_writing)?;
        real.into_os_string()
            .into_string()
            .map_err(|_| format!("{path} leads to a name that is not UTF-8."))
    }

    async fn replace_file(&mut self, path: String, content: Vec<u8>) -> Result<(), String> {
        let (real, folder) = self.access.locate(&path, true)?;
        if path.ends_with('/') {
            return Err(format!("{path} names a folder, not a file."));
        }
        let folder = folder.clone();
        let write = move || {
            replace(
                &folder.dir,
                real.strip_prefix(&folder.path).map_err(io::Error::other)?,
                &content,
            )
        };
        let written =
            tokio::task::spawn_blocking(write).await.unwrap_or_else(|error| Err(error.into()));
        written.map_err(|error| format!("Cannot write {path}: {error}."))
    }
}

impl Access {
    fn locate(&self, path: &str, for_writing: bool) -> Result<(PathBuf, &Folder), String> {
        if path.len() > MAX_PATH_BYTES {
            return Err(format!("A path may have at most {MAX_PATH_BYTES} bytes."));
        }
        let grants = &self.authority.grants;
        let base = grants.workspace.clone().map_or_else(std::env::current_dir, Ok);
        let written =
            normalised(&base.map_err(|error| format!("Cannot use {path}: {error}."))?.join(path));
        let seems_granted = grants.folder_of(&written, for_writing).is_some();
        let real = match real_path(&written) {
            Ok(real) => real,
            Err(error) if seems_granted => return Err(format!("Cannot use {path}: {error}.")),
            Err(_) => written.clone(),
        };
        if let Some(folder) = grants.folder_of(&real, for_writing) {
            return Ok((real, folder));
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

fn normalised(path: &Path) -> PathBuf {
    let mut normal = PathBuf::new();
    for part in path.components() {
        match part {
            Component::ParentDir => drop(normal.pop()),
            part => normal.push(part),
        }
    }
    normal
}

/// An absolute `path` with no links in it. Unlike `canonicalize`, it takes one that does not exist
/// yet, even behind a link.
pub(crate) fn real_path(path: &Path) -> io::Result<PathBuf> {
    let mut path = path.to_owned();
    for _ in 0..MAX_LINKS {
        let exists = |ancestor: &&Path| ancestor.symlink_metadata().is_ok();
        let existing = path.ancestors().find(exists).ok_or(io::ErrorKind::NotFound)?;
        let rest = path.strip_prefix(existing).map_err(io::Error::other)?;
        path = match (existing.canonicalize(), existing.read_link()) {
            (Ok(real), _) => return Ok(normalised(&real.join(rest))),
            (Err(_), Ok(target)) => {
                existing.with_file_name(target).components().chain(rest.components()).collect()
            }
            (Err(error), _) => return Err(error),
        };
    }
    Err(io::Error::other("its links go round in a circle"))
}

fn replace(grant: &Dir, path: &Path, content: &[u8]) -> io::Result<()> {
    let (parent, name) = path.parent().zip(path.file_name()).ok_or(io::ErrorKind::IsADirectory)?;
    let parent = Path::new(".").join(parent);
    grant.create_dir_all(&parent)?;
    let folder = grant.open_dir(parent)?;
    let old = match folder.symlink_metadata(name) {
        Ok(old) if !old.is_file() => return Err(io::Error::other("it is not a regular file")),
        Ok(old) if old.permissions().readonly() => return Err(io::Error::other("it is read-only")),
        Ok(old) if has_other_names(&old) => {
            let mut file = folder.open_with(name, cap_std::fs::OpenOptions::new().write(true))?;
            file.write_all(content)?;
            return file.set_len(content.len() as u64).and_then(|()| file.sync_all());
        }
        Ok(old) => Some(old),
        Err(error) if error.kind() == io::ErrorKind::NotFound => None,
        Err(error) => return Err(error),
    };
    let mut new = TempFile::new(&folder)?;
    if let Some(old) = old {
        #[cfg(unix)]
        {
            use cap_std::fs::MetadataExt;
            // Only root may give a file away. For anyone else the new file is their own, as in an editor.
            let _ = std::os::unix::fs::fchown(new.as_file(), Some(old.uid()), Some(old.gid()));
        }
        new.as_file().set_permissions(old.permissions())?;
    }
    new.write_all(content)?;
    new.as_file().sync_all()?;
    new.replace(name)
}

#[cfg(unix)]
fn has_other_names(file: &Metadata) -> bool {
    cap_std::fs::MetadataExt::nlink(file) > 1
}

#[cfg(not(unix))]
fn has_other_names(_: &Metadata) -> bool {
    false
}
