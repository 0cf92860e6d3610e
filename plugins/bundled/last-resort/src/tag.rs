//! A tag or a special token, whatever its brackets and words.

use forgeguard_syntax::markup::{END_TOKENS, THINK_TAGS};
use forgeguard_syntax::starts_with;

/// No real tag is longer, and the limit keeps a stray bracket from costing a long search.
const MAX_TAG_BYTES: usize = 512;
/// The longer come first.
const BRACKETS: [(&str, &str); 9] = [
    ("]<]", "[>["),
    ("<<<", ">>>"),
    ("<<", ">>"),
    ("<", ">"),
    ("[[", "]]"),
    ("[", "]"),
    ("◁", "▷"),
    ("⟦", "⟧"),
    ("【", "】"),
];
/// How the words begin with which formats speak of calls.
const CALL_WORDS: [&str; 5] = ["tool", "func", "call", "invo", "action"];
const USE_WORDS: [&str; 4] = ["call", "invo", "use", "request"];
const KEY_WORDS: [&str; 6] = ["arg", "param", "key", "name", "prop", "field"];
const OPENING_WORDS: [&str; 3] = ["open", "begin", "start"];
const CLOSING_WORDS: [&str; 3] = ["close", "end", "stop"];

/// The brackets that are worth a look wherever they stand. A square one is too common for that.
pub(crate) fn openers() -> impl Iterator<Item = &'static str> {
    BRACKETS
        .into_iter()
        .map(|(opener, _)| opener)
        .filter(|opener| !opener.starts_with('[') && !opener.starts_with("<<"))
}

#[derive(Debug, Clone, Copy)]
pub(crate) struct Tag<'a> {
    /// What stands before the attributes, without a slash.
    element: &'a str,
    attributes: &'a str,
    pub(crate) closes: bool,
    /// Whether it ends in a slash, and so has no content.
    pub(crate) is_empty: bool,
    /// Whether it is a token that stands alone, and has no closing tag of its own.
    pub(crate) is_token: bool,
    /// Whether it is a token that only stands before other tags.
    pub(crate) is_namespace: bool,
    /// Whether its brackets are ones that only a chat template has.
    is_special: bool,
    pub(crate) length: usize,
}

impl<'a> Tag<'a> {
    /// The tag with which `text` starts. Reasoning is no part of a call, so its tags do not count.
    pub(crate) fn at(text: &'a str) -> Option<Self> {
        let tag = Self::bracketed(text)?;
        if THINK_TAGS.iter().any(|(opener, closer)| {
            starts_with(text, opener) || starts_with(text, closer) && !END_TOKENS.contains(closer)
        }) {
            return None;
        }
        // Some formats spell a tag's brackets as tokens, as in `<|open|>call name="f"<|sep|>`.
        let is =
            |words: [&str; 3]| tag.is_token && words.contains(&tag.element.trim_matches(is_bar));
        let spelt_out = || {
            let rest = &text[tag.length..text.floor_char_boundary(MAX_TAG_BYTES).max(tag.length)];
            let (inside, after) = rest.split_at(rest.find(['<', '\n', '{'])?);
            let end = Self::bracketed(after)
                .filter(|end| end.is_token && inside.starts_with(char::is_alphabetic))?;
            let length = tag.length + inside.len() + end.length;
            Some(Self { closes: is(CLOSING_WORDS), is_special: true, ..Self::new(inside, length)? })
        };
        (is(OPENING_WORDS) || is(CLOSING_WORDS)).then(spelt_out).flatten().or(Some(tag))
    }

    fn bracketed(text: &'a str) -> Option<Self> {
        let (opener, closer) = brackets_at(text)?;
        let rest = &text[opener.len()..text.floor_char_boundary(MAX_TAG_BYTES)];
        let (mut quote, mut previous) = (None, ' ');
        for (at, character) in rest.char_indices() {
            match (quote, character) {
                (_, '\n') => break,
                (Some(open), _) if open == character => quote = None,
                (Some(_), _) => {}
                (None, '"' | '\'') if previous == '=' => quote = Some(character),
                (None, _) if rest[at..].starts_with(closer) => {
                    let tag = Self::new(&rest[..at], opener.len() + at + closer.len())?;
                    let is_namespace = opener.starts_with(']');
                    return Some(Self {
                        is_namespace,
                        is_special: tag.is_special || is_namespace,
                        ..tag
                    });
                }
                (None, '<' | '[' | '{' | '(' | '"' | ',') => break,
                _ => {}
            }
            previous = character;
        }
        None
    }

