//! Call objects, or lists of them, after a marker.

use forgeguard_plugin::{Call, about};
use forgeguard_syntax::grammar::{marked_json, unmarked_json};
use forgeguard_syntax::{Cursor, Dialect, Miss, export_dialects};

/// The dialects that this parser reads.
pub const DIALECTS: &[Dialect] = &[
    Dialect::wrapped("<tool_call>", &["</tool_call>"], marked_json),
    Dialect::wrapped("<tool_calls>", &["</tool_calls>"], marked_json),
    Dialect::wrapped("<tools>", &["</tools>"], marked_json),
    Dialect::wrapped("<toolcall>", &["</toolcall>"], marked_json),
    Dialect::wrapped("<function_call>", &["</function_call>"], marked_json),
    Dialect::wrapped("<function_calls>", &["</function_calls>"], marked_json),
    Dialect::wrapped("<|tool_call|>", &["<|/tool_call|>"], marked_json),
    Dialect::wrapped("<|START_ACTION|>", &["<|END_ACTION|>"], marked_json),
    Dialect::wrapped("<|python_tag|>", &["<|eom_id|>", "<|eot_id|>"], marked_json),
    Dialect::wrapped("[TOOL_CALLS]", &["</s>"], marked_json),
    Dialect::wrapped("<|python_start|>", &["<|python_end|>"], marked_json).shared(),
    Dialect::wrapped("<|tool_call_start|>", &["<|tool_call_end|>"], marked_json).shared(),
    Dialect::wrapped("```tool_code", &["```"], marked_json).shared(),
    Dialect::inline("functools[", functools),
    Dialect::wrapped("Action:", &[], fenced_action).shared(),
];

/// `functools[{...}]`, where the bracket belongs to the list.
fn functools(cursor: &mut Cursor<'_>) -> Result<Vec<Call>, Miss> {
    cursor.need("functools")?;
    marked_json(cursor)
}

/// `Action:` is a word like any other unless a fence with calls follows.
fn fenced_action(cursor: &mut Cursor<'_>) -> Result<Vec<Call>, Miss> {
    if !cursor.before().trim_end_matches(char::is_alphabetic).ends_with("```") {
        return Err(Miss::Absent);
    }
    unmarked_json(cursor)
}

// Last of the parsers: any other has more to say about a block that this one cannot read.
export_dialects!(DIALECTS, about!().order(290).reads_prompted());
