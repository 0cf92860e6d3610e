//! Lets one call at a time change a file, across processes.
//!
//! A file is replaced and may not exist yet, so the locks are on the folders from its grant down to it.
//! Two processes with different grants around one file still share the inner grant.

use std::collections::BTreeMap;
use std::fs::File;
use std::io;
use std::path::Path;

use super::writing::Place;

/// Dropping it releases the folders.
pub(crate) struct FileLock {
    _folders: Vec<File>,
}

impl FileLock {
    /// Blocks until it has them all.
    pub(super) fn acquire<'a>(places: impl IntoIterator<Item = &'a Place>) -> io::Result<Self> {
        // Everyone locks in the order of the paths, so nobody waits in a circle.
        let mut folders = BTreeMap::new();
        for Place { grant, path, .. } in places {
            for folder in path.ancestors().skip(1) {
                folders.insert(grant.path.join(folder), (grant, Path::new(".").join(folder)));
            }
        }
        let mut locked = Vec::new();
        for (grant, folder) in folders.into_values() {
            // One that is missing is covered by the folder above, and the write will say what is wrong.
            if let Ok(folder) = grant.dir.open(folder).map(cap_std::fs::File::into_std) {
                folder.lock()?;
                locked.push(folder);
            }
        }
        Ok(Self { _folders: locked })
    }
}
