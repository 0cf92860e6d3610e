//! The results file: a line of JSON for each run, only ever appended.

use std::collections::BTreeMap;
use std::fs::{self, OpenOptions};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use forgeguard_core::Tokens;
use forgeguard_tools::Error;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::Transcript;

const FORMAT_VERSION: u64 = 1;

/// What makes two runs the same.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[allow(missing_docs, reason = "docs/eval.md has the format")]
pub struct Key {
    pub model: String,
    pub settings: String,
    pub arm: String,
    pub scenario: String,
    pub digest: String,
    pub seed: u32,
}

/// How a run has ended.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Verdict {
    /// With the right answer and state.
    Correct,
    /// With another.
    Wrong,
    /// With none.
    Incomplete,
    /// With a failure that is not the model's.
    Unscored,
}

impl Verdict {
    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Correct => "correct",
            Self::Wrong => "wrong",
            Self::Incomplete => "incomplete",
            Self::Unscored => "unscored",
        }
    }
}

/// One run.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[allow(missing_docs, reason = "docs/eval.md has the format")]
pub struct Row {
    #[serde(flatten)]
    pub key: Key,
    pub skill: String,
    pub tier: String,
    pub verdict: Verdict,
    pub cause: Option<String>,
    pub inferences: u32,
    pub ideal_inferences: u32,
    pub tool_errors: u32,
    pub compactions: u32,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub routing: Option<RouteUse>,
    pub milliseconds: u64,
    #[serde(default, skip_serializing_if = "Transcript::is_empty")]
    pub conversation: Transcript,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub solution: Vec<String>,
}

/// Where the turns went, on a route with several backends.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct RouteUse {
    pub(crate) turns: u32,
    /// By cause.
    pub(crate) escalations: BTreeMap<String, u32>,
    /// By backend.
    pub(crate) tokens: BTreeMap<String, Tokens>,
}

impl RouteUse {
    pub(crate) fn add_turn(&mut self, escalation: Option<&str>, tokens: &BTreeMap<String, Tokens>) {
        let escalations = escalation.into_iter().map(|cause| (cause.to_owned(), 1)).collect();
        self.add(&Self { turns: 1, escalations, tokens: tokens.clone() });
    }

    pub(crate) fn add(&mut self, more: &Self) {
        self.turns += more.turns;
        for (cause, count) in &more.escalations {
            *self.escalations.entry(cause.clone()).or_default() += count;
        }
        for (backend, tokens) in &more.tokens {
            *self.tokens.entry(backend.clone()).or_default() += *tokens;
        }
    }
}

/// A results file.
pub struct Results {
    path: PathBuf,
    /// Oldest first.
    pub rows: Vec<Row>,
    /// Whether a crash has left its last line with no end.
    is_torn: bool,
}

impl Results {
    /// One that does not exist yet has no rows. A damaged line is skipped with a warning.
    pub fn open(path: &Path) -> Result<Self, Error> {
        let bytes = match fs::read(path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Vec::new(),
            read => read.map_err(|error| {
                Error::config(format_args!("cannot read {}: {error}", path.display()))
            })?,
        };
        let (text, mut rows, shown) = (String::from_utf8_lossy(&bytes), Vec::new(), path.display());
        let lines = (1..)
            .zip(text.trim_start_matches('\u{feff}').lines())
            .filter(|(_, line)| !line.trim().is_empty());
        for (number, line) in lines {
            let version = serde_json::from_str::<Value>(line).map(|row| row["version"].as_u64());
            match (version, serde_json::from_str(line)) {
                (Ok(Some(FORMAT_VERSION)), Ok(row)) => rows.push(row),
                (Ok(Some(version @ 2..)), _) => {
                    return Err(Error::config(format_args!(
                        "{shown}:{number}: this forgeguard reads `version` {FORMAT_VERSION}, not {version}"
                    )));
                }
                // Adding to it would spoil someone's file.
                (version, _)
                    if rows.is_empty()
                        && (matches!(version, Ok(None)) || !line.starts_with('{')) =>
                {
                    return Err(Error::config(format_args!(
                        "{shown}:{number}: expected an evaluation result: a line of JSON in UTF-8, with `version` 1"
                    )));
                }
                _ => tracing::warn!("{shown}:{number}: skipping a damaged line"),
            }
        }
        Ok(Self {
            path: path.to_owned(),
            rows,
            is_torn: bytes.last().is_some_and(|&last| last != b'\n'),
        })
    }

    /// Whether this run need not be made again.
    pub fn has_scored(&self, key: &Key) -> bool {
        let is_same_scenario = |row: &&Row| {
            (&row.key.model, &row.key.settings, &row.key.scenario)
                == (&key.model, &key.settings, &key.scenario)
        };
        // A report counts the version that has run last.
        self.rows.iter().rfind(is_same_scenario).is_some_and(|row| row.key.digest == key.digest)
            && self.rows.iter().any(|row| row.key == *key && row.verdict != Verdict::Unscored)
    }

    /// Fails now, and not after the first run, if the file cannot be written.
    pub fn prepare(&mut self) -> io::Result<()> {
        let ending = if std::mem::take(&mut self.is_torn) { "\n" } else { "" };
        self.append(ending)
    }

    /// It is on the disk when this returns.
    pub fn add(&mut self, row: Row) -> io::Result<()> {
        #[derive(Serialize)]
        struct Line<'a> {
            version: u64,
            #[serde(flatten)]
            row: &'a Row,
        }

        self.append(&format!("{}\n", json!(Line { version: FORMAT_VERSION, row: &row })))?;
        self.rows.push(row);
        Ok(())
    }

    fn append(&self, text: &str) -> io::Result<()> {
        let mut file = OpenOptions::new().append(true).create(true).open(&self.path)?;
        file.write_all(text.as_bytes()).and_then(|()| file.sync_data())
    }
}
