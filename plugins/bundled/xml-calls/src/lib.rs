//! Calls written as tags. The values have no types of their own, and take them from the schema.

mod function;
mod tag;

use forgeguard_plugin::about;
use forgeguard_syntax::{Dialect, export_dialects};

/// The dialects that this parser reads.
pub const DIALECTS: &[Dialect] = &[
    Dialect::wrapped("<tool_call>", &["</tool_call>"], function::read).shared(),
    Dialect::inline("<function=", function::read),
];

export_dialects!(DIALECTS, about!().order(210));
