//! What a conversation knows of a file. `Read` notes it, so that `Write` replaces nothing unseen.

use std::hash::{DefaultHasher, Hasher};
use std::path::Path;

use forgeguard_plugin::{Output, Turn, state};
use serde::{Deserialize, Serialize};

/// One version of a file, and how much of it the conversation has seen.
#[derive(Serialize, Deserialize)]
pub struct KnownFile {
    /// `None` if there was no such file.
    digest: Option<String>,
    /// How many bytes have been shown, from the start and with no gap.
    pub shown: usize,
    /// Set by the host, once a run has cut the result that showed it.
    #[serde(default, skip_serializing)]
    shortened: bool,
}

impl KnownFile {
    /// `content` is `None` for a file that does not exist.
    pub fn new(content: Option<&[u8]>, shown: usize) -> Self {
        let digest = content.map(|bytes| {
            let mut hasher = DefaultHasher::new();
            hasher.write(bytes);
            format!("{:016x}", hasher.finish())
        });
        Self { digest, shown, shortened: false }
    }

    /// What an earlier result has remembered of the file at this real path.
    pub fn recall(path: &Path, turn: &Turn) -> Option<Self> {
        Self::under(&key(path, turn.facts().for_program))
    }

    /// All that the caller may go by. A script is the model's work, and so has what the model knows too.
    pub fn recall_all(path: &Path, turn: &Turn) -> Vec<Self> {
        let own = turn.facts().for_program.then(|| key(path, true));
        own.into_iter().chain([key(path, false)]).filter_map(|key| Self::under(&key)).collect()
    }

    fn under(key: &str) -> Option<Self> {
        let known: Self = serde_json::from_str(&state::recall(key)?).ok()?;
        Some(if known.shortened { Self { shown: 0, ..known } } else { known })
    }

    /// Whether the two are of the same content.
    pub fn is_same_version(&self, other: &Self) -> bool {
        self.digest == other.digest
    }

    /// Has `output` remember it.
    pub fn remember(&self, path: &Path, turn: &Turn, output: Output) -> Output {
        output.remembering(&key(path, turn.facts().for_program), serde_json::json!(self))
    }
}

/// What a script has read, the model has not seen.
fn key(path: &Path, for_program: bool) -> String {
    format!("{}{}", if for_program { "program:" } else { "" }, path.display())
}
