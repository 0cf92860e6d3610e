//! Shows changes to files in place of making them.

use std::io;
use std::path::Path;

use super::writing::Change;
use crate::diff::{Side, quoted, unified};

/// The most that the file tools change.
const MAX_SHOWN_BYTES: u64 = 16 << 20;

/// With paths from `base`.
pub(super) fn diff(changes: &[Change], base: &Path) -> io::Result<String> {
    let mut shown = String::new();
    for Change { place, content, .. } in changes {
        let file = place.file()?;
        let read = |_| place.grant.dir.read(&place.path);
        let bytes =
            file.as_ref().filter(|file| file.len() <= MAX_SHOWN_BYTES).map(read).transpose()?;
        let old = Side::new(file.is_some(), bytes.as_deref());
        let real = place.grant.path.join(&place.path);
        let path = real.strip_prefix(base).unwrap_or(&real);
        shown += &match unified(path, old, content.as_deref().map_or(Side::Absent, Side::Content)) {
            diff if !diff.is_empty() => diff,
            _ if content.is_none() => format!("Delete the empty file {}\n", quoted("", path)),
            _ => format!("Write {}, with no line changed\n", quoted("", path)),
        };
    }
    Ok(shown)
}
