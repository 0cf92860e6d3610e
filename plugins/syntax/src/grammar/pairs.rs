//! A name, and then a key tag and a value tag for each argument, as GLM writes them.

use forgeguard_plugin::Call;
use serde_json::{Map, Value};

use crate::schema::Schema;
use crate::tools::is_name_char;
use crate::{Cursor, Miss, starts_with, value};

const VALUE_END: &str = "</arg_value>";
/// What may follow a value. Before anything else, its closing tag is part of the value.
const STRUCTURE: [&str; 3] = ["<arg_key>", "</tool_call>", "<tool_call>"];

/// `name<arg_key>key</arg_key><arg_value>value</arg_value>`.
pub fn key_value_tags(cursor: &mut Cursor<'_>) -> Result<Vec<Call>, Miss> {
    let name = cursor.name()?;
    // With no arguments, only an offered tool's name tells a call from a word.
    let is_offered = cursor.tools.resolve(name).is_some();
    if cursor.skip_blanks().at_end() && is_offered {
        return Err(Miss::Cut);
    }
    let is_bare_call = is_offered && cursor.sees(cursor.closers);
    if !is_bare_call && !cursor.sees(&["<arg_key>"]) {
        return Err(Miss::Absent);
    }
    let schema = cursor.tools.schema(name);
    let schema = Schema::new(&schema);
    let mut arguments = Map::new();
    while cursor.eat_after_blanks(&["<arg_key>"]) {
        let key = cursor.take_while(|character| character != '<').trim();
        for tag in ["</arg_key>", "<arg_value>"] {
            if !cursor.skip_blanks().eat(tag) {
                return Err(cursor.unexpected(&format!("`{tag}`")));
            }
        }
        value::insert(
            &mut arguments,
            key,
            schema.property(key).typed(read_value(cursor, &schema)?),
        )?;
    }
    Ok(vec![Call::new(name, Value::Object(arguments).to_string())])
}

fn read_value<'a>(cursor: &mut Cursor<'a>, schema: &Schema<'_>) -> Result<&'a str, Miss> {
    let text = cursor.rest();
    for (at, _) in text.match_indices('<') {
        if let Some(after) = text[at..].strip_prefix(VALUE_END).map(str::trim_start)
            && (after.is_empty() || STRUCTURE.iter().any(|tag| starts_with(after, tag)))
        {
            cursor.at += at + VALUE_END.len();
            return Ok(&text[..at]);
        }
        if text[at..].strip_prefix("</tool_call>").is_some_and(ends_or_calls_again) {
            cursor.at += at;
            cursor.repaired("a missing closing tag");
            return Ok(&text[..at]);
        }
        // Reading on would put the next argument inside this one.
        if let Some((key, _)) =
            text[at..].strip_prefix("<arg_key>").and_then(|key| key.split_once('<'))
            && schema.declares(key)
        {
            cursor.at += at;
            return Err(Miss::Broken(format!("a value is not closed before `{key}`")));
        }
    }
    Err(cursor.cut())
}

fn ends_or_calls_again(after: &str) -> bool {
    let after = after.trim_start();
    let calls = |call: &str| {
        call.trim_start().trim_start_matches(is_name_char).trim_start().starts_with("<arg_key>")
    };
    after.is_empty() || after.strip_prefix("<tool_call>").is_some_and(calls)
}
