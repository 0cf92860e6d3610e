//! A filter that traps.

use forgeguard_plugin::{About, Call, Filter, Output, Plugin, Turn};

struct BrokenFilter;

impl Plugin for BrokenFilter {
    fn about() -> Result<About, String> {
        Ok(About::new("broken-filter"))
    }
}

impl Filter for BrokenFilter {
    fn apply(_: &Call, _: Output, _: &Turn) -> Output {
        std::process::abort()
    }
}

forgeguard_plugin::export!(BrokenFilter: Filter);
