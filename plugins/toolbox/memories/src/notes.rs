//! `memories.add_ad_hoc_note`, which only ever adds a file.

use std::fs::{self, File};
use std::io::{ErrorKind, Write};

use forgeguard_plugin::{Output, files};
use forgeguard_toolkit::given;
use serde::Deserialize;
use serde_json::{Value, json};
use wasip2::random::random::get_random_u64;

use crate::store::Store;

const FOLDER: &str = "extensions/ad_hoc/notes";
const MAX_NOTE_BYTES: usize = 256 << 10;
const TIME_FORMAT: &str = "%Y-%m-%dT%H-%M-%S-";
const TIME_BYTES: usize = 20;
const MAX_SLUG_BYTES: usize = 80;
const SLUG_SOURCE_CHARS: usize = 40;

#[derive(Deserialize)]
pub(crate) struct Note {
    note: String,
    filename: Option<String>,
}

pub(crate) fn add(store: &Store, Note { note, filename }: Note) -> Result<Value, Output> {
    if note.trim().is_empty() || note.len() > MAX_NOTE_BYTES {
        return Err(format!(
            "A note must have some text, of at most {} KiB.",
            MAX_NOTE_BYTES >> 10
        )
        .into());
    }
    let name = given(filename).unwrap_or_else(|| name_for(&note));
    if !is_well_formed(&name) {
        return Err(Output::error(
            "Leave out `filename`, or give one like 2025-01-31T09-30-00-some-words.md.",
        ));
    }
    let path = format!("{FOLDER}/{name}");
    let folder = files::for_writing(&store.root.join(FOLDER).to_string_lossy())?;
    let place = folder.join(name);
    let fill = |mut file: File| {
        let written = file.write_all(note.as_bytes()).and_then(|()| file.sync_all());
        // Half a note would be taken for the whole, and would keep its name from a second try.
        written.inspect_err(|_| drop(fs::remove_file(&place)))
    };
    match fs::create_dir_all(&folder).and_then(|()| File::create_new(&place)).and_then(fill) {
        Ok(()) => Ok(json!({"path": path})),
        Err(error) if error.kind() == ErrorKind::AlreadyExists => {
            Err(format!("{path} exists already.").into())
        }
        Err(error) => Err(files::explain(&path, &error)),
    }
}

fn name_for(note: &str) -> String {
    let start = format!("{:.SLUG_SOURCE_CHARS$}", note.trim()).to_ascii_lowercase();
    let words = start.split(|c: char| !c.is_ascii_alphanumeric()).filter(|word| !word.is_empty());
    let slug: String = words.flat_map(|word| [word, "-"]).collect();
    format!(
        "{}{slug}{:06x}.md",
        jiff::Timestamp::now().strftime(TIME_FORMAT),
        get_random_u64() >> 40
    )
}

fn is_well_formed(name: &str) -> bool {
    let parts = name.strip_suffix(".md").and_then(|stem| stem.split_at_checked(TIME_BYTES));
    parts.is_some_and(|(time, slug)| {
        jiff::civil::DateTime::strptime(TIME_FORMAT, time).is_ok()
            && (1..=MAX_SLUG_BYTES).contains(&slug.len())
            && !slug.starts_with('-')
            && slug.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-'))
    })
}
