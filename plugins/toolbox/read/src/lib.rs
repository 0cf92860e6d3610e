//! `Read`: a file's exact text, a page at a time.

mod page;

use std::fs::{self, File};
use std::io::{BufRead, BufReader};
use std::num::NonZeroUsize;

use forgeguard_plugin::{About, Call, Need, Output, Plugin, Tool, ToolSpec, Turn, files};
use forgeguard_toolkit::MAX_WHOLE_BYTES;
use serde::Deserialize;
use serde_json::json;

use self::page::{Page, Position};

const BOM: &[u8] = "\u{feff}".as_bytes();
/// With its footer, a page stays within what `limit-output` lets through.
const DEFAULT_PAGE_BYTES: usize = 24 << 10;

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
    // Opening a pipe would wait for ever.
    if !fs::metadata(&path).map_err(failed)?.is_file() {
        return Err(Output::error(format!("{file_path} is a folder or a device, not a file.")));
    }
    let mut reader = BufReader::with_capacity(32 << 10, File::open(&path).map_err(failed)?);
    let head = reader.fill_buf().map_err(failed)?;
    if head.contains(&0) {
        return Err(Output::error(format!(
            "{file_path} holds NUL bytes, so it is binary or UTF-16, not UTF-8 text."
        )));
    }
    if head.starts_with(BOM) {
        reader.consume(BOM.len());
    }
    let from = Position { line: offset.unwrap_or(1).max(1), column: column.unwrap_or(1).max(1) };
    let size = settings.page_bytes.map_or(DEFAULT_PAGE_BYTES, NonZeroUsize::get);
    let for_program = turn.facts().for_program;
    let size = if for_program { MAX_WHOLE_BYTES } else { size };
    let page =
        Page::read(&mut reader, from, limit.filter(|&lines| lines > 0), size).map_err(failed)?;
    if for_program && !page.is_exact() {
        return Err(
            format!("{file_path} is not UTF-8, or is larger than {} MiB.", size >> 20).into()
        );
    }
    Ok(Output::text(page.show()))
}

forgeguard_plugin::export!(Read: Tool);
