//! The paths that the operator has taken out of every grant.

use std::collections::{BTreeSet, HashSet};
use std::io;
use std::os::fd::AsFd;
use std::path::{Component, Path, PathBuf};

use cap_std::fs::{DirEntry, MetadataExt};
use globset::{GlobBuilder, GlobSet, GlobSetBuilder};

use crate::Grants;
use crate::grants::Folder;
use crate::paths::{path_of, real_path};
use crate::walk::walk;

/// Denies each path that a pattern matches, and all below it. The default denies nothing.
#[derive(Debug, Default)]
pub struct DenyList {
    patterns: GlobSet,
    /// The real paths that links give to what the patterns match.
    aliases: BTreeSet<PathBuf>,
}

impl DenyList {
    /// It walks `grants` for links, and so blocks. The error is the wrong pattern, and what is wrong with it.
    pub fn new<'a>(written: &'a [String], grants: &Grants) -> Result<Self, (&'a str, String)> {
        let mut patterns = GlobSetBuilder::new();
        for text in written {
            let wrong = |cause: String| (text.as_str(), cause);
            let pattern = over_real_paths(text).map_err(|cause| wrong(cause.into()))?;
            // Some file systems ignore case.
            let glob =
                GlobBuilder::new(&pattern).literal_separator(true).case_insensitive(true).build();
            let glob = glob.map_err(|error| wrong(format!("is no glob: {}", error.kind())))?;
            let matcher = glob.compile_matcher();
            patterns.add(glob);
            let is_covered =
                |grant: &&Folder| grant.path.ancestors().any(|path| matcher.is_match(path));
            if let Some(grant) = grants.folders.iter().find(is_covered) {
                return Err(wrong(format!(
                    "covers all of the granted folder {}; write a longer or an absolute path",
                    grant.path.display()
                )));
            }
        }
        let patterns = patterns.build().map_err(|error| ("", error.to_string()))?;
        let mut list = Self { patterns, aliases: BTreeSet::new() };
        if !list.is_empty() {
            list.aliases = list.find_aliases(grants);
        }
        Ok(list)
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.patterns.is_empty()
    }

    /// Whether `path`, which is absolute, is denied.
    pub fn covers(&self, path: &Path) -> bool {
        !self.is_empty() && path.ancestors().any(|path| self.names(path))
    }

    /// The same for what has been opened. Unlike a path, it cannot be bent after the check.
    pub(crate) fn covers_open(&self, file: impl AsFd) -> bool {
        !self.is_empty() && path_of(file).map_or(true, |path| self.covers(&path))
    }

    /// The same for a path whose folder is known to be allowed.
    pub(crate) fn names(&self, path: &Path) -> bool {
        self.patterns.is_match(path) || self.aliases.contains(path)
    }

    /// Whether `real` is a folder of `grants` with something denied in it.
    pub(crate) fn covers_part_of(&self, real: &Path, grants: &Grants) -> bool {
        let grant = grants
            .folder_of(real, false)
            .filter(|_| real.symlink_metadata().is_ok_and(|entry| entry.is_dir()));
        grant.is_some_and(|grant| {
            !self.find_in(grant, real.strip_prefix(&grant.path).unwrap_or(real)).is_empty()
        })
    }

    /// The outermost denied paths in the folder `top` of `grant`, and the folders that cannot be searched for any.
    pub(crate) fn find_in(&self, grant: &Folder, top: &Path) -> Vec<PathBuf> {
        if self.is_empty() {
            return Vec::new();
        }
        if self.covers(&grant.path) {
            return vec![PathBuf::new()];
        }
        let mut found = Vec::new();
        let unreadable = walk(grant, top, |folder, entry| {
            let path = folder.join(entry.file_name());
            let is_denied = self.names(&grant.path.join(&path));
            found.extend(is_denied.then_some(path));
            Ok(!is_denied && is_folder(entry)?)
        });
        [found, unreadable].concat()
    }

    /// Where the denied symbolic links lead, and the other names of the denied files.
    fn find_aliases(&self, grants: &Grants) -> BTreeSet<PathBuf> {
        let (mut aliases, mut linked) = (BTreeSet::new(), Vec::new());
        for grant in &grants.folders {
            walk(grant, Path::new(""), |folder, entry| {
                let path = grant.path.join(folder).join(entry.file_name());
                match entry.metadata() {
                    Ok(link) if link.is_symlink() && self.covers(&path) => {
                        // A link to a folder around itself would take the whole grant.
                        aliases
                            .extend(real_path(&path).ok().filter(|real| !path.starts_with(real)));
                    }
                    Ok(file) if file.is_file() && file.nlink() > 1 => {
                        linked.push(((file.dev(), file.ino()), path));
                    }
                    _ => {}
                }
                is_folder(entry)
            });
        }
        let is_denied =
            |path: &Path| self.covers(path) || path.ancestors().any(|path| aliases.contains(path));
        let denied: HashSet<_> =
            linked.iter().filter(|(_, path)| is_denied(path)).map(|(file, _)| *file).collect();
        aliases.extend(
            linked.into_iter().filter(|(file, _)| denied.contains(file)).map(|(_, path)| path),
        );
        aliases
    }
}

