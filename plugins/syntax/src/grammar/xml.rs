//! A function tag with a parameter tag for each argument. Nothing in a value is escaped, so the
//! work is in telling where one ends.

use forgeguard_plugin::Call;
use serde_json::{Map, Value};

use super::tag::{Element, Tag};
use crate::markup::starts_line;
use crate::schema::Schema;
use crate::{Cursor, Miss, value};

/// `<function=name><parameter=key>`, or `<invoke name="name"><parameter name="key">`.
pub fn function_tags(cursor: &mut Cursor<'_>) -> Result<Vec<Call>, Miss> {
    let function =
        next_tag(cursor).filter(|tag| tag.opens(Element::Function)).ok_or(Miss::Absent)?;
    cursor.at += function.length;
    cursor.saw_name(function.name);
    parameter_tags(cursor, function.name)
}

/// The same from the name on, which is what a server leaves that cut off `<function=`.
pub fn named_tags(cursor: &mut Cursor<'_>) -> Result<Vec<Call>, Miss> {
    let name = cursor.name()?;
    cursor.eat(">");
    parameter_tags(cursor, name)
}

fn parameter_tags(cursor: &mut Cursor<'_>, name: &str) -> Result<Vec<Call>, Miss> {
    let schema = cursor.tools.schema(name);
    let schema = Schema::new(&schema);
    let mut arguments = Map::new();
    loop {
        let end = cursor.at;
        match next_tag(cursor) {
            Some(tag) if tag.opens(Element::Parameter) => {
                cursor.at += tag.length;
                let text = read_value(cursor, tag, &schema)?;
                value::insert(&mut arguments, tag.name, typed(text, tag, &schema))?;
                continue;
            }
            Some(tag) if tag.ends(Element::Function) => cursor.at += tag.length,
            Some(tag) if tag.ends(Element::Wrapper) => cursor.at = end,
            _ if arguments.is_empty() && cursor.at_end() && cursor.names_a_tool => {
                return Err(Miss::Cut);
            }
            _ if arguments.is_empty() => return Err(Miss::Absent),
            _ => cursor.at = end,
        }
        return Ok(vec![Call::new(name, Value::Object(arguments).to_string())]);
    }
}

/// A tag that is cut short leaves the cursor at the end, where a stream waits for more.
fn next_tag<'a>(cursor: &mut Cursor<'a>) -> Option<Tag<'a>> {
    if Tag::is_unfinished(cursor.skip_blanks().rest()) {
        cursor.cut();
    }
    Tag::at(cursor.rest())
}

fn typed(text: &str, tag: Tag<'_>, schema: &Schema<'_>) -> Value {
    let text = if tag.uses_equals { without_own_lines(text) } else { text };
    match tag.is_string {
        Some(true) => text.into(),
        Some(false) => value::parse(text).unwrap_or_else(|| text.into()),
        None => schema.property(tag.name).typed(text),
    }
}

/// Drops the line break on each side of a value.
fn without_own_lines(text: &str) -> &str {
    let line_break = if text.starts_with("\r\n") { "\r\n" } else { "\n" };
    let text = text.strip_prefix(line_break).unwrap_or(text);
    text.strip_suffix(line_break).unwrap_or(text)
}

/// Reads up to the closing tag that the next structural tag follows, and past it. If the closing
/// tag is missing, reads up to the structural tag that starts a line.
fn read_value<'a>(
    cursor: &mut Cursor<'a>,
    opener: Tag<'_>,
    schema: &Schema<'_>,
) -> Result<&'a str, Miss> {
    let text = cursor.rest();
    // Whole calls inside the value, as in a page that documents the format.
    let mut nested = 0_usize;
    let mut has_inner_closer = false;
    for (at, _) in text.match_indices('<') {
        let Some(tag) = Tag::at(&text[at..]) else {
            continue;
        };
        let after = text[at + tag.length..].trim_start();
        let next = Tag::at(after);
        let is_own_line = at > 0 && starts_line(&text[..at]);
        let value = &text[..at];
        let holds_opener = || value.contains("<parameter");
        let closes_here = match (tag.element, tag.closes) {
            (Element::Function, false) => {
                nested += usize::from(next.is_some_and(|next| next.opens(Element::Parameter)));
                false
            }
            (Element::Function, true) if nested > 0 => {
                nested -= 1;
                false
            }
            _ if nested > 0 => false,
            (Element::Parameter, true) => match next {
                // One of the two is surplus, or the value ends with the first.
                Some(next) if next.ends(Element::Parameter) && !holds_opener() => {
                    return Err(unclear_end(cursor, at, opener));
                }
                Some(next) if next.opens(Element::Parameter) => {
                    next.uses_equals == opener.uses_equals || !holds_opener()
                }
                Some(next) => !next.ends(Element::Parameter),
                None => after.is_empty(),
            },
            (Element::Parameter, false) if tag.uses_equals != opener.uses_equals => false,
            (Element::Parameter, false) => match (is_own_line, schema.declares(tag.name)) {
                (true, true) => true,
                (false, false) => false,
                _ => {
                    return Err(unclear_end(cursor, at, opener));
                }
            },
            (Element::Function, true) => {
                after.is_empty() || next.is_some_and(|next| next.element != Element::Parameter)
            }
            (Element::Wrapper, _) => false,
        };
        if !closes_here {
            has_inner_closer |= nested == 0 && tag.ends(Element::Parameter);
        } else if tag.ends(Element::Parameter) {
            cursor.at += at + tag.length;
            return Ok(value);
        } else if has_inner_closer || value.trim_end().ends_with(&format!("</{}>", opener.name)) {
            return Err(unclear_end(cursor, at, opener));
        } else {
            cursor.at += at;
            cursor.repaired("a missing closing tag");
            return Ok(value);
        }
    }
    Err(cursor.cut())
}

fn unclear_end(cursor: &mut Cursor<'_>, read: usize, opener: Tag<'_>) -> Miss {
    cursor.at += read;
    Miss::Broken(format!("it is unclear where the value of `{}` ends", opener.name))
}
