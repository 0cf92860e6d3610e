//! `apply_patch`. Every file's new content is worked out before any is written.

mod hunks;
mod syntax;

use std::collections::BTreeMap;
use std::path::PathBuf;

use forgeguard_plugin::files::{self, Change};
use forgeguard_plugin::{Output, ToolSpec, Turn};
use forgeguard_toolkit::known_file::KnownFile;
use forgeguard_toolkit::{text, tool};
use serde::Deserialize;
use serde_json::json;

use self::syntax::{Action, Section};
use crate::losses;

/// Of all the new files together, which go to the host at once.
const MAX_TOTAL_BYTES: usize = 24 << 20;

const FORMAT: &str = "*** Begin Patch\n*** Add File: PATH\n+line\n*** Delete File: PATH\n\
    *** Update File: PATH\n*** Move to: PATH (optional)\n@@ a line above the change (optional)\n \
    unchanged line\n-old line\n+new line\n*** End Patch";

#[derive(Deserialize)]
pub(crate) struct Arguments {
    patch: String,
}

pub(crate) fn spec() -> ToolSpec {
    let description = "Add, change, move or delete files. If any part fails, no file changes.";
    tool("apply_patch", description, json!({"patch": text(FORMAT)}), &["patch"])
        .with("aliases", json!({"input": "patch"}))
}

pub(crate) fn apply(Arguments { patch }: Arguments, turn: &Turn) -> Result<Output, Output> {
    let mut draft = Draft::default();
    let sections = syntax::parse(&patch).map_err(Output::error);
    let added = sections.and_then(|sections| {
        files::lock(&sections.iter().flat_map(Section::paths).collect::<Vec<_>>())?;
        sections.into_iter().try_for_each(|one| draft.add(one, turn))
    });
    added.map_err(|mut error| {
        error.content.insert_str(0, "No file is changed. ");
        error
    })?;
    let Draft { changes, mut summary, known, .. } = draft;
    files::change(&changes)?;
    summary.sort_by_key(|line| "AMD".find(&line[..1]));
    let output = Output::text(summary.join("\n"));
    Ok(known.iter().fold(output, |output, (path, known)| known.remember(path, turn, output)))
}

/// The changes so far. A later section sees them.
#[derive(Default)]
struct Draft {
    changes: Vec<Change>,
    /// The real path of each.
    places: Vec<PathBuf>,
    summary: Vec<String>,
    /// What the conversation will know of the files, by their real paths.
    known: BTreeMap<PathBuf, KnownFile>,
}

impl Draft {
    fn add(&mut self, Section { path, action }: Section<'_>, turn: &Turn) -> Result<(), Output> {
        let missing = || files::explain(path, &std::io::ErrorKind::NotFound.into());
        let refuse = |cause| format!("{path} cannot be changed so. {cause}");
        let line = match action {
            Action::Add(content) => {
                // To delete a file and add it anew is to overwrite it.
                if !self.exists(path)?
                    && let Ok(Some(old)) = crate::load(path)
                {
                    losses::check_has_seen(&files::for_writing(path)?, &old, turn)
                        .map_err(refuse)?;
                }
                losses::check_change(path, b"", content.as_bytes()).map_err(refuse)?;
                let known = KnownFile::new(Some(content.as_bytes()), content.len());
                self.create(path, content.into(), None)?;
                self.known.insert(files::for_writing(path)?, known);
                format!("A {path}")
            }
            Action::Delete => {
                if !self.exists(path)? {
                    return Err(missing());
                }
                self.push(path, None, None)?;
                format!("D {path}")
            }
            Action::Update { move_to, hunks } => {
                let old = match self.drafted(path)? {
                    Some(content) => content.clone(),
                    None => crate::load(path)?,
                };
                let old = old.ok_or_else(missing)?;
                losses::check_is_text(&old).map_err(refuse)?;
                let (new, is_loose) =
                    hunks::apply(&old, &hunks).map_err(|cause| format!("In {path}, {cause}"))?;
                losses::check_change(path, &old, &new).map_err(refuse)?;
                let from = files::for_writing(path)?;
                let known = self.known.remove(&from).or_else(|| KnownFile::recall(&from, turn));
                if let Some(known) = crate::known_after_edit(known, &old, &new) {
                    self.known.insert(files::for_writing(move_to.unwrap_or(path))?, known);
                }
                match move_to {
                    Some(to) if files::for_writing(to)? != files::for_writing(path)? => {
                        self.create(to, new, Some(path))?;
                        self.push(path, None, None)?;
                    }
                    _ => self.push(path, Some(new), None)?,
                }
                let remark =
                    if is_loose { " (matched but for whitespace or typography)" } else { "" };
                format!("M {}{remark}", move_to.unwrap_or(path))
            }
        };
        self.summary.push(line);
        Ok(())
    }

    fn drafted(&self, path: &str) -> Result<Option<&Option<Vec<u8>>>, Output> {
        let place = files::for_writing(path)?;
        Ok(self
            .places
            .iter()
            .rposition(|other| *other == place)
            .map(|at| &self.changes[at].content))
    }

    fn exists(&self, path: &str) -> Result<bool, Output> {
        match self.drafted(path)? {
            Some(content) => Ok(content.is_some()),
            None => Ok(files::for_writing(path)?.exists()),
        }
    }

    fn create(&mut self, path: &str, content: Vec<u8>, from: Option<&str>) -> Result<(), Output> {
        if self.exists(path)? {
            return Err(format!("{path} exists already. Update it, or delete it first.").into());
        }
        self.push(path, Some(content), from)
    }

    fn push(
        &mut self,
        path: &str,
        content: Option<Vec<u8>>,
        from: Option<&str>,
    ) -> Result<(), Output> {
        self.places.push(files::for_writing(path)?);
        self.changes.push(Change { path: path.into(), content, mode_of: from.map(Into::into) });
        match self.changes.iter().flat_map(|change| &change.content).map(Vec::len).sum() {
            ..=MAX_TOTAL_BYTES => Ok(()),
            _ => {
                Err(format!("The files have more than {} MiB together.", MAX_TOTAL_BYTES >> 20)
                    .into())
            }
        }
    }
}
