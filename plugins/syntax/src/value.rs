//! Reads JSON as models write it, and Python literals.
//!
//! It accepts trailing commas, single quotes, bare keys, comments, raw line breaks and Python's
//! constants, since each has one reading. It never closes a string, and closes a bracket only
//! before the dialect's closing marker. Numbers keep their digits.

use serde_json::{Map, Number, Value};

pub use crate::string::Syntax;
use crate::{Cursor, Miss, Tools, string};

/// Below what the host parses, and within a plugin's stack.
const MAX_DEPTH: usize = 100;

/// Reads one value.
pub fn read(cursor: &mut Cursor<'_>, syntax: Syntax) -> Result<Value, Miss> {
    let mut value = Value::Null;
    read_into(cursor, syntax, |_| true, &mut value).map(|()| value)
}

/// Reads one value. After a miss, `value` holds as much as was read. A key of an outermost object
/// that is not `wanted` ends the reading as foreign.
pub(crate) fn read_into(
    cursor: &mut Cursor<'_>,
    syntax: Syntax,
    wanted: fn(&str) -> bool,
    value: &mut Value,
) -> Result<(), Miss> {
    Reader { cursor, syntax, wanted, depth: 0 }.value(value)
}

/// The value that all of `text` spells, if there is one.
pub fn parse(text: &str) -> Option<Value> {
    let tools = Tools::new(Vec::new(), |_| None);
    let mut cursor = Cursor::new(text, 0, &tools);
    read(&mut cursor, Syntax::Json).ok().filter(|_| cursor.skip_blanks().at_end())
}

/// Adds a member. Saying the same twice is harmless; two values for one key are a conflict.
pub fn insert(members: &mut Map<String, Value>, key: &str, value: Value) -> Result<(), Miss> {
    match members.get(key) {
        Some(earlier) if *earlier != value => {
            Err(Miss::Broken(format!("`{key}` has two different values")))
        }
        _ => {
            members.insert(key.to_owned(), value);
            Ok(())
        }
    }
}

struct Reader<'c, 'a> {
    cursor: &'c mut Cursor<'a>,
    syntax: Syntax,
    wanted: fn(&str) -> bool,
    depth: usize,
}

impl Reader<'_, '_> {
    fn value(&mut self, slot: &mut Value) -> Result<(), Miss> {
        self.skip_comments()?;
        if self.cursor.eat("{") {
            let mut members = Map::new();
            let read = self.items("}", |reader| reader.member(&mut members));
            *slot = Value::Object(members);
            return read;
        }
        if let Some((_, closer)) =
            [("[", "]"), ("(", ")")].into_iter().find(|(open, _)| self.cursor.eat(open))
        {
            let mut items = Vec::new();
            let read = self.items(closer, |reader| reader.value(items.push_mut(Value::Null)));
            let is_grouping =
                closer == ")" && items.len() == 1 && !self.cursor.before().ends_with(",)");
            *slot = if is_grouping { items.remove(0) } else { Value::Array(items) };
            return read;
        }
        *slot = match self.string() {
            Some(text) => Value::String(text?),
            None => self.constant()?,
        };
        Ok(())
    }

    fn items(
        &mut self,
        closer: &str,
        mut item: impl FnMut(&mut Self) -> Result<(), Miss>,
    ) -> Result<(), Miss> {
        if self.depth == MAX_DEPTH {
            return Err(Miss::Broken(format!("it is nested more than {MAX_DEPTH} levels deep")));
        }
        self.depth += 1;
        let mut is_first = true;
        loop {
            self.skip_comments()?;
            if self.cursor.eat(closer) {
                self.repaired_if(!is_first, "a trailing comma");
                break;
            }
            is_first = false;
            item(self)?;
            self.skip_comments()?;
            if self.cursor.eat(closer) {
                break;
            }
            if self.cursor.sees(self.cursor.closers) {
                self.cursor.repaired("a missing closing bracket");
                break;
            }
            if !self.cursor.eat(",") {
                return Err(self.cursor.unexpected(&format!("`,` or `{closer}`")));
            }
        }
        self.depth -= 1;
        Ok(())
    }