    fn new(inside: &'a str, length: usize) -> Option<Self> {
        let bare = inside.trim_start_matches(is_bar);
        let (has_slash, is_empty) =
            (bare.starts_with('/'), inside.len() > 1 && inside.ends_with('/'));
        let is_token = inside.ends_with(is_bar) || inside.contains('▁');
        let inside = inside.trim_matches('/');
        let is_first_attribute =
            |&at: &usize| inside[at + 1..].trim_start_matches(is_word_char).starts_with('=');
        let split = inside.match_indices(' ').map(|(at, _)| at).find(is_first_attribute);
        let (element, attributes) = inside.split_at(split.unwrap_or(inside.len()));
        let mut tag = Self {
            element: element.trim_end(),
            attributes,
            closes: has_slash,
            is_empty,
            is_token,
            is_namespace: false,
            is_special: is_token || inside.contains(is_bar),
            length,
        };
        // As in `<|tool_end|>` and `[END_TOOL_REQUEST]`, but not in an argument called `<end_date>`.
        tag.closes |= (is_token || tag.has_word(&CALL_WORDS))
            && tag
                .parts()
                .any(|part| CLOSING_WORDS.iter().any(|word| part.eq_ignore_ascii_case(word)));
        (element.contains(char::is_alphabetic) && !element.starts_with([' ', '!', '?']))
            .then_some(tag)
    }

    /// Whether all of `text` may be the start of a tag.
    pub(crate) fn is_unfinished(text: &str) -> bool {
        let is_open = |(opener, closer): (&str, &str)| {
            let rest = &text[opener.len()..];
            !rest.starts_with(' ') && !rest.contains('\n') && !rest.contains(closer)
        };
        text.len() < MAX_TAG_BYTES
            && (brackets_at(text).is_some_and(is_open)
                || BRACKETS.iter().any(|(opener, _)| !text.is_empty() && opener.starts_with(text)))
    }

    /// The words of its element, as `function` and `f` in `<function=f>`.
    pub(crate) fn words(&self) -> impl DoubleEndedIterator<Item = &'a str> + use<'a> {
        self.element.split(|c| !is_word_char(c)).filter(|word| !word.is_empty())
    }

    fn parts(&self) -> impl Iterator<Item = &'a str> + use<'a> {
        self.element.split(|c: char| !c.is_alphanumeric())
    }

    fn has_word(&self, starts: &[&str]) -> bool {
        self.parts().any(|part| starts.iter().any(|start| starts_with(part, start)))
    }

    /// Whether it belongs to some format for calls, and not to a page or to data.
    pub(crate) fn is_marker(&self) -> bool {
        self.is_special || self.speaks_of_calls()
    }

    pub(crate) fn speaks_of_calls(&self) -> bool {
        let is_call_word = |part: &str| {
            let part = part.to_ascii_lowercase();
            let rest = CALL_WORDS.iter().find_map(|start| part.strip_prefix(start));
            rest.is_some_and(|rest| {
                ["", "s", "ing", "tion", "tions", "ke", "king", "cation", "use"].contains(&rest)
                    || rest.contains("call")
            })
        };
        self.parts().any(is_call_word)
    }

    /// Whether it says that a tool is used, where `<tool>` alone may only name one.
    pub(crate) fn says_use(&self) -> bool {
        let element = self.element.to_ascii_lowercase();
        self.is_special || USE_WORDS.iter().any(|word| element.contains(word))
    }

    /// Whether the text after it may be an argument's name.
    pub(crate) fn introduces_key(&self) -> bool {
        self.is_token || self.has_word(&KEY_WORDS)
    }

    /// Whether it is another opening or closing tag of the same element as `opener`.
    pub(crate) fn pairs_with(&self, opener: &Self) -> bool {
        if self.closes {
            let rest = opener.element.strip_prefix(self.element);
            return rest.is_some_and(|rest| !rest.starts_with(is_word_char));
        }
        let stem = |tag: &Self| tag.element.split('=').next();
        !self.is_empty && stem(self) == stem(opener)
    }

    /// Its attributes, or `None` if they cannot be read in just one way.
    pub(crate) fn attributes(&self) -> Option<Vec<(&'a str, &'a str)>> {
        let (mut rest, mut all) = (self.attributes.trim(), Vec::new());
        while !rest.is_empty() {
            let (name, after) =
                rest.split_once('=').filter(|(name, _)| name.chars().all(is_word_char))?;
            let (value, after) = match after.chars().next()? {
                quote @ ('"' | '\'') => after[1..].split_once(quote)?,
                _ => after.split_once(' ').unwrap_or((after, "")),
            };
            let may_be_escaped = value.contains('\\') || value.contains('&') && value.contains(';');
            all.push((name, Some(value).filter(|_| !may_be_escaped)?));
            rest = after.trim_start();
        }
        Some(all)
    }
}

fn brackets_at(text: &str) -> Option<(&'static str, &'static str)> {
    // Most characters are settled by their first byte.
    text.as_bytes().first().filter(|byte| matches!(byte, b'<' | b'[' | b']' | 0xe2 | 0xe3))?;
    BRACKETS.into_iter().find(|(opener, _)| text.starts_with(opener))
}

fn is_bar(character: char) -> bool {
    matches!(character, '|' | '｜')
}

pub(crate) fn is_word_char(character: char) -> bool {
    character.is_alphanumeric() || matches!(character, '_' | '-' | '.')
}
