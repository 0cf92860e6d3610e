//! The markup before a call's arguments, in which the tool's name stands.

use forgeguard_syntax::{Cursor, MAX_NAME_BYTES, fold, words};

use super::tag::{Tag, is_word_char};

/// Markup with no tool's name this near its start is something else.
pub(crate) const MAX_HEAD_BYTES: usize = 512;
/// Words that only label the parts of a call, folded.
const LABELS: &str = "action args arguments call calling calls function functioncall input invoke invoking name parameters params tool toolcall toolname tools tooluse with";
const PUNCTUATION: [&str; 8] = ["->", "=>", ":", "：", "=", "|", "*", "→"];

/// What the markup of a block has shown so far.
#[derive(Default)]
pub(crate) struct Signs {
    /// Whether any of it is a tag.
    pub(crate) has_tag: bool,
    /// Whether a tag belongs to some format for calls.
    pub(crate) is_marked: bool,
    /// Whether a tag says that a tool is used.
    pub(crate) says_use: bool,
    /// Whether a word says that a call follows.
    pub(crate) is_labelled: bool,
}

impl Signs {
    pub(crate) fn note(&mut self, tag: &Tag<'_>) {
        self.has_tag = true;
        self.is_marked |= tag.is_marker();
        self.says_use |= tag.says_use();
    }
}

/// What a head leads up to.
pub(crate) enum Head<'a> {
    /// A tool's name, and the tag that it stood in if it did.
    Name(&'a str, Option<Tag<'a>>),
    /// JSON, which may hold the name.
    Json,
}

/// Reads up to and past the name. `None` leaves the cursor at the first thing that is no markup.
pub(crate) fn read<'a>(cursor: &mut Cursor<'a>, signs: &mut Signs) -> Option<Head<'a>> {
    let start = cursor.at;
    while cursor.skip_blanks().at - start < MAX_HEAD_BYTES {
        if let Some(tag) = Tag::at(cursor.rest()) {
            cursor.at += tag.length;
            if tag.closes && !signs.has_tag {
                return None;
            }
            signs.note(&tag);
            if let Some(name) = name_in(&tag, cursor, signs.is_marked) {
                return Some(Head::Name(name, Some(tag)));
            }
            continue;
        }
        // Bare JSON is another parser's.
        if cursor.sees(&["{", "[{"]) {
            let is_bare = cursor.before()[start..]
                .trim_matches(|c: char| c.is_whitespace() || c == '[')
                .is_empty();
            return (!is_bare).then_some(Head::Json);
        }
        if Tag::is_unfinished(cursor.rest()) && !cursor.sees(&["["]) {
            cursor.cut();
            return None;
        }
        if cursor.sees(&["```"]) {
            if !signs.is_marked {
                return None;
            }
            cursor.open_fence();
            continue;
        }
        if cursor.eat_any(&PUNCTUATION) || cursor.eat_any(&["`", "["]) {
            continue;
        }
        let word = cursor.take_while(is_word_char);
        let is_name = match signs.is_marked || signs.is_labelled {
            true => cursor.tools.resolve(word).is_some(),
            // In a page or a table, a tool's name between tags is only a word.
            false => !signs.has_tag && cursor.tools.is_offered(word),
        };
        if is_name && word.len() <= MAX_NAME_BYTES {
            return Some(Head::Name(word, None));
        }
        signs.is_labelled |= is_label(word);
        // A word that may be unfinished stays read, so that a stream waits for the rest of it.
        if !is_label(word) && (word.is_empty() || !cursor.sees(&["|{"])) {
            cursor.at -= if cursor.at_end() { 0 } else { word.len() };
            return None;
        }
    }
    None
}

fn name_in<'a>(tag: &Tag<'a>, cursor: &Cursor<'_>, is_marked: bool) -> Option<&'a str> {
    let values = tag.attributes().unwrap_or_default().into_iter().map(|(_, value)| value);
    let mut candidates = tag.words().rev().chain(values.take(2).filter(|_| is_marked));
    // Another element may share a tool's name but for its case, as `<task>` does with `Task`.
    let fits = |word: &&str| {
        cursor.tools.is_offered(word)
            || is_marked && !is_label(word) && cursor.tools.resolve(word).is_some()
    };
    candidates.find(fits).filter(|_| !tag.closes)
}

fn is_label(word: &str) -> bool {
    word.len() < 16 && words::is_in(LABELS, &fold(word))
}

/// Moves past the punctuation and the labels between a name and its arguments.
pub(crate) fn skip_labels(cursor: &mut Cursor<'_>) {
    loop {
        while cursor.eat_after_blanks(&PUNCTUATION) {}
        let end = cursor.at;
        if !is_label(cursor.skip_blanks().take_while(is_word_char)) {
            cursor.at = end;
            return;
        }
    }
}
