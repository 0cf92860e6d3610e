//! Walks a folder in order of name. The `ignore` crate's own walker cannot say what it left out.

use std::fs;
use std::path::{Path, PathBuf};

use forgeguard_plugin::{Output, files};
use ignore::gitignore::{Gitignore, GitignoreBuilder};
use wasip2::filesystem::types::DescriptorType;

use crate::folder::Root;

/// Within a plugin's stack.
const MAX_DEPTH: usize = 100;
const IGNORE_FILES: [&str; 2] = [".gitignore", ".ignore"];

pub(crate) struct Entry<'a> {
    pub(crate) path: &'a Path,
    base: &'a Path,
    /// A link is none: the walk follows no link, and so meets no file twice.
    pub(crate) is_file: bool,
    written_base: &'a Path,
}

impl<'a> Entry<'a> {
    /// From the base of the walk.
    pub(crate) fn relative(&self) -> &'a Path {
        self.path.strip_prefix(self.base).unwrap_or(self.path)
    }

    /// The path as the caller would write it.
    pub(crate) fn shown(&self) -> String {
        let path: PathBuf = self.written_base.join(self.relative()).components().collect();
        path.strip_prefix(".").unwrap_or(&path).display().to_string()
    }
}

#[derive(Default, Clone, Copy)]
pub(crate) struct PassedOver {
    pub(crate) ignored: usize,
    pub(crate) unreadable: usize,
}

pub(crate) struct Walk<'a> {
    pub(crate) max_depth: usize,
    written_base: &'a Path,
    base: PathBuf,
    root: Option<Root>,
    /// Outermost first. `None` if ignore files do not apply.
    rules: Option<Vec<Gitignore>>,
    passed_over: PassedOver,
}

impl<'a> Walk<'a> {
    pub(crate) fn new(path: &'a str, include_ignored: bool) -> Result<Self, Output> {
        let base = files::for_reading(path)?;
        fs::metadata(&base).map_err(|error| files::explain(path, &error))?;
        let rules = (!include_ignored).then(|| {
            // Those of the folders above apply up to the repository's root, or that of the grant.
            let inner = base.ancestors().take_while(|folder| !folder.join(".git").exists());
            let mut above: Vec<_> = inner.filter_map(Path::parent).map(rules_of).collect();
            above.reverse();
            above
        });
        Ok(Self {
            max_depth: usize::MAX,
            written_base: Path::new(path),
            root: Root::around(&base),
            base,
            rules,
            passed_over: PassedOver::default(),
        })
    }

    pub(crate) fn run(mut self, visit: &mut dyn FnMut(Entry<'_>)) -> PassedOver {
        let base = self.base.clone();
        match base.is_dir() {
            true => self.descend(&base, 1, visit),
            false => visit(self.entry(&base, base.is_file())),
        }
        self.passed_over
    }

    fn entry<'e>(&'e self, path: &'e Path, is_file: bool) -> Entry<'e> {
        Entry { path, base: &self.base, is_file, written_base: self.written_base }
    }

    fn descend(&mut self, folder: &Path, depth: usize, visit: &mut dyn FnMut(Entry<'_>)) {
        let (children, unreadable) =
            self.root.as_ref().and_then(|root| root.list(folder)).unwrap_or((Vec::new(), 1));
        self.passed_over.unreadable += unreadable;
        let has_rules = children.iter().any(|child| IGNORE_FILES.contains(&&*child.name));
        if let Some(rules) = &mut self.rules {
            rules.push(if has_rules { rules_of(folder) } else { Gitignore::empty() });
        }
        for child in children.iter().filter(|child| child.name != ".git") {
            let (path, is_dir) =
                (folder.join(&child.name), child.type_ == DescriptorType::Directory);
            if self.is_ignored(&path, is_dir) {
                self.passed_over.ignored += 1;
                continue;
            }
            visit(self.entry(&path, child.type_ == DescriptorType::RegularFile));
            match is_dir && depth < self.max_depth {
                true if depth == MAX_DEPTH => self.passed_over.unreadable += 1,
                true => self.descend(&path, depth + 1, visit),
                false => {}
            }
        }
        self.rules.as_mut().and_then(Vec::pop);
    }

    fn is_ignored(&self, path: &Path, is_dir: bool) -> bool {
        let verdicts = self.rules.iter().flatten().rev().map(|rules| rules.matched(path, is_dir));
        verdicts
            .into_iter()
            .find(|verdict| !verdict.is_none())
            .is_some_and(|verdict| verdict.is_ignore())
    }
}

/// As in git, a line that makes no sense is skipped.
fn rules_of(folder: &Path) -> Gitignore {
    let mut rules = GitignoreBuilder::new(folder);
    for file in IGNORE_FILES.map(|name| folder.join(name)).iter().filter(|file| file.is_file()) {
        rules.add(file);
    }
    rules.build().unwrap_or_else(|_| Gitignore::empty())
}
