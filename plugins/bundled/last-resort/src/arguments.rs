//! The arguments after a tool's name: JSON, Python, attributes, or tags that carry the tool's own keys.

use forgeguard_plugin::Call;
use forgeguard_syntax::grammar::python_arguments;
use forgeguard_syntax::schema::Schema;
use forgeguard_syntax::value::{self, Syntax};
use forgeguard_syntax::{Cursor, Miss};
use serde_json::{Map, Value};

use super::head::{MAX_HEAD_BYTES, Signs, skip_labels};
use super::tag::{Tag, is_word_char};

/// Attributes of a call's tag that say nothing about what to run.
const IDLE_ATTRIBUTES: [&str; 4] = ["id", "call_id", "index", "type"];

/// Reads the rest of a call to `name`, which stood in `tag` if there is one. `Absent` means that nothing after
/// the name looks like its arguments.
pub(crate) fn read<'a>(
    cursor: &mut Cursor<'a>,
    name: &str,
    tag: Option<Tag<'a>>,
    signs: &mut Signs,
) -> Result<Call, Miss> {
    let schema = cursor.tools.schema(name);
    let mut reader = Reader { schema: Schema::new(&schema), members: Map::new(), cursor, signs };
    if let Some(tag) = tag {
        reader.attributes(&tag, name)?;
    }
    let is_whole = tag.is_some_and(|tag| tag.is_empty)
        || !reader.members.is_empty() && reader.cursor.rest().trim().is_empty();
    if !is_whole && let Some(call) = reader.body(name)? {
        return Ok(call);
    }
    Ok(Call::new(name, Value::Object(reader.members).to_string()))
}

struct Reader<'a, 'r> {
    cursor: &'r mut Cursor<'a>,
    signs: &'r mut Signs,
    schema: Schema<'r>,
    members: Map<String, Value>,
}

