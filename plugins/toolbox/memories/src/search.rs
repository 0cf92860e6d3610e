//! `memories.search`.

use std::ops::Range;

use forgeguard_plugin::Output;
use forgeguard_toolkit::paging::Paging;
use forgeguard_toolkit::{count, or_default, tree, words};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::store::Store;

const MAX_MATCHES: usize = 200;
const MAX_CONTEXT_LINES: usize = 50;
const MAX_WINDOW_LINES: usize = 200;
const MAX_CONTENT_CHARS: usize = 4000;
const MAX_DEPTH: usize = 32;

#[derive(Deserialize)]
pub(crate) struct Search {
    queries: Vec<String>,
    match_mode: Option<Value>,
    line_count: Option<u64>,
    context_lines: Option<u64>,
    case_sensitive: Option<bool>,
    #[serde(default)]
    normalized: bool,
}

pub(crate) fn properties() -> Value {
    let mode = json!({"type": "string", "enum": ["any", "all_on_same_line", "all_within_lines"]});
    let window = count("For all_within_lines");
    json!({
        "queries": {"type": "array", "items": words(), "minItems": 1, "maxItems": 16, "description": "Literal texts"},
        "match_mode": {"anyOf": [mode, {"type": "object", "properties": {"type": mode, "line_count": window}}]},
        "line_count": window,
        "context_lines": count("Around each match"),
        "case_sensitive": {"type": "boolean", "description": "True by default"},
        "normalized": {"type": "boolean", "description": "Compare only letters and digits"},
    })
}

pub(crate) fn run(store: &Store, search: &Search, paging: &Paging) -> Result<Value, Output> {
    let wanted: Vec<_> = search.queries.iter().map(|query| search.comparable(query)).collect();
    if wanted.iter().any(|query| query.trim().is_empty()) {
        return Err(Output::error("A query is blank."));
    }
    let matches = tree::entries(&store.find(&paging.path)?, MAX_DEPTH).flat_map(|entry| {
        let path = store.shown(entry.path());
        let text = tree::read(entry.path(), &path).unwrap_or_default();
        let (lines, found) = search.scan(&text, &wanted);
        let spans = search.spans(&found);
        spans.into_iter().map(move |span| search.describe(&path, &lines, &found, span))
    });
    let mut page = paging.page("matches", matches, MAX_MATCHES)?;
    (page["queries"], page["match_mode"]) = (json!(search.queries), json!(search.mode()));
    Ok(page)
}

/// A bit for each query.
type Found = u32;

impl Search {
    fn mode(&self) -> &str {
        self.match_mode
            .as_ref()
            .and_then(|mode| mode.as_str().or(mode["type"].as_str()))
            .unwrap_or("any")
    }

    fn comparable(&self, text: &str) -> String {
        let kept: String =
            text.chars().filter(|c| !self.normalized || c.is_alphanumeric()).collect();
        if self.case_sensitive == Some(false) { kept.to_lowercase() } else { kept }
    }

    fn scan(&self, text: &str, wanted: &[String]) -> (Vec<String>, Vec<Found>) {
        let found = |line: &str| {
            let line = self.comparable(line);
            wanted
                .iter()
                .enumerate()
                .map(|(at, query)| Found::from(line.contains(query)) << at)
                .sum::<Found>()
        };
        text.lines().map(|line| (line.to_owned(), found(line))).unzip()
    }

    fn spans(&self, found: &[Found]) -> Vec<Range<usize>> {
        let within = self.match_mode.as_ref().and_then(|mode| mode["line_count"].as_u64());
        let width = match self.mode() {
            "all_on_same_line" => 1,
            "all_within_lines" => or_default(within.or(self.line_count), 1).min(MAX_WINDOW_LINES),
            _ => {
                return (0..found.len())
                    .filter(|&at| found[at] != 0)
                    .map(|at| at..at + 1)
                    .collect();
            }
        };
        let mut spans: Vec<Range<usize>> = Vec::new();
        for start in (0..found.len()).filter(|&at| found[at] != 0) {
            let mut seen = 0;
            let completes = |line: &Found| {
                seen |= line;
                seen.count_ones() as usize == self.queries.len()
            };
            let Some(last) = found[start..].iter().take(width).position(completes) else {
                continue;
            };
            // Only the shortest of the windows that end on one line counts.
            spans.pop_if(|earlier| earlier.end == start + last + 1);
            spans.push(start..start + last + 1);
        }
        spans
    }

    /// A long one starts shortly before its first match.
    fn excerpt(&self, content: &str) -> String {
        let plain = content.to_ascii_lowercase();
        let first =
            self.queries.iter().filter_map(|query| plain.find(&query.to_ascii_lowercase())).min();
        let start = first
            .filter(|_| content.len() > MAX_CONTENT_CHARS)
            .map_or(0, |at| at.saturating_sub(MAX_CONTENT_CHARS / 2));
        format!("{:.MAX_CONTENT_CHARS$}", &content[content.floor_char_boundary(start)..])
    }

    fn describe(&self, path: &str, lines: &[String], found: &[Found], span: Range<usize>) -> Value {
        let context = or_default(self.context_lines, 0).min(MAX_CONTEXT_LINES);
        let shown = span.start.saturating_sub(context)..(span.end + context).min(lines.len());
        let is_found = |at: &usize| found[span.clone()].iter().any(|line| line >> at & 1 == 1);
        json!({
            "path": path,
            "match_line_number": span.start + 1,
            "content_start_line_number": shown.start + 1,
            "content": self.excerpt(&lines[shown].join("\n")),
            "matched_queries": (0..self.queries.len()).filter(is_found).map(|at| &*self.queries[at]).collect::<Value>(),
        })
    }
}
