//! Python calls with keyword arguments and literal values. Nothing is ever evaluated.

use forgeguard_plugin::Call;
use serde_json::{Map, Value};

use crate::schema::Schema;
use crate::tools::is_name_char;
use crate::value::{self, Syntax};
use crate::{Cursor, Miss};

/// A call, or a list of them, after a marker.
pub fn marked_python(cursor: &mut Cursor<'_>) -> Result<Vec<Call>, Miss> {
    statement(cursor, true)
}

/// The same with no marker, where anything but a call to an offered tool is just code.
pub fn unmarked_python(cursor: &mut Cursor<'_>) -> Result<Vec<Call>, Miss> {
    statement(cursor, false)
}

fn statement(cursor: &mut Cursor<'_>, is_marked: bool) -> Result<Vec<Call>, Miss> {
    if is_marked {
        while cursor.eat_after_blanks(&["# "]) {
            cursor.take_while(|character| character != '\n');
        }
    }
    if is_marked && cursor.eat_after_blanks(&["print("]) {
        let calls = call(cursor, true)?;
        return close(cursor, ")").map(|()| vec![calls]);
    }
    if !cursor.skip_blanks().eat("[") {
        let start = cursor.at;
        let name = cursor.name()?;
        if !is_marked && cursor.sees(&["("]) && !cursor.tools.is_meant_in_code(name) {
            return Err(Miss::Foreign);
        }
        cursor.at = start;
        return Ok(vec![call(cursor, is_marked)?]);
    }
    if is_marked && cursor.eat_after_blanks(&["]"]) {
        return Ok(Vec::new());
    }
    // With no marker, one name that means a tool makes a list of calls, even if the others are misspelt.
    let mut is_meant = is_marked;
    let calls = list(cursor, is_marked, &mut is_meant);
    cursor.names_a_tool |= is_meant && !is_marked;
    match calls {
        calls if is_meant => calls,
        Err(Miss::Cut | Miss::Absent) => Err(Miss::Absent),
        _ => Err(Miss::Foreign),
    }
}

fn list(cursor: &mut Cursor<'_>, is_marked: bool, is_meant: &mut bool) -> Result<Vec<Call>, Miss> {
    let mut calls = Vec::new();
    loop {
        let name =
            cursor.skip_blanks().rest().split(|c| !is_name_char(c)).next().unwrap_or_default();
        *is_meant |= cursor.tools.is_meant_in_code(name) || cursor.tools.has_lookalike(name);
        // To deliver the calls before one that is unreadable would be to deliver part of a reply.
        calls.push(match call(cursor, is_marked || !calls.is_empty()) {
            Err(Miss::Absent) if !calls.is_empty() => return Err(cursor.unexpected("a call")),
            call => call?,
        });
        if !cursor.eat_after_blanks(&[","]) || cursor.skip_blanks().sees(&["]"]) {
            return close(cursor, "]").map(|()| calls);
        }
    }
}

fn close(cursor: &mut Cursor<'_>, bracket: &str) -> Result<(), Miss> {
    if cursor.skip_blanks().eat(bracket) {
        return Ok(());
    }
    if !cursor.sees(cursor.closers) {
        return Err(cursor.unexpected(&format!("`,` or `{bracket}`")));
    }
    cursor.repaired("a missing closing bracket");
    Ok(())
}

fn call(cursor: &mut Cursor<'_>, is_marked: bool) -> Result<Call, Miss> {
    let name = cursor.name()?;
    python_arguments(cursor, name, is_marked)
}

/// The rest of a call to `name`, from its opening parenthesis on.
pub fn python_arguments(
    cursor: &mut Cursor<'_>,
    name: &str,
    is_marked: bool,
) -> Result<Call, Miss> {
    if !cursor.eat("(") {
        return Err(Miss::Absent);
    }
    let is_offered = cursor.tools.resolve(name).is_some();
    let mut arguments = Map::new();
    while !cursor.skip_blanks().sees(&[")"]) {
        if arguments.is_empty() && cursor.sees(&["{"]) {
            arguments = sole_dictionary(cursor, name)?;
            break;
        }
        let Some(key) = keyword(cursor) else {
            // As in `name(path)` or `name(...)`, where a sentence describes a function.
            let is_described = arguments.is_empty() && !(is_marked && is_offered);
            let miss = cursor.unexpected("an argument as `name=value`");
            return Err(if is_described && miss != Miss::Cut { Miss::Absent } else { miss });
        };
        value::insert(&mut arguments, key, value::read(cursor, Syntax::Python)?)?;
        if !cursor.eat_after_blanks(&[","]) {
            break;
        }
    }
    close(cursor, ")")?;
    Ok(Call::new(name, Value::Object(arguments).to_string()))
}

fn keyword<'a>(cursor: &mut Cursor<'a>) -> Option<&'a str> {
    let key =
        cursor.take_while(|character| character.is_alphanumeric() || "_-".contains(character));
    (!key.is_empty() && cursor.eat_after_blanks(&["="])).then_some(key)
}

/// `name({"key": value})`. With other keys than the tool's, it may be one parameter's value.
fn sole_dictionary(cursor: &mut Cursor<'_>, name: &str) -> Result<Map<String, Value>, Miss> {
    let schema = cursor.tools.schema(name);
    match value::read(cursor, Syntax::Python)? {
        Value::Object(members) if members.keys().all(|key| Schema::new(&schema).declares(key)) => {
            Ok(members)
        }
        _ => Err(Miss::broken("each argument must be written as `name=value`")),
    }
}
