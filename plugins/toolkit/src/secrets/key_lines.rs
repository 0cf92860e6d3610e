//! Finds the lines of a private key where its labels are out of sight, as in a page or a search.

use std::ops::Range;

/// PEM wraps at the first, and OpenSSH at the second.
const LINE_LENGTHS: [usize; 2] = [64, 70];

#[derive(Default)]
pub(super) struct Finder {
    /// Whether a label has said that this is no private key.
    is_in_public_block: bool,
    follows_key_line: bool,
}

impl Finder {
    /// The part of `line` that belongs to a key. `file` is the name of its file, if that is known.
    pub(super) fn next_line(&mut self, line: &str, file: &str) -> Option<Range<usize>> {
        let (line, follows_key_line) =
            (line.trim_end(), std::mem::take(&mut self.follows_key_line));
        if line.ends_with("-----") {
            self.is_in_public_block = line.contains("-----BEGIN") && !line.contains("PRIVATE");
        }
        let before =
            line.trim_end_matches(|c: char| c.is_ascii_alphanumeric() || "+/=".contains(c));
        let data = &line[before.len()..];
        // A program may have put a line number, a file's name or a quote in front.
        let stands_alone = before.ends_with([':', '"'])
            || before.bytes().all(|byte| b" \t-".contains(&byte) || byte.is_ascii_digit());
        if self.is_in_public_block || data.is_empty() || !stands_alone {
            return None;
        }
        let has = |class: fn(&u8) -> bool| data.as_bytes().iter().any(class);
        let is_mixed = has(u8::is_ascii_uppercase) && has(u8::is_ascii_lowercase);
        let added = data.strip_prefix('+').unwrap_or(data);
        self.follows_key_line =
            is_mixed && [data, added].iter().any(|data| LINE_LENGTHS.contains(&data.len()));
        let is_last = follows_key_line && (is_mixed || data.ends_with('='));
        (self.follows_key_line || is_last || is_key_file(file)).then_some(before.len()..line.len())
    }
}

fn is_key_file(name: &str) -> bool {
    match name.rsplit_once('.') {
        Some((_, ending)) => {
            ["key", "p8", "pem", "ppk"].iter().any(|own| ending.eq_ignore_ascii_case(own))
        }
        None => name.starts_with("id_") || name.ends_with("_key"),
    }
}
