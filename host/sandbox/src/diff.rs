//! Shows a change to a file as a unified diff.

use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::time::Duration;

use similar::TextDiff;

/// For one file. After it, the diff is still right but no longer the shortest.
const PATIENCE: Duration = Duration::from_secs(1);

/// One side of a change.
#[derive(Debug, Clone, Copy)]
pub enum Side<'a> {
    /// There is no such file.
    Absent,
    /// Its bytes.
    Content(&'a [u8]),
    /// It exists, and its bytes are not known.
    Unknown,
}

impl<'a> Side<'a> {
    /// A file may exist though its `bytes` are not at hand.
    pub fn new(exists: bool, bytes: Option<&'a [u8]>) -> Self {
        if exists { bytes.map_or(Self::Unknown, Self::Content) } else { Self::Absent }
    }

    /// Only a line feed ends a line for Git.
    fn lines(self) -> Option<Vec<&'a str>> {
        match self {
            Self::Absent => Some(Vec::new()),
            Self::Content(bytes) if !bytes.contains(&0) => {
                Some(str::from_utf8(bytes).ok()?.split_inclusive('\n').collect())
            }
            _ => None,
        }
    }
}

/// The two names and the hunks, as Git writes them.
pub fn unified(path: &Path, old: Side<'_>, new: Side<'_>) -> String {
    let [a, b] = [("a/", old), ("b/", new)].map(|(prefix, side)| match side {
        Side::Absent => "/dev/null".to_owned(),
        _ => quoted(prefix, path),
    });
    let Some((old, new)) = old.lines().zip(new.lines()) else {
        return format!("Binary files {a} and {b} differ\n");
    };
    let diff =
        TextDiff::configure().timeout(PATIENCE).newline_terminated(true).diff_slices(&old, &new);
    // Otherwise `patch` ends a name at its first space.
    let [a, b] = [a, b].map(|name| if name.contains(' ') { name + "\t" } else { name });
    diff.unified_diff().header(&a, &b).to_string()
}

/// A name that could pass for further lines of the patch is written as a C string.
pub fn quoted(prefix: &str, path: &Path) -> String {
    let is_plain = |name: &&str| !name.contains(|c: char| c.is_control() || "\"\\".contains(c));
    if let Some(name) = path.to_str().filter(is_plain) {
        return format!("{prefix}{name}");
    }
    let escaped = path.as_os_str().as_bytes().iter().map(|&byte| match byte {
        b' '..=b'~' if !b"\"\\".contains(&byte) => char::from(byte).to_string(),
        _ => format!("\\{byte:03o}"),
    });
    format!("\"{prefix}{}\"", escaped.collect::<String>())
}
