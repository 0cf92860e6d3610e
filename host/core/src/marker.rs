//! Finds, in one pass, the places where some parser is worth calling.

use std::sync::Arc;

use aho_corasick::AhoCorasick;
use quick_cache::sync::Cache;
use serde::Deserialize;

use crate::ToolSet;

const MAX_MARKER_BYTES: usize = 128;
/// A longer tool name is no marker, which bounds the text that a stream must hold back.
const MAX_TOOL_NAME_BYTES: usize = 128;
/// Clients send the same tools on every turn, so a few finders serve most traffic.
const CACHED_FINDERS: usize = 64;

/// Text that wakes a parser, and where it must stand. ASCII case is ignored.
#[derive(Debug, Clone, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Marker {
    /// Anywhere.
    Anywhere(String),
    /// First on its line.
    LineStart(String),
    /// First in the reply.
    ReplyStart(String),
    /// Directly after an offered tool's name, where the match then begins.
    AfterToolName(String),
}

impl Marker {
    pub(crate) fn check(&self) -> Result<(), String> {
        let (text, may_be_blank) = match self {
            Self::Anywhere(text) | Self::LineStart(text) | Self::ReplyStart(text) => (text, false),
            Self::AfterToolName(text) => (text, true),
        };
        if text.len() > MAX_MARKER_BYTES || (text.trim().is_empty() && !may_be_blank) {
            return Err(format!("a marker must be 1 to {MAX_MARKER_BYTES} bytes, and not blank"));
        }
        Ok(())
    }
}

/// The markers of all parsers, each with its parser's index.
pub(crate) struct Markers {
    declared: Vec<(usize, Marker)>,
    finders: Cache<String, Arc<MarkerFinder>>,
}

impl Markers {
    pub(crate) fn new(declared: Vec<(usize, Marker)>) -> Self {
        Self { declared, finders: Cache::new(CACHED_FINDERS) }
    }

    pub(crate) fn finder(&self, tools: &ToolSet) -> Arc<MarkerFinder> {
        let names = tools.specs().map(|tool| tool.name.as_str());
        let names: Vec<_> =
            names.filter(|n| (1..=MAX_TOOL_NAME_BYTES).contains(&n.len())).collect();
        let key = names.join("\0");
        self.finders.get(&key).unwrap_or_else(|| {
            let finder = Arc::new(MarkerFinder::new(&self.declared, &names));
            self.finders.insert(key, Arc::clone(&finder));
            finder
        })
    }
}

#[derive(Clone, Copy)]
enum Place {
    Anywhere,
    LineStart,
    ReplyStart,
}

impl Place {
    fn holds(self, before: &str) -> bool {
        match self {
            Self::Anywhere => true,
            Self::LineStart => {
                let before = before.trim_end_matches([' ', '\t', '\u{feff}']);
                before.is_empty() || before.ends_with(['\n', '\r'])
            }
            Self::ReplyStart => before.trim_end().is_empty(),
        }
    }
}

struct Pattern {
    lowercase: String,
    place: Place,
    parser: usize,
}

/// The markers for one set of tools, ready to search with.
pub(crate) struct MarkerFinder {
    /// Sorted, so that those with a common prefix stand together.
    patterns: Vec<Pattern>,
    automaton: AhoCorasick,
}

impl MarkerFinder {
    fn new(markers: &[(usize, Marker)], tool_names: &[&str]) -> Self {
        let mut patterns = Vec::new();
        for &(parser, ref marker) in markers {
            let mut add = |text: &str, place| {
                patterns.push(Pattern { lowercase: text.to_ascii_lowercase(), place, parser });
            };
            match marker {
                Marker::Anywhere(text) => add(text, Place::Anywhere),
                Marker::LineStart(text) => add(text, Place::LineStart),
                Marker::ReplyStart(text) => add(text, Place::ReplyStart),
                Marker::AfterToolName(text) => {
                    for name in tool_names {
                        add(&format!("{name}{text}"), Place::Anywhere);
                    }
                }
            }
        }
        patterns.sort_by(|a, b| a.lowercase.cmp(&b.lowercase));
        #[expect(clippy::expect_used, reason = "it takes two billion states to fail")]
        let automaton = AhoCorasick::builder()
            .ascii_case_insensitive(true)
            .build(patterns.iter().map(|pattern| &pattern.lowercase))
            .expect("markers are limited in size and number");
        Self { patterns, automaton }
    }

