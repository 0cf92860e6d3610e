//! Lists a folder through WASI itself. `std::fs` ends the listing at the first name that is not UTF-8.

use std::path::{Path, PathBuf};

use wasip2::filesystem::preopens::get_directories;
use wasip2::filesystem::types::{
    Descriptor, DescriptorFlags, DirectoryEntry, OpenFlags, PathFlags,
};

/// The granted folder around the base of a walk.
pub(crate) struct Root(Descriptor, PathBuf);

impl Root {
    pub(crate) fn around(path: &Path) -> Option<Self> {
        let mut roots =
            get_directories().into_iter().map(|(folder, path)| Self(folder, path.into()));
        roots.find(|root| path.starts_with(&root.1))
    }

    /// The entries of `folder` in order of name, and how many more it has that cannot be named.
    pub(crate) fn list(&self, folder: &Path) -> Option<(Vec<DirectoryEntry>, usize)> {
        let relative = Path::new(".").join(folder.strip_prefix(&self.1).ok()?);
        let opened = self
            .0
            .open_at(
                PathFlags::empty(),
                relative.to_str()?,
                OpenFlags::DIRECTORY,
                DescriptorFlags::READ,
            )
            .ok()?;
        let listing = opened.read_directory().ok()?;
        let (mut entries, mut unnamed) = (Vec::new(), 0);
        while let Some(entry) = listing.read_directory_entry().transpose() {
            match entry {
                Ok(entry) => entries.push(entry),
                Err(_) => unnamed += 1,
            }
        }
        entries.sort_unstable_by(|a, b| a.name.cmp(&b.name));
        Some((entries, unnamed))
    }
}
