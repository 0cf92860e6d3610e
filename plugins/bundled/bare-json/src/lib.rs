//! Call objects with no marker, bare or in a fence.

use forgeguard_plugin::about;
use forgeguard_syntax::grammar::unmarked_json;
use forgeguard_syntax::{Dialect, export_dialects};

/// The dialects that this parser reads.
pub const DIALECTS: &[Dialect] =
    &[Dialect::unmarked("{", unmarked_json), Dialect::unmarked("[", unmarked_json)];

export_dialects!(DIALECTS, about!().order(250).reads_prompted());
