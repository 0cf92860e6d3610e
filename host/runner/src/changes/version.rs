//! The state of one path. The store holds these as JSON, so a change to their form needs a migration.

use std::io::{self, Read};
use std::os::unix::ffi::OsStringExt;
use std::path::Path;

use cap_std::fs::{Dir, Metadata, MetadataExt, OpenOptions, OpenOptionsExt};
use forgeguard_sandbox::digest;
use rustix::fs::{FileType, OFlags};
use serde::{Deserialize, Serialize};

/// No larger file is copied. It is also the most that the file tools change.
pub(super) const MAX_FILE_BYTES: u64 = 16 << 20;

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Version {
    /// With the bits of the type.
    pub(super) mode: u32,
    pub(super) owner: (u32, u32),
    pub(super) content: Content,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Content {
    Folder,
    /// The SHA-256 of a file's bytes or of a link's target, which the store has.
    Saved(String),
    /// It is too large, unreadable or no ordinary file, and is known only from outside.
    Unsaved {
        inode: u64,
        bytes: u64,
        modified: (i64, i64),
    },
}

impl Content {
    pub(super) fn unsaved(file: &Metadata) -> Self {
        Self::Unsaved {
            inode: file.ino(),
            bytes: file.len(),
            modified: (file.mtime(), file.mtime_nsec()),
        }
    }
}

impl Version {
    pub(super) fn new(file: &Metadata, content: Content) -> Self {
        Self { mode: file.mode(), owner: (file.uid(), file.gid()), content }
    }

    pub(super) fn is_folder(&self) -> bool {
        self.content == Content::Folder
    }

    pub(super) fn is_link(&self) -> bool {
        FileType::from_raw_mode(self.mode as _).is_symlink()
    }

    pub(super) fn is_unsaved(&self) -> bool {
        matches!(self.content, Content::Unsaved { .. })
    }

    /// Whether `file`, which is at `path`, is in this state.
    pub(super) fn describes(&self, root: &Dir, path: &Path, file: &Metadata) -> bool {
        self.mode == file.mode()
            && match &self.content {
                Content::Folder => true,
                Content::Saved(saved) => {
                    read(root, path, file).is_ok_and(|bytes| digest(&bytes) == *saved)
                }
                unsaved => *unsaved == Content::unsaved(file),
            }
    }
}

/// A file's bytes or a link's target, if it can be saved.
pub(super) fn read(root: &Dir, path: &Path, file: &Metadata) -> io::Result<Vec<u8>> {
    if file.is_symlink() {
        return Ok(root.read_link_contents(path)?.into_os_string().into_vec());
    }
    if !file.is_file() {
        return Err(io::ErrorKind::Unsupported.into());
    }
    // It may have become a pipe or a link since it was listed.
    let flags = OFlags::NONBLOCK.union(OFlags::NOFOLLOW).bits() as i32;
    let opened = root.open_with(path, OpenOptions::new().read(true).custom_flags(flags))?;
    let mut bytes = Vec::new();
    opened.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes)?;
    if bytes.len() as u64 > MAX_FILE_BYTES {
        Err(io::ErrorKind::FileTooLarge.into())
    } else {
        Ok(bytes)
    }
}
