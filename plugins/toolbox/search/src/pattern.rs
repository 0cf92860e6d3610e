//! What `Grep` looks for.

use forgeguard_plugin::Output;
use grep_regex::{RegexMatcher, RegexMatcherBuilder};
use memchr::memmem::Finder;
use regex_syntax::ParserBuilder;
use regex_syntax::hir::{Hir, HirKind};

pub(crate) struct Pattern {
    pub(crate) matcher: RegexMatcher,
    /// Text that every match holds. The matcher prefers a pattern's first words, however common.
    required: Finder<'static>,
}

impl Pattern {
    pub(crate) fn new(pattern: &str) -> Result<Self, Output> {
        let matcher = RegexMatcherBuilder::new()
            .multi_line(true)
            .crlf(true)
            .line_terminator(Some(b'\n'))
            .build(pattern)
            .map_err(|error| Output::error(format!("`pattern` is wrong: {error}")))?;
        let parsed = ParserBuilder::new().utf8(false).build().parse(pattern);
        let required = Finder::new(parsed.as_ref().map_or(&[][..], longest_required)).into_owned();
        Ok(Self { matcher, required })
    }

    /// False only if no line of `file` matches.
    pub(crate) fn may_match(&self, file: &[u8]) -> bool {
        // The searcher decodes a file that starts with the byte order mark of UTF-16.
        matches!(file.first(), Some(0xfe | 0xff)) || self.required.find(file).is_some()
    }
}

fn longest_required(part: &Hir) -> &[u8] {
    match part.kind() {
        HirKind::Literal(literal) => &literal.0,
        HirKind::Capture(group) => longest_required(&group.sub),
        HirKind::Repetition(repeated) if repeated.min > 0 => longest_required(&repeated.sub),
        HirKind::Concat(parts) => {
            parts.iter().map(longest_required).max_by_key(|text| text.len()).unwrap_or_default()
        }
        _ => &[],
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_text_that_every_match_holds_rules_a_file_out() {
        let may_match = |pattern, file: &[u8]| Pattern::new(pattern).ok().unwrap().may_match(file);
        assert!(!may_match(r"fn \w+\((needle)+", b"fn a(value)"));
        for pattern in ["(?i)NEEDLE", "a(optional)?", "needle|absent", "(x{0,2}y*)a", "^$"] {
            assert!(may_match(pattern, b"a needle"), "{pattern}");
        }
        assert!(may_match("ab", b"\xff\xfea\0b\0"));
    }
}
