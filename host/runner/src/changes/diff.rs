//! Shows changes as a patch in Git's format.

use std::fmt::Write;
use std::path::Path;

use forgeguard_sandbox::diff::{Side, quoted, unified};
use forgeguard_tools::Error;

use super::version::{Content, Version};
use super::{Changes, failed};
use crate::database::Cause;

impl Changes {
    /// A patch for each changed file or link.
    pub fn diff(&self) -> impl Iterator<Item = Result<String, Error>> {
        self.changes.iter().map(|change| {
            let [old, new] = [&change.before, &change.after]
                .map(|version| version.as_ref().filter(|version| !version.is_folder()));
            let patch = |old, new| {
                self.patch(self.shown(change), old, new)
                    .map_err(|cause| failed(&self.store.path, cause))
            };
            // Git writes a file that has become a link as one that goes and one that comes.
            match old.zip(new).is_some_and(|(old, new)| old.is_link() != new.is_link()) {
                true => Ok(patch(old, None)? + &patch(None, new)?),
                false => patch(old, new),
            }
        })
    }

    fn patch(
        &self,
        path: &Path,
        old: Option<&Version>,
        new: Option<&Version>,
    ) -> Result<String, Cause> {
        let [a, b] = ["a/", "b/"].map(|side| quoted(side, path));
        let mut patch = format!("diff --git {a} {b}\n");
        match (old, new) {
            (None, None) => return Ok(String::new()),
            (None, Some(new)) => writeln!(patch, "new file mode {:o}", git_mode(new))?,
            (Some(old), None) => writeln!(patch, "deleted file mode {:o}", git_mode(old))?,
            (Some(old), Some(new)) if old.mode != new.mode => {
                let is_too_fine = git_mode(old) == git_mode(new);
                let [old, new] = [old, new]
                    .map(|version| if is_too_fine { version.mode } else { git_mode(version) });
                writeln!(patch, "old mode {old:o}\nnew mode {new:o}")?
            }
            _ => {}
        }
        if old.map(|old| &old.content) == new.map(|new| &new.content) {
            return Ok(patch);
        }
        let (old_bytes, new_bytes) = (self.saved(old)?, self.saved(new)?);
        let old = Side::new(old.is_some(), old_bytes.as_deref());
        let new = Side::new(new.is_some(), new_bytes.as_deref());
        Ok(patch + &unified(path, old, new))
    }

    fn saved(&self, version: Option<&Version>) -> rusqlite::Result<Option<Vec<u8>>> {
        match version.map(|version| &version.content) {
            Some(Content::Saved(digest)) => self.store.content(digest).map(Some),
            _ => Ok(None),
        }
    }
}

/// Git knows only links, programs and other files.
fn git_mode(version: &Version) -> u32 {
    match version.mode & 0o100 {
        _ if version.is_link() => 0o120_000,
        0 => 0o100_644,
        _ => 0o100_755,
    }
}
