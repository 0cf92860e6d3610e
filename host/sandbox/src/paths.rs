//! Resolves paths that may not exist yet.

use std::io;
use std::os::fd::AsFd;
use std::path::{Component, Path, PathBuf};

/// As in Linux.
const MAX_LINKS: usize = 40;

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

pub(crate) fn normalised(path: &Path) -> PathBuf {
    let mut normal = PathBuf::new();
    for part in path.components() {
        match part {
            Component::ParentDir => drop(normal.pop()),
            part => normal.push(part),
        }
    }
    normal
}

/// The real path of what has been opened.
#[cfg(not(target_vendor = "apple"))]
pub(crate) fn path_of(file: impl AsFd) -> io::Result<PathBuf> {
    std::fs::read_link(format!("/proc/self/fd/{}", std::os::fd::AsRawFd::as_raw_fd(&file.as_fd())))
}

#[cfg(target_vendor = "apple")]
pub(crate) fn path_of(file: impl AsFd) -> io::Result<PathBuf> {
    let bytes = rustix::fs::getpath(file)?.into_bytes();
    Ok(<std::ffi::OsString as std::os::unix::ffi::OsStringExt>::from_vec(bytes).into())
}
