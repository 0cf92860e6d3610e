//! Reads many small files on one thread. WASI changes threads for each step of each.

use std::io::Read;

use cap_std::fs::{Dir, OpenOptions, OpenOptionsExt};
use rustix::fs::OFlags;

use crate::DenyList;

const MAX_FILE_BYTES: u64 = 1 << 20;
const MAX_TOTAL_BYTES: u64 = 8 << 20;
const MAX_FILES: usize = 4096;

pub(super) fn all(folder: &Dir, paths: &[String], denied: &DenyList) -> Vec<Option<Vec<u8>>> {
    let (mut options, mut room) = (OpenOptions::new(), MAX_TOTAL_BYTES);
    // Opening a pipe would otherwise wait for ever.
    options.read(true).custom_flags(OFlags::NONBLOCK.bits() as i32);
    let mut read = |path: &String| {
        let mut file =
            folder.open_with(path, &options).ok().filter(|file| !denied.covers_open(file))?;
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
