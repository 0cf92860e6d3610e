//! Cuts a page out of a file of any size, without holding more than the page.

use std::borrow::Cow;
use std::io::{self, BufRead, Read};
use std::ops::Range;

use serde::{Deserialize, Serialize};

/// So that a page always holds a whole character.
const MIN_PAGE_BYTES: usize = 4;

/// Both count from 1, and the column in bytes.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Position {
    pub(crate) line: usize,
    pub(crate) column: usize,
}

pub(crate) struct Page {
    /// How many bytes come before it.
    skipped: usize,
    bytes: Vec<u8>,
    /// Where to go on, if the page was full before the lines that were asked for had ended.
    pub(crate) next: Option<Position>,
    /// How many lines the file has, if the page would begin after them.
    ends_after: Option<usize>,
}

impl Page {
    /// `reader` is at the start of the text.
    pub(crate) fn read(
        reader: &mut impl BufRead,
        from: Position,
        limit: Option<usize>,
        size: usize,
    ) -> io::Result<Self> {
        let mut skipped = 0_usize;
        for lines in 1..from.line {
            let length = reader.skip_until(b'\n')?;
            skipped = skipped.saturating_add(length);
            if reader.fill_buf()?.is_empty() {
                let ends_after = Some(if length == 0 { 0 } else { lines });
                return Ok(Self { skipped, bytes: Vec::new(), next: None, ends_after });
            }
        }
        // Small models fill in every argument, and no line is ever cut this early.
        let from = if from.column + MIN_PAGE_BYTES <= least_bytes(size) {
            Position { column: 1, ..from }
        } else {
            from
        };
        let indent = reader.by_ref().take(from.column as u64 - 1).skip_until(b'\n')?;
        Self::read_on(reader, skipped.saturating_add(indent), from, limit, size)
    }

    /// `reader` is at `from`, which is after `skipped` bytes.
    pub(crate) fn read_on(
        reader: &mut impl BufRead,
        skipped: usize,
        from: Position,
        limit: Option<usize>,
        size: usize,
    ) -> io::Result<Self> {
        let (least, mut size, mut bytes) =
            (least_bytes(size), size.max(MIN_PAGE_BYTES), Vec::new());
        for lines in 0..limit.unwrap_or(usize::MAX) {
            let start = bytes.len();
            if reader.by_ref().take((size + 1 - start) as u64).read_until(b'\n', &mut bytes)? == 0 {
                break;
            }
            // Each byte that is not UTF-8 is shown as three.
            let foreign: usize =
                bytes[start..].utf8_chunks().map(|chunk| chunk.invalid().len()).sum();
            size = size.saturating_sub(2 * foreign).max(start).max(least);
            if bytes.len() > size {
                let is_char_start = |at: &usize| bytes[*at] & 0xc0 != 0x80;
                let end = if start > 0 {
                    start
                } else {
                    (1..=size).rev().take(4).find(is_char_start).unwrap_or(size)
                };
                bytes.truncate(end);
                let column = if start > 0 { 1 } else { from.column + end };
                return Ok(Self {
                    skipped,
                    bytes,
                    next: Some(Position { line: from.line + lines, column }),
                    ends_after: None,
                });
            }
        }
        Ok(Self { skipped, bytes, next: None, ends_after: None })
    }

    /// The bytes of the file that it shows.
    pub(crate) fn range(&self) -> Range<usize> {
        self.skipped..self.skipped.saturating_add(self.bytes.len())
    }

    pub(crate) fn is_past_end(&self) -> bool {
        self.ends_after.is_some()
    }

    /// Whether it shows all that was asked for, and nothing else.
    pub(crate) fn is_exact(&self) -> bool {
        self.next.is_none() && str::from_utf8(&self.bytes).is_ok()
    }

    pub(crate) fn show(&self) -> String {
        let text = String::from_utf8_lossy(&self.bytes);
        let mut remarks = Vec::new();
        if matches!(text, Cow::Owned(_)) {
            remarks.push("Bytes that are not UTF-8 are shown as \u{fffd}.".to_owned());
        }
        remarks.extend(self.next.map(|Position { line, column }| match column {
            1 => format!("More follows: read on with offset={line}."),
            _ => format!("This line is cut: read on with offset={line} and column={column}."),
        }));
        if let Some(lines) = self.ends_after {
            let plural = if lines == 1 { "" } else { "s" };
            format!("[The offset is past the end: the file has {lines} line{plural}.]")
        } else if remarks.is_empty() {
            text.into_owned()
        } else {
            format!("{text}\n[{}]", remarks.join(" "))
        }
    }
}

/// What a page holds even if none of it is UTF-8.
fn least_bytes(size: usize) -> usize {
    (size / 3).max(MIN_PAGE_BYTES)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pages_of_any_size_add_up_to_the_file_and_split_no_character() {
        let file = "one\r\n\nä€🚀 a long line\nend";
        for size in 1..30 {
            let (mut next, mut joined) = (Some(Position { line: 1, column: 1 }), String::new());
            while let Some(from) = next {
                let page = Page::read(&mut file.as_bytes(), from, None, size).unwrap();
                joined += str::from_utf8(&page.bytes).unwrap();
                next = page.next;
            }
            assert_eq!(joined, file, "{size}");
        }
    }
}
