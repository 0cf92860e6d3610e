//! Refuses a change that would lose what the model has not seen, or cannot write.

use std::path::Path;

use forgeguard_plugin::Turn;
use forgeguard_toolkit::MAX_EDITED_BYTES;
use forgeguard_toolkit::known_file::KnownFile;
use forgeguard_toolkit::secrets::{self, MASK};
use memchr::memmem;

/// What the notes hold that a tool puts in brackets, on a line of their own, where it shows only part.
const NOTES: [&str; 5] = [
    "read on with offset=",
    " bytes were left out here.",
    " more bytes were left out.",
    "Earlier output was left out.",
    "Bytes that are not UTF-8 are shown as",
];
/// How a run ends a result that it has shortened to save room.
const CUT_MARK: &str = " […]";

/// The tools write UTF-8, which would not be text in such a file.
pub(crate) fn check_is_text(file: &[u8]) -> Result<(), String> {
    let kind = match file {
        [0xff, 0xfe, 0, 0, ..] | [0, 0, 0xfe, 0xff, ..] => "UTF-32",
        [0xff, 0xfe, ..] | [0xfe, 0xff, ..] => "UTF-16",
        _ if memchr::memchr(0, file).is_some() => "binary or UTF-16",
        _ => return Ok(()),
    };
    Err(format!("It is {kind}, and this tool writes UTF-8. Convert or delete it first."))
}

/// Whether `new` may take the place of `old`, the file at `path`. For a new file, `old` is empty.
pub(crate) fn check_change(path: &str, old: &[u8], new: &[u8]) -> Result<(), String> {
    if new.len() as u64 > MAX_EDITED_BYTES {
        return Err(format!("It would grow past {} MiB.", MAX_EDITED_BYTES >> 20));
    }
    check_encoding(old, new)?;
    let is_in = |file: &[u8], part: &[u8]| memmem::find(file, part).is_some();
    let mut lines = new.split(|&byte| byte == b'\n').map(<[u8]>::trim_ascii);
    let is_note = |line: &&[u8]| {
        matches!(line, [b'[', .., b']'])
            && NOTES.iter().any(|note| is_in(line, note.as_bytes()))
            && !is_in(old, line)
    };
    let is_cut = |file: &[u8]| file.trim_ascii_end().ends_with(CUT_MARK.as_bytes());
    let cut = (!old.is_empty() && is_cut(new) && !is_cut(old)).then_some(CUT_MARK.as_bytes());
    if let Some(note) = lines.find(is_note).or(cut) {
        return Err(format!(
            "`{:.200}` is a note that only part of a text was shown, so the rest would be lost. \
             Change the file with Edit, and leave the note out.",
            String::from_utf8_lossy(note).trim()
        ));
    }
    let masks = |file| memmem::find_iter(file, MASK).count();
    let loses_secret = || {
        let text = String::from_utf8_lossy(old);
        let mut found =
            forgeguard_plugin::find_secrets(&text).into_iter().chain(secrets::find(&text, path));
        found.any(|secret| !is_in(new, text[secret].as_bytes()))
    };
    if masks(new) > masks(old) && (secrets::has_masked() || loses_secret()) {
        return Err(format!(
            "`{MASK}` stands for a secret that you were not shown, and must not be written in its place. \
             Use Edit on the text around it."
        ));
    }
    Ok(())
}

/// In a file that is not UTF-8, only ASCII means the same in both encodings.
fn check_encoding(old: &[u8], new: &[u8]) -> Result<(), String> {
    let characters = |file: &[u8]| -> usize {
        let valid = file.utf8_chunks().flat_map(|chunk| chunk.valid().chars());
        valid.filter(|&character| !character.is_ascii()).count()
    };
    if str::from_utf8(old).is_err() && characters(new) > characters(old) {
        return Err(
            "It is not UTF-8 but another encoding, such as Latin-1, so only ASCII can be written \
                    to it. Use Edit around the other characters, or convert it first."
                .into(),
        );
    }
    Ok(())
}

/// Whether the conversation has seen all of `file` as it is now, if it has looked at `path` at all.
pub(crate) fn check_has_seen(path: &Path, file: &[u8], turn: &Turn) -> Result<(), String> {
    let known = KnownFile::recall_all(path, turn);
    // With no `Read` on offer, a refusal would leave no way on.
    if known.is_empty() || turn.tool("Read").is_none() {
        return Ok(());
    }
    let now = KnownFile::new(Some(file), 0);
    let current = known.iter().filter(|known| known.is_same_version(&now));
    let shown = current.map(|known| known.shown).max();
    let shown = shown.ok_or("It has changed since you last saw it. Read it again first.")?;
    if shown < file.len() {
        let line = memchr::memchr_iter(b'\n', &file[..shown]).count() + 1;
        return Err(format!(
            "You see only part of it, and the rest would be lost. Use Edit, or first read on with \
             offset={line}."
        ));
    }
    Ok(())
}
