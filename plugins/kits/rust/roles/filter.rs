//! Drops lines that repeat the one before.

use forgeguard_plugin::{About, Call, Filter, Output, Plugin, Turn};

struct Unique;

impl Plugin for Unique {
    fn about() -> Result<About, String> {
        Ok(forgeguard_plugin::about!().description("Drops lines that repeat the one before"))
    }
}

impl Filter for Unique {
    fn apply(_: &Call, mut output: Output, _: &Turn) -> Output {
        let mut lines: Vec<_> = output.content.split('\n').collect();
        lines.dedup();
        output.content = lines.join("\n");
        // This copy for programs would still hold what was dropped.
        output.structured = None;
        output
    }
}

forgeguard_plugin::export!(Unique: Filter);
