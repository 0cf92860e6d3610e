//! A tool's name, followed by its arguments as a JSON object.

use forgeguard_plugin::{Call, about};
use forgeguard_syntax::value::{self, Syntax};
use forgeguard_syntax::{Cursor, Dialect, Miss, export_dialects};

/// The dialects that this parser reads.
pub const DIALECTS: &[Dialect] = &[
    Dialect::wrapped("[TOOL_CALLS]", &["</s>"], mistral).shared(),
    Dialect::after_name("[ARGS]", mistral),
];

/// The arguments of a call to `name`, once it is certain that a call is being made.
fn arguments(cursor: &mut Cursor<'_>, name: &str) -> Result<Vec<Call>, Miss> {
    let is_fenced = cursor.open_fence();
    if !cursor.skip_blanks().sees(&["{"]) {
        return Err(cursor.unexpected("the arguments as a JSON object"));
    }
    let arguments = value::read(cursor, Syntax::Json)?;
    if is_fenced {
        cursor.eat_after_blanks(&["```"]);
    }
    Ok(vec![Call::new(name, arguments.to_string())])
}

/// `name{...}`, with `[CALL_ID]id` and `[ARGS]` in between for newer models.
fn mistral(cursor: &mut Cursor<'_>) -> Result<Vec<Call>, Miss> {
    let name = cursor.name()?;
    if cursor.eat_after_blanks(&["[CALL_ID]"]) {
        cursor.skip_blanks().take_while(char::is_alphanumeric);
    }
    let is_certain = cursor.eat_after_blanks(&["[ARGS]"]) && cursor.names_a_tool;
    if !is_certain && !cursor.skip_blanks().sees(&["{"]) {
        return Err(Miss::Absent);
    }
    arguments(cursor, name)
}

export_dialects!(DIALECTS, about!().order(220));
