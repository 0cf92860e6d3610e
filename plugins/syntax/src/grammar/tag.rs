//! The tags that give an XML-like call its structure.

use crate::starts_with;

/// No real tag is longer, and the limit keeps a stray `<` from costing a long search.
const MAX_TAG_BYTES: usize = 256;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Element {
    /// Holds calls, as `<tool_call>` does.
    Wrapper,
    /// One call.
    Function,
    /// One argument.
    Parameter,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Tag<'a> {
    pub(crate) element: Element,
    /// The name of the tool or the parameter. A closing tag has none, nor has a wrapper.
    pub(crate) name: &'a str,
    pub(crate) closes: bool,
    /// Whether it is written `<element=name>`, which puts values on lines of their own.
    pub(crate) uses_equals: bool,
    /// DSML says whether a value is a string.
    pub(crate) is_string: Option<bool>,
    pub(crate) length: usize,
}

impl<'a> Tag<'a> {
    /// The tag with which `text` starts.
    pub(crate) fn at(text: &'a str) -> Option<Self> {
        let head = text[..text.floor_char_boundary(MAX_TAG_BYTES)].strip_prefix('<')?;
        let (inside, after) = head.split_at(head.find(['<', '>', '\n'])?);
        if !after.starts_with('>') {
            return None;
        }
        let (closes, bare) = inside.strip_prefix('/').map_or((false, inside), |bare| (true, bare));
        let (word, attributes) = bare.split_at(bare.find(['=', ' ']).unwrap_or(bare.len()));
        // What precedes the last bar or colon is a namespace, as in `｜DSML｜invoke`.
        let word = word.rsplit(['|', '｜', ':']).next()?;
        let is = |words: &[&str]| words.iter().any(|known| known.eq_ignore_ascii_case(word));
        let element = match () {
            () if is(&["parameter"]) => Element::Parameter,
            () if is(&["function", "invoke"]) => Element::Function,
            () if is(&["tool_call", "tool_calls", "function_calls"]) => Element::Wrapper,
            () => return None,
        };
        let name = match attributes.strip_prefix('=') {
            Some(name) => name.trim().trim_matches(['"', '\'']),
            None => attribute(attributes, "name=").unwrap_or_default(),
        };
        let is_named = !closes && element != Element::Wrapper;
        (name.is_empty() != is_named && !name.contains(['{', '('])).then(|| Self {
            element,
            name,
            closes,
            uses_equals: attributes.starts_with('='),
            is_string: attribute(attributes, "string=").map(|value| value == "true"),
            length: inside.len() + 2,
        })
    }

    /// Whether all of `text` may be the start of a tag.
    pub(crate) fn is_unfinished(text: &str) -> bool {
        text.len() < MAX_TAG_BYTES
            && text.strip_prefix('<').is_some_and(|head| !head.contains(['<', '>', '\n']))
    }

    pub(crate) fn opens(&self, element: Element) -> bool {
        self.element == element && !self.closes
    }

    pub(crate) fn ends(&self, element: Element) -> bool {
        self.element == element && self.closes
    }
}

fn attribute<'a>(attributes: &'a str, key: &str) -> Option<&'a str> {
    let mut rests = attributes.match_indices(' ').map(|(at, _)| &attributes[at + 1..]);
    let value = &rests.find(|rest| starts_with(rest, key))?[key.len()..];
    match value.chars().next()? {
        quote @ ('"' | '\'') => value[1..].split(quote).next(),
        _ => value.split(' ').next(),
    }
}