    fn member(&mut self, members: &mut Map<String, Value>) -> Result<(), Miss> {
        let key = match self.string() {
            Some(key) => key?,
            None => match self
                .cursor
                .take_while(|c| c.is_alphanumeric() || matches!(c, '_' | '$' | '-'))
            {
                "" => return Err(self.cursor.unexpected("a key")),
                bare => {
                    self.cursor.repaired("a key without quotes");
                    bare.to_owned()
                }
            },
        };
        self.skip_comments()?;
        if self.cursor.eat_any(&["=>", "="]) {
            self.cursor.repaired("an equals sign for a colon");
        } else if !self.cursor.eat(":") {
            return Err(self.cursor.unexpected("`:`"));
        }
        if !(self.wanted)(&key) {
            return Err(Miss::Foreign);
        }
        let mut value = Value::Null;
        let outer = std::mem::replace(&mut self.wanted, |_| true);
        let read = self.value(&mut value);
        self.wanted = outer;
        let inserted = insert(members, &key, value);
        read.and(inserted)
    }

    fn string(&mut self) -> Option<Result<String, Miss>> {
        self.repaired_if(self.cursor.sees(&["'"]), "single quotes");
        string::read(self.cursor, self.syntax)
    }

    fn constant(&mut self) -> Result<Value, Miss> {
        let word =
            self.cursor.take_while(|c| c.is_alphanumeric() || matches!(c, '_' | '.' | '+' | '-'));
        self.repaired_if(matches!(word, "True" | "False" | "None"), "a Python constant");
        match word {
            "true" | "True" => Ok(true.into()),
            "false" | "False" => Ok(false.into()),
            "null" | "None" => Ok(Value::Null),
            "" => Err(self.cursor.unexpected("a value")),
            _ => {
                word.parse::<Number>().map(Value::Number).map_err(|_| match self.cursor.at_end() {
                    true => Miss::Cut,
                    false => Miss::Broken(format!(
                        "`{word:.40}` is not a literal value; strings need quotes"
                    )),
                })
            }
        }
    }

    fn skip_comments(&mut self) -> Result<(), Miss> {
        while self.cursor.skip_blanks().rest().starts_with(['/', '#']) {
            if self.cursor.eat("/*") {
                self.cursor.take_until("*/")?;
            } else if self.cursor.eat_any(&["//", "#"]) {
                self.cursor.take_until("\n")?;
            } else {
                break;
            }
            self.cursor.repaired("a comment");
        }
        Ok(())
    }

    fn repaired_if(&mut self, happened: bool, what: &'static str) {
        if happened && self.syntax == Syntax::Json {
            self.cursor.repaired(what);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sloppy_json_with_one_reading_is_read() {
        for (written, meant) in [
            (r#"{a: [1, 2,], 'b': None,}"#, r#"{"a":[1,2],"b":null}"#),
            ("{\"a\": \"x // y\n\", /* c */ \"b\": True // d\n}", r#"{"a":"x // y\n","b":true}"#),
            (
                r#"['it\'s', "\"\d\":\n  x", "\ud83d\ude80\u00e9", r'\n']"#,
                r#"["it's","\"\\d\":\n  x","🚀é","\\n"]"#,
            ),
            (r#""import re\nx = r'\d'\n""#, r#""import re\nx = r'\\d'\n""#),
            ("[(1, 2), (3), (4,)]", "[[1,2],3,[4]]"),
            (
                r#"{"n": 1180591620717411303425, "n": 1180591620717411303425}"#,
                r#"{"n":1180591620717411303425}"#,
            ),
            (r#"{k:<|"|>a "b" \n<|"|>}"#, r#"{"k":"a \"b\" \\n"}"#),
        ] {
            assert_eq!(
                parse(written).map(|value| value.to_string()).as_deref(),
                Some(meant),
                "{written}"
            );
        }
    }

    #[test]
    fn what_is_cut_or_ambiguous_is_not_read() {
        let too_deep = "[".repeat(MAX_DEPTH + 1) + &"]".repeat(MAX_DEPTH + 1);
        for written in [
            r#"{"a": "unfinished"#,
            r#"{"a": 1"#,
            r#"{"a": 1, "a": 2}"#,
            r#"{"a": variable}"#,
            r#"{"a": "say "hi""}"#,
            r#"{"a": 007}"#,
            r#"{"a": 1 "b": 2}"#,
            r#""C:\Users\new""#,
            r#""\bword\d""#,
            r#""C:\new\data\temp""#,
            r#""\\server\share""#,
            r#""$\alpha + \theta$""#,
            r#""my files\data\new (1).txt""#,
            r#""\ud83d""#,
            &too_deep,
        ] {
            assert_eq!(parse(written), None, "{written}");
        }
    }
}
