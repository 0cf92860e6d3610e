//! Calls written as tags. The values have no types of their own, and take them from the schema.

use forgeguard_plugin::about;
use forgeguard_syntax::grammar::{function_tags, key_value_tags};
use forgeguard_syntax::{Dialect, export_dialects};

/// DeepSeek's tags, whose bars come out wide, narrow or doubled.
macro_rules! dsml {
    ($bar:literal) => {
        Dialect::inline(concat!("<", $bar, "DSML", $bar, "invoke "), function_tags)
    };
    ($bar:literal, $wrapper:literal) => {
        Dialect::wrapped(
            concat!("<", $bar, "DSML", $bar, $wrapper, ">"),
            &[concat!("</", $bar, "DSML", $bar, $wrapper, ">")],
            function_tags,
        )
    };
}

/// The dialects that this parser reads.
pub const DIALECTS: &[Dialect] = &[
    Dialect::wrapped("<tool_call>", &["</tool_call>"], function_tags).shared(),
    Dialect::wrapped("<tool_call>", &["</tool_call>"], key_value_tags).shared(),
    Dialect::wrapped("<function_calls>", &["</function_calls>"], function_tags).shared(),
    Dialect::wrapped("<tool_calls>", &["</tool_calls>"], function_tags).shared(),
    Dialect::wrapped("<seed:tool_call>", &["</seed:tool_call>"], function_tags),
    Dialect::wrapped("<minimax:tool_call>", &["</minimax:tool_call>"], function_tags),
    Dialect::after_name("<arg_key>", key_value_tags),
    Dialect::after_name("\n<arg_key>", key_value_tags),
    Dialect::inline("<function=", function_tags),
    Dialect::inline("<invoke ", function_tags),
    dsml!("｜", "function_calls"),
    dsml!("｜", "tool_calls"),
    dsml!("｜"),
    dsml!("｜｜", "function_calls"),
    dsml!("｜｜", "tool_calls"),
    dsml!("｜｜"),
    dsml!("|", "function_calls"),
    dsml!("|", "tool_calls"),
    dsml!("|"),
    dsml!("||", "function_calls"),
    dsml!("||", "tool_calls"),
    dsml!("||"),
];

export_dialects!(DIALECTS, about!().order(210));
