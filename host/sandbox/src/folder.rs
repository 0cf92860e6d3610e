//! The drop-in files, and whether they have changed.

use std::collections::BTreeMap;
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use sha2::{Digest, Sha256};

use crate::LoadError;

/// The largest plugin, which is several times one with a Python interpreter inside.
pub const MAX_FILE_BYTES: u64 = 128 << 20;

/// Differs after a file was written to or replaced.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct Stamp {
    length: u64,
    modified: Option<SystemTime>,
    /// `cp -p` and reproducible builds keep the other two.
    changed: (u64, i64, i64),
}

impl Stamp {
    /// A file that cannot be looked at will say why when it is read.
    fn of(path: &Path) -> Self {
        use std::os::unix::fs::MetadataExt;

        path.metadata().map_or(Self::default(), |file| Self {
            length: file.len(),
            modified: file.modified().ok(),
            changed: (file.ino(), file.ctime(), file.ctime_nsec()),
        })
    }
}

/// Files to load, as they were at one moment.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Listing(pub(crate) BTreeMap<PathBuf, Stamp>);

impl Listing {
    /// Every `.wasm` at the top of `folder` that is not hidden.
    pub fn of_folder(folder: &Path) -> io::Result<Self> {
        let mut listing = Self::default();
        for entry in std::fs::read_dir(folder)? {
            let entry = entry?;
            let (path, is_hidden) =
                (entry.path(), entry.file_name().as_encoded_bytes().starts_with(b"."));
            if !is_hidden
                && path.extension().is_some_and(|ending| ending.eq_ignore_ascii_case("wasm"))
            {
                listing.0.insert(path.clone(), Stamp::of(&path));
            }
        }
        Ok(listing)
    }

    /// Just this one.
    pub fn of_file(path: &Path) -> Self {
        Self([(path.to_owned(), Stamp::of(path))].into())
    }

    /// The files, by name.
    pub fn paths(&self) -> impl Iterator<Item = &Path> {
        self.0.keys().map(PathBuf::as_path)
    }

    /// All but this one.
    #[must_use]
    pub fn without(mut self, path: &Path) -> Self {
        self.0.remove(path);
        self
    }
}

/// The SHA-256 of `bytes`, in hex.
pub fn digest(bytes: &[u8]) -> String {
    hex::encode(Sha256::digest(bytes))
}

/// Reads a plugin's file, unless it is too large to be one.
pub fn read(path: &Path) -> Result<Vec<u8>, LoadError> {
    let file = path.metadata()?;
    // Opening a pipe would wait for ever.
    if !file.is_file() {
        return Err(io::Error::other("it is not a regular file").into());
    }
    let mut bytes = Vec::new();
    if file.len() <= MAX_FILE_BYTES {
        std::fs::File::open(path)?.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes)?;
    }
    if file.len().max(bytes.len() as u64) > MAX_FILE_BYTES {
        return Err(LoadError::TooLarge(MAX_FILE_BYTES));
    }
    Ok(bytes)
}
