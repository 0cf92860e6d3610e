//! Finds the matching lines of files, which it reads a folder at a time.

use std::path::Path;

use forgeguard_plugin::files;
use grep_searcher::{BinaryDetection, Searcher, SearcherBuilder, sinks};

use crate::listing::Listing;
use crate::pattern::Pattern;
use crate::walk::Entry;

const MAX_LINE_BYTES: usize = 500;
/// A file with a longer line is counted as unreadable.
const MAX_BUFFER_BYTES: usize = 16 << 20;
const MAX_BATCH: usize = 256;

pub(crate) struct Lines<'a> {
    pattern: Pattern,
    searcher: Searcher,
    listing: &'a mut Listing,
    /// Where the waiting files are, and how the caller would write that, up to their names.
    folder: String,
    shown_folder: String,
    waiting: Vec<String>,
    unreadable: usize,
}

impl<'a> Lines<'a> {
    pub(crate) fn new(pattern: Pattern, listing: &'a mut Listing) -> Self {
        let searcher = SearcherBuilder::new()
            .binary_detection(BinaryDetection::quit(0))
            .heap_limit(Some(MAX_BUFFER_BYTES))
            .build();
        let (folder, shown_folder, waiting) = Default::default();
        Self { pattern, searcher, listing, folder, shown_folder, waiting, unreadable: 0 }
    }

    pub(crate) fn add(&mut self, entry: &Entry<'_>) {
        let Some((folder, name)) = entry.path.to_str().and_then(|path| path.rsplit_once('/'))
        else {
            return;
        };
        if folder != self.folder || self.waiting.len() == MAX_BATCH {
            self.search();
            let shown = entry.shown();
            self.shown_folder = shown[..shown.rfind('/').map_or(0, |at| at + 1)].to_owned();
            folder.clone_into(&mut self.folder);
        }
        self.waiting.push(name.to_owned());
    }

    /// Returns how many files could not be read.
    pub(crate) fn finish(mut self) -> usize {
        self.search();
        self.unreadable
    }

    fn search(&mut self) {
        let names = std::mem::take(&mut self.waiting);
        if names.is_empty() {
            return;
        }
        let mut contents = files::read_many(&self.folder, &names).unwrap_or_default().into_iter();
        for name in names {
            let sink = sinks::Lossy(|number, line| {
                let line = line.trim_end_matches(['\r', '\n']);
                let most = if self.listing.for_program { line.len() } else { MAX_LINE_BYTES };
                let (kept, cut) = line.split_at(line.floor_char_boundary(most));
                let mark = if cut.is_empty() { "" } else { "…" };
                self.listing.add(|| format!("{}{name}:{number}:{kept}{mark}", self.shown_folder));
                Ok(true)
            });
            let searched = match contents.next().flatten() {
                Some(bytes) if !self.pattern.may_match(&bytes) => Ok(()),
                Some(bytes) => self.searcher.search_slice(&self.pattern.matcher, &bytes, sink),
                None => self.searcher.search_path(
                    &self.pattern.matcher,
                    Path::new(&self.folder).join(&name),
                    sink,
                ),
            };
            self.unreadable += usize::from(searched.is_err());
        }
    }
}
