//! Where the last page ended, so that the next one need not read the whole file again.

use std::fs::Metadata;
use std::path::Path;
use std::time::SystemTime;

use forgeguard_plugin::{Output, state};
use serde::{Deserialize, Serialize};

use crate::page::{Page, Position};

#[derive(Serialize, Deserialize)]
pub(crate) struct Bookmark {
    /// The file's size and time. A change that keeps both is still caught by the digest, when the file is written.
    stamp: (u64, SystemTime),
    next: Position,
    /// The bytes of text before `next`, and those of a byte order mark before the text.
    pub(crate) skipped: usize,
    pub(crate) bom_bytes: usize,
}

impl Bookmark {
    pub(crate) fn after(page: &Page, file: &Metadata, bom_bytes: usize) -> Option<Self> {
        Some(Self { stamp: stamp(file)?, next: page.next?, skipped: page.range().end, bom_bytes })
    }

    /// The one for a page that begins at `from`, if the file has not changed.
    pub(crate) fn recall(path: &Path, file: &Metadata, from: Position) -> Option<Self> {
        let bookmark: Self = serde_json::from_str(&state::recall(&key(path))?).ok()?;
        (bookmark.next == from && Some(bookmark.stamp) == stamp(file)).then_some(bookmark)
    }

    pub(crate) fn remember(&self, path: &Path, output: Output) -> Output {
        output.remembering(&key(path), serde_json::json!(self))
    }
}

fn stamp(file: &Metadata) -> Option<(u64, SystemTime)> {
    Some((file.len(), file.modified().ok()?))
}

fn key(path: &Path) -> String {
    format!("bookmark:{}", path.display())
}
