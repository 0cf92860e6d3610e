//! Fenced code blocks and inline code.

use forgeguard_syntax::markup::{Fence, starts_line};

use super::{Open, Reader, Step};

/// A longer run of backticks opens no inline code, which bounds the searches in one paragraph.
const MAX_INLINE_BAR: usize = 4;
/// A fence's first line waits until this much of the block has come, so that a parser whose marker
/// starts the block can claim the fence too.
const PREVIEW_BYTES: usize = 48;

/// The backticks or tildes that open a block.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Bar {
    pub(crate) mark: char,
    pub(crate) length: usize,
}

impl Reader<'_> {
    /// Reads from a backtick or a tilde.
    pub(crate) fn code(&mut self, at: usize) -> Step {
        let (before, rest) = self.text.split_at(at);
        let mark = if rest.starts_with('`') { '`' } else { '~' };
        let bar = &rest[..rest.len() - rest.trim_start_matches(mark).len()];
        // Models also open a block at the end of a sentence.
        let opens_block =
            |fence: &Fence<'_>| starts_line(before) || mark == '`' && !fence.info.contains(' ');
        match Fence::at(rest).filter(opens_block) {
            Some(fence) => {
                let block = rest[fence.length..].trim_start();
                if !self.complete && block.len() < PREVIEW_BYTES && !block.contains('\n') {
                    return Step::Hold(at, None);
                }
                self.fenced(at, at + fence.length, Bar { mark, length: bar.len() })
            }
            None if !self.complete && bar.len() == rest.len() => Step::Hold(at, None),
            None if mark == '`' && bar.len() <= MAX_INLINE_BAR => self.inline_code(at, bar),
            None => Step::To(at + bar.len()),
        }
    }

    /// Quotes from `start` through the line that closes the block, looking for it from `from`.
    pub(crate) fn fenced(&mut self, start: usize, from: usize, bar: Bar) -> Step {
        let mut line_start = from;
        let mut end = self.text.len();
        for line in self.text[from..].split_inclusive('\n') {
            let marks = line.trim();
            let is_bar =
                marks.chars().all(|mark| mark == bar.mark) && starts_line(&self.text[..line_start]);
            if is_bar && !self.complete && !line.ends_with('\n') {
                end = line_start;
            } else if is_bar && marks.len() >= bar.length {
                let end = line_start + line.trim_end().len();
                self.quote(start, end);
                return Step::To(end);
            }
            line_start += line.len();
        }
        self.quote(start, end);
        Step::Hold(end, Some(Open::Fence(bar)))
    }

    /// Inline code ends at an equal run of backticks in the same paragraph.
    fn inline_code(&mut self, at: usize, bar: &str) -> Step {
        let body = at + bar.len();
        let paragraph = &self.text[..self.paragraph_end(body)];
        let is_open_ended = !self.complete && paragraph.len() == self.text.len();
        let mut from = body;
        while let Some(offset) = paragraph[from..].find('`') {
            let run = from + offset;
            from = paragraph.len() - paragraph[run..].trim_start_matches('`').len();
            if from - run == bar.len() && !(is_open_ended && from == paragraph.len()) {
                self.quote(at, from);
                return Step::To(from);
            }
        }
        if is_open_ended { Step::Hold(at, None) } else { Step::To(body) }
    }

    /// A paragraph ends at a blank line or a fence.
    fn paragraph_end(&mut self, from: usize) -> usize {
        if from > self.paragraph_end {
            let ends_here = |at: &usize| {
                let line = self.text[at + 1..].trim_start_matches([' ', '\t', '\r']);
                line.starts_with('\n') || Fence::at(line).is_some()
            };
            let mut breaks = self.text[from..].match_indices('\n').map(|(offset, _)| from + offset);
            self.paragraph_end = breaks.find(ends_here).unwrap_or(self.text.len());
        }
        self.paragraph_end
    }
}
