//! A file as a model sees it, with no byte order mark and LF for CRLF, and the way back.

use std::collections::HashSet;
use std::ops::Range;

use memchr::memmem;

const BOM: &str = "\u{feff}";

pub(crate) struct Text<'a> {
    file: &'a [u8],
    bom_bytes: usize,
    /// What is searched.
    pub(crate) view: Vec<u8>,
    /// The places in `view` of the line feeds that stand for CRLF.
    shortened: Vec<usize>,
    lines: usize,
}

impl<'a> Text<'a> {
    pub(crate) fn new(file: &'a [u8]) -> Self {
        let body = file.strip_prefix(BOM.as_bytes()).unwrap_or(file);
        let (mut view, mut shortened, mut copied) = (Vec::with_capacity(body.len()), Vec::new(), 0);
        for at in memmem::find_iter(body, b"\r\n") {
            view.extend_from_slice(&body[copied..at]);
            shortened.push(view.len());
            copied = at + 1;
        }
        view.extend_from_slice(&body[copied..]);
        let lines = memchr::memchr_iter(b'\n', &view).count();
        Self { file, bom_bytes: file.len() - body.len(), view, shortened, lines }
    }

    pub(crate) fn is_utf8(&self) -> bool {
        str::from_utf8(self.file).is_ok()
    }

    /// The byte order mark, if it has one, and the rest.
    pub(crate) fn parts(&self) -> (&'a [u8], &'a [u8]) {
        self.file.split_at(self.bom_bytes)
    }

    pub(crate) fn is_mostly_crlf(&self) -> bool {
        2 * self.shortened.len() > self.lines
    }

    /// `new` with line endings. A line that `replaced` has too keeps its own, and any other gets the
    /// one that most of the file's lines have.
    fn with_own_endings(&self, new: &str, replaced: &[u8]) -> String {
        let is_mostly_crlf = self.is_mostly_crlf();
        let is_exception =
            |line: &&[u8]| line.ends_with(b"\n") && line.ends_with(b"\r\n") != is_mostly_crlf;
        let exceptions: HashSet<_> = replaced
            .split_inclusive(|&byte| byte == b'\n')
            .filter(is_exception)
            .map(<[u8]>::trim_ascii_end)
            .collect();
        let ended = |line: &str| match line.strip_suffix('\n') {
            Some(words)
                if is_mostly_crlf != exceptions.contains(words.as_bytes().trim_ascii_end()) =>
            {
                format!("{words}\r\n")
            }
            _ => line.to_owned(),
        };
        new.split_inclusive('\n').map(ended).collect()
    }

    /// The file with `new` in place of each of `ranges` of the view, which are in order and apart.
    pub(crate) fn spliced(&self, ranges: impl Iterator<Item = Range<usize>>, new: &str) -> Vec<u8> {
        let (mut result, mut copied) = (Vec::with_capacity(self.file.len()), 0);
        for range in ranges {
            let (replaced, text) = self.splice(range, new);
            result.extend_from_slice(&self.file[copied..replaced.start]);
            result.extend_from_slice(text.as_bytes());
            copied = replaced.end;
        }
        result.extend_from_slice(&self.file[copied..]);
        result
    }

    /// The bytes of the file that give way, and their successor. What `range` and `new` have in common
    /// at either end keeps its bytes, and so its line endings.
    fn splice(&self, range: Range<usize>, new: &str) -> (Range<usize>, String) {
        let old = &self.view[range.clone()];
        let same = |pair: &(&u8, &u8)| pair.0 == pair.1;
        let head = new.floor_char_boundary(old.iter().zip(new.as_bytes()).take_while(same).count());
        let tail = old[head..]
            .iter()
            .rev()
            .zip(new.as_bytes()[head..].iter().rev())
            .take_while(same)
            .count();
        let new_end = new.ceil_char_boundary(new.len() - tail);
        let in_file =
            |at: usize| self.bom_bytes + at + self.shortened.partition_point(|&feed| feed < at);
        let (start, end) =
            (in_file(range.start + head), in_file(range.end - (new.len() - new_end)));
        (start..end, self.with_own_endings(&new[head..new_end], &self.file[start..end]))
    }

    /// The file with all of its text replaced.
    pub(crate) fn overwritten(&self, content: &str) -> Result<Vec<u8>, String> {
        // The model was shown U+FFFD for each byte that is no UTF-8, and cannot write those back.
        if !content.trim_start_matches(BOM).is_ascii() && !self.is_utf8() {
            return Err("It is not UTF-8 but another encoding, such as Latin-1, and Write would \
                        change that. Use Edit, or convert it first."
                .into());
        }
        let content = content.strip_prefix(BOM).filter(|_| self.bom_bytes > 0).unwrap_or(content);
        Ok(match content.contains('\r') {
            true => [&self.file[..self.bom_bytes], content.as_bytes()].concat(),
            false => self.spliced(std::iter::once(0..self.view.len()), content),
        })
    }
}
