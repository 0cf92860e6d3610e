//! Results in pages, which stay within what `limit-output` lets through.

use forgeguard_plugin::Output;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::{given, or_default};

const PAGE_BYTES: usize = 20 << 10;

/// The arguments that choose a page.
#[derive(Deserialize)]
pub struct Paging {
    #[serde(default)]
    /// What is listed.
    pub path: String,
    cursor: Option<String>,
    max_results: Option<u64>,
}

impl Paging {
    /// The page of `items` that was asked for, under `key`.
    pub fn page(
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
