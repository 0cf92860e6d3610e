//! Paths among the memories, and pages of results.

use std::path::{Component, Path, PathBuf};

use forgeguard_plugin::{Output, files};
use forgeguard_toolkit::{given, or_default};
use serde::Deserialize;
use serde_json::{Value, json};

/// A page ends past this, so that `limit-output` does not cut its JSON.
const PAGE_BYTES: usize = 20 << 10;

pub(crate) struct Store {
    pub(crate) root: PathBuf,
}

impl Store {
    pub(crate) fn open(folder: &str) -> Result<Self, Output> {
        files::for_reading(folder).map(|root| Self { root })
    }

    /// The file or folder at `path`, which leads through no link.
    pub(crate) fn find(&self, path: &str) -> Result<PathBuf, Output> {
        let missing = || files::explain(path, &std::io::ErrorKind::NotFound.into());
        let mut place = self.root.clone();
        for part in Path::new(path.trim()).components() {
            match part {
                Component::CurDir => {}
                Component::Normal(name) if name.as_encoded_bytes().starts_with(b".") => {
                    return Err(missing());
                }
                Component::Normal(name) => place.push(name),
                _ => return Err(Output::error("A memory's path is relative, with no `..`.")),
            }
            if place.symlink_metadata().map_err(|_| missing())?.is_symlink() {
                return Err(format!("{path} leads through a link.").into());
            }
        }
        Ok(place)
    }

    pub(crate) fn shown(&self, place: &Path) -> String {
        place.strip_prefix(&self.root).unwrap_or(place).display().to_string()
    }
}

#[derive(Deserialize)]
pub(crate) struct Paging {
    #[serde(default)]
    pub(crate) path: String,
    cursor: Option<String>,
    max_results: Option<u64>,
}

impl Paging {
    /// The page of `items` that was asked for, under `key`.
    pub(crate) fn page(
        &self,
        key: &str,
        mut items: impl Iterator<Item = Value>,
        most: usize,
    ) -> Result<Value, Output> {
        let start = given(self.cursor.clone()).map_or(Some(0), |cursor| cursor.trim().parse().ok());
        let start = start.filter(|&start| items.by_ref().take(start).count() == start);
        let start =
            start.ok_or_else(|| Output::error("`cursor` is not one that a page has given."))?;
        let (mut page, mut bytes, limit) =
            (Vec::new(), 0, or_default(self.max_results, most).min(most));
        while page.len() < limit && bytes < PAGE_BYTES {
            let Some(item) = items.next() else { break };
            bytes += item.to_string().len();
            page.push(item);
        }
        let next = items.next().map(|_| (start + page.len()).to_string());
        Ok(json!({"path": self.path, "truncated": next.is_some(), "next_cursor": next, key: page}))
    }
}
