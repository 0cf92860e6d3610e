//! The host's capabilities, as `capabilities.wit` has them. `?` turns their errors into an `Output`.

pub use crate::bindings::capabilities::forge::plugin::{catalog, mcp, process, session, state};

/// The other offered tools.
pub mod tools {
    use crate::Output;
    use crate::bindings::capabilities::forge::plugin::tools;

    /// All but those that end a run, and those that themselves call tools.
    pub fn names() -> Result<Vec<String>, String> {
        tools::names()
    }

    /// Calls one, through the validators, the approval and the filters.
    pub fn call(name: &str, arguments: &serde_json::Value) -> Result<Output, String> {
        tools::call(name, &arguments.to_string()).map(Output::from)
    }
}
