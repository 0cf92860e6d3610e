//! Folders of small text files.

use std::fs;
use std::path::Path;

use forgeguard_plugin::{Output, files};
use walkdir::{DirEntry, WalkDir};

const MAX_FILE_BYTES: u64 = 2 << 20;

/// The files and folders in `root`, down to `depth`, in order of name. Links and names that start
/// with a dot are left out. If `root` is a file, it is the only entry.
pub fn entries(root: &Path, depth: usize) -> impl Iterator<Item = DirEntry> + use<> {
    let is_shown = |entry: &DirEntry| {
        entry.depth() == 0 || !entry.file_name().as_encoded_bytes().starts_with(b".")
    };
    let walk = WalkDir::new(root).max_depth(depth).sort_by_file_name().into_iter();
    walk.filter_entry(is_shown).flatten().filter(|entry| {
        entry.file_type().is_file() || entry.file_type().is_dir() && entry.depth() > 0
    })
}

/// A file's text, without a byte order mark. Errors call it `shown`.
pub fn read(path: &Path, shown: &str) -> Result<String, Output> {
    let failed = |error| files::explain(shown, &error);
    let file = fs::metadata(path).map_err(failed)?;
    if !file.is_file() {
        return Err(format!("{shown} is not a file.").into());
    }
    if file.len() > MAX_FILE_BYTES {
        return Err(format!("{shown} is larger than {} MiB.", MAX_FILE_BYTES >> 20).into());
    }
    let text = String::from_utf8(fs::read(path).map_err(failed)?);
    let text = text.map_err(|_| format!("{shown} is not UTF-8 text."))?;
    Ok(text.trim_start_matches('\u{feff}').to_owned())
}