    /// The parser and position of every marker that ends after the first `seen` bytes.
    pub(crate) fn find<'a>(
        &'a self,
        text: &'a str,
        seen: usize,
    ) -> impl Iterator<Item = (usize, usize)> + 'a {
        let from = seen.saturating_sub(self.automaton.max_pattern_len());
        let input = aho_corasick::Input::new(text).range(from..);
        self.automaton.find_overlapping_iter(input).filter_map(move |found| {
            let pattern = &self.patterns[found.pattern()];
            (found.end() > seen && pattern.place.holds(&text[..found.start()]))
                .then_some((pattern.parser, found.start()))
        })
    }

    /// Where a marker that the end of `text` cuts short may begin, or else the end of `text`.
    pub(crate) fn unfinished(&self, text: &str) -> usize {
        let from =
            text.ceil_char_boundary(text.len().saturating_sub(self.automaton.max_pattern_len()));
        let tail = text[from..].to_ascii_lowercase();
        let begins_marker = |&offset: &usize| {
            let stub = &tail[offset..];
            let first = self.patterns.partition_point(|pattern| *pattern.lowercase <= *stub);
            self.patterns[first..]
                .iter()
                .take_while(|pattern| pattern.lowercase.starts_with(stub))
                .any(|pattern| pattern.place.holds(&text[..from + offset]))
        };
        let offset = tail.char_indices().map(|(offset, _)| offset).find(begins_marker);
        offset.map_or(text.len(), |offset| from + offset)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn finder() -> MarkerFinder {
        let markers = [
            Marker::Anywhere("<call>".into()),
            Marker::LineStart("DO ".into()),
            Marker::ReplyStart("[".into()),
            Marker::AfterToolName("(".into()),
        ];
        MarkerFinder::new(&markers.into_iter().enumerate().collect::<Vec<_>>(), &["ping"])
    }

    #[test]
    fn each_set_of_tools_gets_its_own_finder_and_few_are_kept() {
        let markers = Markers::new(vec![(0, Marker::AfterToolName("(".into()))]);
        for name in (0..4 * CACHED_FINDERS).map(|number| format!("t{number}")) {
            let tools =
                ToolSet::new([crate::ToolSpec { name: name.clone(), ..Default::default() }]);
            assert_eq!(markers.finder(&tools).find(&format!("{name}("), 0).count(), 1);
        }
        assert!((1..=CACHED_FINDERS).contains(&markers.finders.len()));
    }

    #[test]
    fn a_marker_counts_only_in_its_place() {
        let found = |text| finder().find(text, 0).collect::<Vec<_>>();
        assert_eq!(found("é <CALL>"), [(0, 3)]);
        assert_eq!(found("we do it\n  DO it"), [(1, 11)]);
        assert_eq!(found("\n[a] [b]"), [(2, 1)]);
        assert_eq!(found("ping, pong(), ping()"), [(3, 14)]);
    }

    #[test]
    fn a_marker_is_found_once_when_its_last_byte_arrives() {
        let finder = finder();
        assert_eq!(finder.find("a <call> b", 7).collect::<Vec<_>>(), [(0, 2)]);
        assert_eq!(finder.find("a <call> b", 8).count(), 0);
    }

    #[test]
    fn only_the_start_of_a_marker_is_unfinished() {
        let finder = finder();
        for (text, hold) in
            [("東京 <Ca", 7), ("a <call>", 8), ("a\nD", 2), ("a D", 3), ("a pin", 2)]
        {
            assert_eq!(finder.unfinished(text), hold, "{text:?}");
        }
    }
}
