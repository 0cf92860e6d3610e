//! Shows what a model or a tool has written.

use std::io::{self, Write};

const EXCERPT_BYTES: usize = 160;

/// `text` without the characters that could drive a terminal or reorder a line.
pub(super) fn inert(text: &str) -> String {
    let is_active = |c: char| {
        c.is_control() && !matches!(c, '\n' | '\t')
            || matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
    };
    text.replace("\r\n", "\n").replace(is_active, "\u{fffd}")
}

/// The start of `text`, on one line.
pub(super) fn excerpt(text: &str) -> String {
    let end = text.floor_char_boundary(EXCERPT_BYTES);
    let start = inert(text[..end].trim()).replace(['\n', '\t'], " ");
    if end < text.len() { start + "…" } else { start }
}

pub(super) fn write_table<const N: usize>(
    head: [&str; N],
    rows: impl Iterator<Item = [String; N]>,
) -> io::Result<()> {
    let rows: Vec<_> = std::iter::once(head.map(String::from))
        .chain(rows.map(|row| row.map(|cell| excerpt(&cell))))
        .collect();
    let widths: [usize; N] = std::array::from_fn(|column| {
        rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0)
    });
    for row in &rows {
        let cells = row.iter().zip(widths).map(|(cell, width)| format!("{cell:width$}  "));
        writeln!(io::stdout(), "{}", cells.collect::<String>().trim_end())?;
    }
    Ok(())
}
