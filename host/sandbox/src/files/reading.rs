//! Reads files and folders on one thread. WASI changes threads for each step of each.

use std::io::{self, Read};
use std::path::Path;

use cap_std::fs::{Dir, File, OpenOptions, OpenOptionsExt};
use rustix::fs::OFlags;

use crate::DenyList;
use crate::paths::path_of;

const MAX_FILE_BYTES: u64 = 1 << 20;
const MAX_TOTAL_BYTES: u64 = 8 << 20;
const MAX_FILES: usize = 4096;
const MAX_SINGLE_BYTES: u64 = 16 << 20;
const MAX_NAMES: usize = 100_000;

/// Opening a pipe would otherwise wait for ever.
fn open(folder: &Dir, path: &Path, denied: &DenyList) -> io::Result<File> {
    let file = folder.open_with(
        path,
        OpenOptions::new().read(true).custom_flags(OFlags::NONBLOCK.bits() as i32),
    )?;
    if denied.covers_open(&file) { Err(io::ErrorKind::PermissionDenied.into()) } else { Ok(file) }
}

pub(super) fn one(grant: &Dir, path: &Path, denied: &DenyList) -> io::Result<Vec<u8>> {
    let (file, mut bytes) = (open(grant, path, denied)?, Vec::new());
    if !file.metadata()?.is_file() {
        return Err(io::Error::other("it is not a regular file"));
    }
    match file.take(MAX_SINGLE_BYTES + 1).read_to_end(&mut bytes)? as u64 > MAX_SINGLE_BYTES {
        true => Err(io::Error::other(format!("it is larger than {} MiB", MAX_SINGLE_BYTES >> 20))),
        false => Ok(bytes),
    }
}

pub(super) fn names(grant: &Dir, path: &Path, denied: &DenyList) -> io::Result<Vec<String>> {
    let (folder, mut names) = (grant.open_dir(path)?, Vec::new());
    let real = path_of(&folder)?;
    for entry in folder.entries()? {
        let entry = entry?;
        if names.len() == MAX_NAMES {
            return Err(io::Error::other(format!("it holds more than {MAX_NAMES} names")));
        }
        let name =
            entry.file_name().into_string().ok().filter(|name| !denied.covers(&real.join(name)));
        names.extend(name.map(|name| {
            if entry.metadata().is_ok_and(|entry| entry.is_dir()) { name + "/" } else { name }
        }));
    }
    names.sort();
    Ok(names)
}

pub(super) fn all(folder: &Dir, paths: &[String], denied: &DenyList) -> Vec<Option<Vec<u8>>> {
    let mut room = MAX_TOTAL_BYTES;
    let mut read = |path: &String| {
        let mut file = open(folder, path.as_ref(), denied).ok()?;
        let size = file
            .metadata()
            .ok()
            .filter(|file| file.is_file() && file.len() <= MAX_FILE_BYTES)?
            .len();
        room = room.checked_sub(size)?;
        let mut bytes = vec![0; size as usize];
        file.read_exact(&mut bytes).ok().map(|()| bytes)
    };
    paths
        .iter()
        .enumerate()
        .map(|(at, path)| (at < MAX_FILES).then(|| read(path)).flatten())
        .collect()
}