impl<'a> Reader<'a, '_> {
    fn attributes(&mut self, tag: &Tag<'_>, name: &str) -> Result<(), Miss> {
        let attributes = tag.attributes().ok_or_else(|| Miss::broken("an attribute is unclear"))?;
        for (key, text) in attributes.into_iter().filter(|(_, text)| *text != name) {
            match (self.schema.declares(key), IDLE_ATTRIBUTES.contains(&key)) {
                (true, false) => self.insert(key, text)?,
                (true, true) if tag.words().any(|word| word == name) => self.insert(key, text)?,
                (_, true) => {}
                (false, false) => return Err(self.unknown(key)),
            }
        }
        Ok(())
    }

    /// Returns the call if its arguments are one object, and otherwise leaves them in `members`.
    fn body(&mut self, name: &str) -> Result<Option<Call>, Miss> {
        // The end of the last value, and the tags since then.
        let (mut end, mut tags) = (self.cursor.at, Vec::<Tag<'a>>::new());
        loop {
            if self.members.is_empty()
                && let Some(call) = self.object(name, end)?
            {
                return Ok(Some(call));
            }
            self.cursor.skip_blanks();
            if let Some(tag) =
                Tag::at(self.cursor.rest()).filter(|_| self.cursor.at - end < MAX_HEAD_BYTES)
            {
                let key = self.key_in(&tag);
                // As in the usage line `get_weather <city>`.
                if !self.signs.has_tag && !tag.is_marker() && !tag.introduces_key() {
                    return Err(Miss::Absent);
                }
                // A closing tag ends the call, unless it only ends the name or one of several pairs.
                if tag.closes && !self.has_more_after() {
                    break;
                }
                self.cursor.at += tag.length;
                self.signs.note(&tag);
                match key {
                    Some(key) => self.value(key, tag)?,
                    None => {
                        tags.push(tag);
                        continue;
                    }
                }
            } else if let Some(key) = self.key_as_text(tags.last()) {
                let opener = self.value_opener()?;
                self.value(key, opener)?;
            } else {
                return self.without_closer(&tags).map(|()| None);
            }
            (end, tags) = (self.cursor.at, Vec::new());
        }
        Ok(None)
    }

    /// The arguments as JSON or as Python, if they are next.
    fn object(&mut self, name: &str, head_end: usize) -> Result<Option<Call>, Miss> {
        if self.cursor.at == head_end && self.cursor.sees(&["("]) {
            return python_arguments(self.cursor, name, false).map(Some);
        }
        let start = self.cursor.at;
        skip_labels(self.cursor);
        let is_fenced =
            (self.signs.is_marked || self.signs.is_labelled) && self.cursor.open_fence();
        if !self.cursor.skip_blanks().sees(&["{"]) {
            self.cursor.at = if self.cursor.at_end() { self.cursor.at } else { start };
            return Ok(None);
        }
        let object = value::read(self.cursor, Syntax::Json)?;
        let has_own_keys =
            |members: &Map<String, Value>| members.keys().all(|key| self.schema.declares(key));
        if !self.signs.is_marked && !object.as_object().is_some_and(has_own_keys) {
            return Err(Miss::Absent);
        }
        if is_fenced {
            self.cursor.eat_after_blanks(&["```"]);
        }
        Ok(Some(Call::new(name, object.to_string())))
    }

    /// The declared key that an opening tag names, in its first attribute or as its last word.
    fn key_in(&self, tag: &Tag<'a>) -> Option<&'a str> {
        let attribute =
            tag.attributes().and_then(|all| Some(all.first()?.1)).filter(|_| tag.introduces_key());
        attribute
            .or(tag.words().next_back())
            .filter(|key| !tag.closes && !tag.is_token && self.schema.declares(key))
    }

    /// Moves past a declared key that stands as text between two tags.
    fn key_as_text(&mut self, before: Option<&Tag<'_>>) -> Option<&'a str> {
        before.filter(|tag| self.signs.is_marked && tag.introduces_key())?;
        let rest = self.cursor.rest();
        let after = rest.trim_start_matches(is_word_char);
        let key = &rest[..rest.len() - after.len()];
        Tag::at(after.trim_start()).filter(|_| self.schema.declares(key))?;
        self.cursor.at += key.len();
        Some(key)
    }

    /// Whether the closing tags that are next are followed by more arguments of this call.
    fn has_more_after(&self) -> bool {
        let mut rest = self.cursor.rest();
        let floor = rest.len().saturating_sub(MAX_HEAD_BYTES);
        while let Some(tag) = Tag::at(rest).filter(|_| rest.len() > floor) {
            if !tag.closes && !tag.is_namespace {
                let is_for_arguments = tag.introduces_key() && !tag.speaks_of_calls();
                return self.key_in(&tag).is_some() || is_for_arguments;
            }
            rest = rest[tag.length..].trim_start();
        }
        self.members.is_empty() && rest.starts_with('{')
    }

    /// Moves past the tags between a key and its value, and returns the last.
    fn value_opener(&mut self) -> Result<Tag<'a>, Miss> {
        loop {
            let tag = Tag::at(self.cursor.skip_blanks().rest())
                .ok_or_else(|| self.unfinished("a key has no value"))?;
            self.cursor.at += tag.length;
            if !tag.closes {
                return Ok(tag);
            }
        }
    }

    fn value(&mut self, key: &str, opener: Tag<'a>) -> Result<(), Miss> {
        let attributes =
            opener.attributes().ok_or_else(|| Miss::broken("an attribute is unclear"))?;
        if let Some((_, text)) = attributes.iter().find(|(name, _)| *name == "value") {
            return self.insert(key, text);
        }
        let unclear = || Miss::Broken(format!("it is unclear where the value of `{key}` ends"));
        if opener.is_empty {
            return Err(unclear());
        }
        let text = self.cursor.rest();
        let quoted = text.trim_start().strip_prefix("<![CDATA[").map(|data| data.split_once("]]>"));
        let from = match quoted {
            Some(None) => return Err(self.cursor.cut()),
            Some(Some((_, after))) => text.len() - after.len(),
            None => 0,
        };
        // Where the latest namespace token starts and ends. Before the closing tag, it is no part of the value.
        let mut token = None;
        for (at, _) in text[from..].char_indices().map(|(at, character)| (from + at, character)) {
            let Some(tag) = Tag::at(&text[at..]) else { continue };
            if opener.is_token && tag.is_token {
                self.cursor.at += at;
                return self.insert(key, without_own_lines(&text[..at]));
            }
            if !tag.pairs_with(&opener) {
                token = token
                    .filter(|(_, end)| *end > at)
                    .or(tag.is_namespace.then_some((at, at + tag.length)));
                continue;
            }
            self.cursor.at += at + tag.length;
            let is_closed_again = Tag::at(self.cursor.rest().trim_start())
                .is_some_and(|next| next.closes && next.pairs_with(&opener));
            let end = token.filter(|(_, end)| *end == at).map_or(at, |(start, _)| start);
            return match quoted.flatten() {
                _ if !tag.closes || is_closed_again => Err(unclear()),
                Some((data, _)) if text[from..end].trim().is_empty() => self.insert(key, data),
                Some(_) => Err(unclear()),
                None => self.insert(key, without_own_lines(&text[..end])),
            };
        }
        Err(self.cursor.cut())
    }

    fn insert(&mut self, key: &str, text: &str) -> Result<(), Miss> {
        let place = self.schema.property(key);
        let value = place.typed(text);
        // The repair would make a list of it, with the markup as its one item.
        if !place.allows_type_of(&value) && Tag::at(text.trim_start()).is_some() {
            return Err(Miss::Broken(format!("the value of `{key}` must be JSON, not tags")));
        }
        value::insert(&mut self.members, key, value)
    }

    /// Something other than a closing tag or a key is next.
    fn without_closer(&mut self, tags: &[Tag<'_>]) -> Result<(), Miss> {
        match tags.last() {
            _ if self.members.is_empty() => Err(Miss::Absent),
            Some(tag) if !self.cursor.at_end() => Err(self.unknown(
                tag.attributes()
                    .and_then(|all| Some(all.first()?.1))
                    .or(tag.words().next_back())
                    .unwrap_or_default(),
            )),
            _ => Err(self.unfinished("text stands between its arguments")),
        }
    }

    fn unfinished(&mut self, reason: &str) -> Miss {
        if self.cursor.at_end() || Tag::is_unfinished(self.cursor.rest()) {
            self.cursor.cut()
        } else {
            Miss::broken(reason)
        }
    }

    fn unknown(&self, key: &str) -> Miss {
        match self.signs.is_marked || !self.members.is_empty() {
            true => Miss::Broken(format!("`{key:.40}` is none of the tool's arguments")),
            false => Miss::Absent,
        }
    }
}

/// A value that starts on a line of its own has one line break on each side that is not part of it.
fn without_own_lines(text: &str) -> &str {
    let inner = ["\r\n", "\n"].into_iter().find_map(|line_break| {
        let text = text.strip_prefix(line_break)?;
        Some(text.strip_suffix(line_break).unwrap_or(text))
    });
    inner.unwrap_or(text)
}
