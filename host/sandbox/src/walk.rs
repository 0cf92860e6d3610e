//! Goes through a granted folder.

use std::io;
use std::path::{Path, PathBuf};

use cap_std::fs::DirEntry;

use crate::grants::Folder;

/// Calls `visit` with each entry below `top` and the path of its folder, and enters those for which it is true.
/// Returns the folders that could not be read.
pub(crate) fn walk(
    grant: &Folder,
    top: &Path,
    mut visit: impl FnMut(&Path, &DirEntry) -> io::Result<bool>,
) -> Vec<PathBuf> {
    let (mut pending, mut unreadable) = (vec![top.to_owned()], Vec::new());
    while let Some(folder) = pending.pop() {
        let mut list = || {
            for entry in grant.dir.read_dir(Path::new(".").join(&folder))? {
                let entry = entry?;
                if visit(&folder, &entry)? {
                    pending.push(folder.join(entry.file_name()));
                }
            }
            io::Result::Ok(())
        };
        if list().is_err_and(|error| error.kind() != io::ErrorKind::NotFound) {
            unreadable.push(folder);
        }
    }
    unreadable
}