/// A relative pattern matches at any depth, so that it holds from whichever folder it was meant.
fn over_real_paths(written: &str) -> Result<String, &'static str> {
    let mut parts: Vec<_> =
        Path::new(written.trim()).components().filter(|part| *part != Component::CurDir).collect();
    // To deny all that a folder holds is to deny the folder.
    parts.pop_if(|last| last.as_os_str() == "**");
    let pattern =
        |parts: &[Component<'_>]| PathBuf::from_iter(parts).to_string_lossy().into_owned();
    match parts.first() {
        None => Err("is empty, or matches everything"),
        Some(_) if parts.contains(&Component::ParentDir) => {
            Err("has `..`; write the absolute path")
        }
        Some(first) if first.as_os_str() == "~" => Err("starts with `~`; write the absolute path"),
        Some(_) if written.split('{').next().is_some_and(|outside| outside.contains(',')) => {
            Err("has a comma; give each pattern by itself")
        }
        Some(_) if written.contains("/,") || written.contains("/}") => {
            Err("has a final `/` within braces; leave it out")
        }
        // In a .gitignore, that would be the top of the project.
        Some(Component::RootDir) if !PathBuf::from_iter(parts.iter().take(2)).exists() => Err(
            "is taken from the root of this machine, where it names nothing; leave the first `/` out",
        ),
        Some(Component::RootDir) => {
            let is_literal = |part: &&Component<'_>| {
                !part.as_os_str().to_string_lossy().contains(['*', '?', '[', '{', '\\'])
            };
            let (literal, rest) = parts.split_at(parts.iter().take_while(is_literal).count());
            let real = real_path(&PathBuf::from_iter(literal)).map_err(|_| "cannot be resolved")?;
            let real = PathBuf::from(globset::escape(&real.to_string_lossy()));
            Ok(pattern(&[&Vec::from_iter(real.components()), rest].concat()))
        }
        Some(_) => Ok(format!("**/{}", pattern(&parts))),
    }
}

/// Not every file system gives the type with the listing.
fn is_folder(entry: &DirEntry) -> io::Result<bool> {
    match entry.file_type() {
        Ok(kind) if kind.is_dir() || kind.is_file() => Ok(kind.is_dir()),
        _ => match entry.metadata() {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(false),
            metadata => Ok(metadata?.is_dir()),
        },
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn list(pattern: &str) -> Result<DenyList, String> {
        DenyList::new(&[pattern.to_owned()], &Grants::default()).map_err(|(_, cause)| cause)
    }

    #[test]
    fn a_pattern_takes_what_it_names_and_all_below() {
        for (patterns, denied, allowed) in [
            (&["keys", "keys/", "./keys", "keys/**", " KEYS\r"][..], "/w/a/keys/b", "/w/keys2"),
            (&["*.pem", "**/*.pem", "*.{key,pem}"], "/w/a/.b.pem", "/w/a.pem.txt"),
            (&["a/*.env", "w/a/*.env"], "/w/a/b.env", "/w/a/b/c.env"),
            (&["/usr/none/a", "/usr/none//a/", "/usr/none/*"], "/usr/none/a/b", "/w/usr/none/a"),
        ] {
            for pattern in patterns {
                let covers = |path| list(pattern).unwrap().covers(Path::new(path));
                assert_eq!([denied, allowed].map(covers), [true, false], "{pattern}");
            }
        }
    }

    #[test]
    fn a_pattern_that_could_not_hold_is_refused() {
        for (pattern, cause) in [
            ("", "empty"),
            (".", "empty"),
            ("../a", "`..`"),
            ("~/.ssh", "`~`"),
            ("[a", "no glob"),
            ("/.env", "root of this machine"),
            (".env,keys", "comma"),
            ("{.env,keys/}", "braces"),
        ] {
            assert!(list(pattern).unwrap_err().contains(cause), "{pattern}");
        }
    }
}
