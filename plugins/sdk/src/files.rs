//! Paths under the operator's grants. Once located, a path works with `std::fs`.

use std::io;
use std::path::PathBuf;

use crate::Output;
use crate::bindings::files;
pub use crate::bindings::files::Change;

/// The real path for one that is to be read, and may be relative to the workspace.
pub fn for_reading(path: &str) -> Result<PathBuf, Output> {
    files::locate(path, false).map(PathBuf::from).map_err(Output::error)
}

/// The same for one that is to be written, and need not exist.
pub fn for_writing(path: &str) -> Result<PathBuf, Output> {
    files::locate(path, true).map(PathBuf::from).map_err(Output::error)
}

/// Keeps other calls, in any process, from changing these files until this call ends. Do it once, before
/// reading a file in order to change it.
pub fn lock(paths: &[&str]) -> Result<(), Output> {
    files::lock(&paths.iter().map(|path| (*path).to_owned()).collect::<Vec<_>>())
        .map_err(Output::error)
}

/// Makes `content` the whole file, all or nothing. Its mode and its links within the grants are kept.
pub fn replace(path: &str, content: &[u8]) -> Result<(), Output> {
    files::replace_file(path, content).map_err(Output::error)
}

/// The contents of many files in `folder`, at once. `None` is for one that is large or cannot be read.
pub fn read_many(folder: &str, paths: &[String]) -> Result<Vec<Option<Vec<u8>>>, Output> {
    files::read_files(folder, paths).map_err(Output::error)
}

/// Makes all of the changes, or none.
pub fn change(changes: &[Change]) -> Result<(), Output> {
    files::change_files(changes).map_err(Output::error)
}

/// Tells the model what went wrong with `path`.
pub fn explain(path: &str, error: &io::Error) -> Output {
    match error.kind() {
        io::ErrorKind::NotFound => {
            Output::error(format!("{path} does not exist.")).with("error", "not-found")
        }
        kind => Output::error(format!("Cannot use {path}: {kind}.")),
    }
}
