//! Fenced code blocks and inline code.

use forgeguard_syntax::markup::{Fence, starts_line};

use super::{Open, Reader, Step, starts_block};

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
            |fence: &Fence<'_>| starts_block(before) || mark == '`' && !fence.info.contains(' ');
        match Fence::at(rest).filter(opens_block) {
            Some(fence) => {
                let block = rest[fence.length..].trim_start();
                if !self.complete && block.len() < PREVIEW_BYTES && !block.contains('\n') {
                    return Step::Hold(at, None);
                }
                self.fenced(
                    at,
                    at + fence.length,
                    Bar { mark, length: bar.len() },
                    fence.holds_markdown(),
                )
            }
            None if !self.complete && bar.len() == rest.len() => Step::Hold(at, None),
            None if is_named(before, rest) => Step::To(at + 1),
            None if mark == '`' && bar.len() <= MAX_INLINE_BAR => self.inline_code(at, bar),
            None => Step::To(at + bar.len()),
        }
    }

    /// Quotes from `start` through the line that closes the block, looking for it from `from`.
    /// In a block that `nests`, models open inner ones with the same bar.
    pub(crate) fn fenced(&mut self, start: usize, from: usize, bar: Bar, nests: bool) -> Step {
        let (mut line_start, mut depth) = (from, 0);
        let mut end = self.text.len();
        for line in self.text[from..].split_inclusive('\n') {
            let marks = line.trim();
            let is_bar =
                marks.chars().all(|mark| mark == bar.mark) && starts_line(&self.text[..line_start]);
            if is_bar && !self.complete && !line.ends_with('\n') {
                end = line_start;
            } else if nests
                && self.complete
                && Fence::at(marks)
                    .is_some_and(|inner| inner.bar.len() == bar.length && !inner.info.is_empty())
            {
                depth += 1;
            } else if is_bar && marks.len() >= bar.length && depth > 0 {
                depth -= 1;
            } else if is_bar && marks.len() >= bar.length {
                let end = line_start + line.trim_end().len();
                self.quote(start, end);
                return Step::To(end);
            }
            line_start += line.len();
        }
        // Reasoning may break off inside a block, and what follows it is the answer.
        if let Some(closer) = self.complete.then(|| self.first_lone_closer(from)).flatten() {
            self.quote(start, closer);
            return Step::To(closer);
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
                if runs_into_markup(&paragraph[body..run]) {
                    return Step::To(body);
                }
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

/// Whether a single backtick is a word in a sentence.
fn is_named(before: &str, rest: &str) -> bool {
    before.ends_with(' ')
        && rest.strip_prefix("` ").is_some_and(|after| after.starts_with(char::is_alphabetic))
}

/// Whether `code` is rather the rest of a sentence with a stray backtick, and then a call.
fn runs_into_markup(code: &str) -> bool {
    code.split_once('\n').is_some_and(|(line, next)| {
        let is_words = !line.trim().is_empty() && !line.contains(['<', '[', '{']);
        is_words && (next.starts_with('<') || next.starts_with("[TOOL_CALLS]"))
    })
}
