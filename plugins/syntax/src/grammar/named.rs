//! A name, and then the arguments as a JSON object.

use forgeguard_plugin::Call;

use crate::value::{self, Syntax};
use crate::{Cursor, Miss};

/// `name{...}`, with Mistral's `[CALL_ID]id` and `[ARGS]` in between if they are there.
pub fn named_json(cursor: &mut Cursor<'_>) -> Result<Vec<Call>, Miss> {
    let name = cursor.name()?;
    if cursor.eat_after_blanks(&["[CALL_ID]"]) {
        cursor.skip_blanks().take_while(char::is_alphanumeric);
    }
    let is_certain = cursor.eat_after_blanks(&["[ARGS]"]) && cursor.names_a_tool;
    if !is_certain && !cursor.skip_blanks().sees(&["{"]) {
        return Err(Miss::Absent);
    }
    json_arguments(cursor, name)
}

/// The arguments of a call to `name`, once it is certain that a call is being made.
pub fn json_arguments(cursor: &mut Cursor<'_>, name: &str) -> Result<Vec<Call>, Miss> {
    let is_fenced = cursor.open_fence();
    cursor.skip_blanks();
    if cursor.sees(cursor.closers) {
        return Ok(vec![Call::new(name, "{}")]);
    }
    if !cursor.sees(&["{", "\"{"]) {
        return Err(cursor.unexpected("the arguments as a JSON object"));
    }
    let mut objects = vec![value::read(cursor, Syntax::Json)?];
    while cursor.sees(&["{"]) {
        objects.push(value::read(cursor, Syntax::Json)?);
    }
    if is_fenced {
        cursor.eat_after_blanks(&["```"]);
    }
    // What to make of glued or encoded objects is for a repair to say, as in a native call.
    Ok(vec![Call::new(name, objects.iter().map(ToString::to_string).collect::<String>())])
}
