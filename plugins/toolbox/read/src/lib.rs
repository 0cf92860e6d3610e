//! `Read`: a file's exact text, a page at a time.

mod bookmark;
mod page;

use std::fs::{self, File};
use std::io::{BufReader, ErrorKind, Read as _, Seek, SeekFrom};
use std::num::NonZeroUsize;

use forgeguard_plugin::{About, Call, Need, Output, Plugin, Tool, ToolSpec, Turn, files};
use forgeguard_toolkit::known_file::KnownFile;
use forgeguard_toolkit::{MAX_EDITED_BYTES, MAX_WHOLE_BYTES};
use serde::Deserialize;
use serde_json::json;

use self::bookmark::Bookmark;
use self::page::{Page, Position};

const BOM: &[u8] = "\u{feff}".as_bytes();
/// With its footer, a page stays within what `limit-output` lets through.
const DEFAULT_PAGE_BYTES: usize = 24 << 10;
/// A file with a NUL among this many first bytes is no text.
const SNIFFED_BYTES: usize = 32 << 10;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Settings {
    page_bytes: Option<NonZeroUsize>,
}

#[derive(Deserialize)]
struct Arguments {
    file_path: String,
    offset: Option<usize>,
    limit: Option<usize>,
    column: Option<usize>,
}

struct Read;

impl Plugin for Read {
    fn about() -> Result<About, String> {
        forgeguard_plugin::settings::<Settings>()?;
        Ok(forgeguard_plugin::about!().order(510).needs(Need::Read))
    }
}

impl Tool for Read {
    fn specs() -> Vec<ToolSpec> {
        let count =
            |description| json!({"type": "integer", "minimum": 0, "description": description});
        let properties = json!({
            "file_path": {"type": "string"},
            "offset": count("First line, from 1"),
            "limit": count("Number of lines"),
            "column": count("Only to go on in a line that was cut"),
        });
        vec![forgeguard_toolkit::lookup("Read", "Read a text file.", properties, &["file_path"])]
    }

    fn run(call: &Call, turn: &Turn) -> Output {
        call.decode().and_then(|arguments| read(arguments, turn)).unwrap_or_else(|error| error)
    }
}

fn read(
    Arguments { file_path, offset, limit, column }: Arguments,
    turn: &Turn,
) -> Result<Output, Output> {
    let settings: Settings = forgeguard_plugin::settings().map_err(Output::error)?;
    let path = files::for_reading(&file_path)?;
    let failed = |error| files::explain(&file_path, &error);
    let metadata = match fs::metadata(&path) {
        Err(error) if error.kind() == ErrorKind::NotFound => {
            return Err(KnownFile::new(None, 0).remember(
                &path,
                turn,
                failed(error).with("absent", true),
            ));
        }
        metadata => metadata.map_err(failed)?,
    };
    // Opening a pipe would wait for ever.
    if !metadata.is_file() {
        return Err(Output::error(format!("{file_path} is a folder or a device, not a file.")));
    }
    let from = Position { line: offset.unwrap_or(1).max(1), column: column.unwrap_or(1).max(1) };
    let size = settings.page_bytes.map_or(DEFAULT_PAGE_BYTES, NonZeroUsize::get);
    let for_program = turn.facts().for_program;
    let size = if for_program { MAX_WHOLE_BYTES } else { size };
    let (limit, is_editable) =
        (limit.filter(|&lines| lines > 0), metadata.len() <= MAX_EDITED_BYTES);
    let (mut file, earlier) = (File::open(&path).map_err(failed)?, KnownFile::recall(&path, turn));
    let bookmark = Bookmark::recall(&path, &metadata, from)
        .filter(|_| !for_program && (earlier.is_some() || !is_editable));
    let (page, bom_bytes, known) = if let Some(Bookmark { skipped, bom_bytes, .. }) = bookmark {
        file.seek(SeekFrom::Start((bom_bytes + skipped) as u64)).map_err(failed)?;
        let page = Page::read_on(&mut BufReader::new(file), skipped, from, limit, size);
        (page.map_err(failed)?, bom_bytes, earlier.filter(|_| is_editable))
    } else {
        // Of a file that may be written back, the page and the digest must be of the same version.
        let head_bytes = if is_editable { MAX_EDITED_BYTES } else { SNIFFED_BYTES as u64 };
        let mut head = Vec::with_capacity(metadata.len().min(head_bytes) as usize);
        file.by_ref().take(head_bytes).read_to_end(&mut head).map_err(failed)?;
        if head[..head.len().min(SNIFFED_BYTES)].contains(&0) {
            return Err(Output::error(format!(
                "{file_path} holds NUL bytes, so it is binary or UTF-16, not UTF-8 text."
            )));
        }
        let bom_bytes = if head.starts_with(BOM) { BOM.len() } else { 0 };
        let mut reader = head[bom_bytes..].chain(BufReader::with_capacity(SNIFFED_BYTES, file));
        let page = Page::read(&mut reader, from, limit, size).map_err(failed)?;
        let known = is_editable.then(|| KnownFile::new(Some(&head), bom_bytes));
        (
            page,
            bom_bytes,
            known.map(|now| earlier.filter(|then| then.is_same_version(&now)).unwrap_or(now)),
        )
    };
    if for_program && !page.is_exact() {
        return Err(
            format!("{file_path} is not UTF-8, or is larger than {} MiB.", size >> 20).into()
        );
    }
    // A script would take a remark for the file's text.
    let mut output =
        Output::text(if for_program && page.is_past_end() { String::new() } else { page.show() });
    if let Some(bookmark) = Bookmark::after(&page, &metadata, bom_bytes) {
        output = bookmark.remember(&path, output);
    }
    let Some(mut known) = known else { return Ok(output) };
    if bom_bytes + page.range().start <= known.shown.max(bom_bytes) {
        known.shown = known.shown.max(bom_bytes + page.range().end);
    }
    Ok(known.remember(&path, turn, output))
}

forgeguard_plugin::export!(Read: Tool);
