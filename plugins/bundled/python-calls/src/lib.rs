//! Calls written as Python.

use forgeguard_plugin::{About, Call, Marker, about};
use forgeguard_syntax::grammar::{marked_python, unmarked_python};
use forgeguard_syntax::{Cursor, Dialect, Miss, export_dialects};

/// The dialects that this parser reads.
pub const DIALECTS: &[Dialect] = &[
    Dialect::wrapped("<|python_start|>", &["<|python_end|>"], marked_python),
    Dialect::wrapped("<|tool_call_start|>", &["<|tool_call_end|>"], marked_python),
    Dialect::wrapped("```tool_code", &["```"], marked_python),
    Dialect::wrapped("<|python_tag|>", &["<|eom_id|>", "<|eot_id|>"], marked_python).shared(),
    Dialect::wrapped("<function_calls>", &["</function_calls>"], marked_python).shared(),
    Dialect::wrapped("<tool_call>", &["</tool_call>"], marked_python).shared(),
    Dialect::wrapped("<toolcall>", &["</toolcall>"], marked_python).shared(),
    Dialect::wrapped("<|tool_call>", &["<tool_call|>"], gemma).shared(),
    Dialect::unmarked("[", unmarked_python),
    Dialect::unmarked("(", unmarked_python),
];

fn gemma(cursor: &mut Cursor<'_>) -> Result<Vec<Call>, Miss> {
    cursor.need("call:")?;
    marked_python(cursor)
}

/// A stream must be held from the namespace on, which comes before the tool's name.
fn describe() -> About {
    let starts =
        ["functions.", "tools.", "default_api."].map(|space| Marker::LineStart(space.into()));
    starts.into_iter().fold(about!().order(230), About::marker)
}

export_dialects!(DIALECTS, describe());
