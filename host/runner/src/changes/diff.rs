//! Shows changes as a patch in Git's format.

use std::fmt::Write;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::time::Duration;

use forgeguard_tools::Error;
use similar::TextDiff;

use super::version::{Content, Version};
use super::{Changes, failed};
use crate::database::Cause;

/// For one file. After it, the diff is still right but no longer the shortest.
const PATIENCE: Duration = Duration::from_secs(1);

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
        match (old.map(mode), new.map(mode)) {
            (None, None) => return Ok(String::new()),
            (None, Some(new)) => writeln!(patch, "new file mode {new:o}")?,
            (Some(old), None) => writeln!(patch, "deleted file mode {old:o}")?,
            (Some(old), Some(new)) if old != new => {
                writeln!(patch, "old mode {old:o}\nnew mode {new:o}")?
            }
            _ => {}
        }
        if old.map(|old| &old.content) == new.map(|new| &new.content) {
            return Ok(patch);
        }
        let [a, b] =
            [old.and(Some(a)), new.and(Some(b))].map(|name| name.unwrap_or("/dev/null".into()));
        match self.text(old)?.zip(self.text(new)?) {
            Some((old, new)) => {
                // Only a line feed ends a line for Git.
                let [old, new] =
                    [&old, &new].map(|text| text.split_inclusive('\n').collect::<Vec<_>>());
                let diff = TextDiff::configure()
                    .timeout(PATIENCE)
                    .newline_terminated(true)
                    .diff_slices(&old, &new);
                write!(patch, "{}", diff.unified_diff().header(&a, &b))?;
            }
            None => writeln!(patch, "Binary files {a} and {b} differ")?,
        }
        Ok(patch)
    }

    /// `None` if it is no text, or has no copy.
    fn text(&self, version: Option<&Version>) -> Result<Option<String>, Cause> {
        Ok(match version.map(|version| &version.content) {
            None => Some(String::new()),
            Some(Content::Saved(digest)) => String::from_utf8(self.store.content(digest)?)
                .ok()
                .filter(|text| !text.contains('\0')),
            Some(_) => None,
        })
    }
}

fn mode(version: &Version) -> u32 {
    if version.is_link() { 0o120_000 } else { version.mode }
}

/// A name that could pass for further lines of the patch is written as a C string.
fn quoted(side: &str, path: &Path) -> String {
    let is_plain = |name: &&str| !name.contains(|c: char| c.is_control() || "\"\\".contains(c));
    if let Some(name) = path.to_str().filter(is_plain) {
        return format!("{side}{name}");
    }
    let escaped = path.as_os_str().as_bytes().iter().map(|&byte| match byte {
        b' '..=b'~' if !b"\"\\".contains(&byte) => char::from(byte).to_string(),
        _ => format!("\\{byte:03o}"),
    });
    format!("\"{side}{}\"", escaped.collect::<String>())
}
