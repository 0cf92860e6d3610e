//! Counts words.

use forgeguard_plugin::{About, Call, Output, Plugin, Tool, ToolSpec, Turn};

/// Count the words of a text.
#[derive(serde::Deserialize, schemars::JsonSchema)]
struct CountWords {
    /// The text to count in
    text: String,
}

struct Words;

impl Plugin for Words {
    fn about() -> Result<About, String> {
        Ok(forgeguard_plugin::about!().description("Counts words"))
    }
}

impl Tool for Words {
    fn specs() -> Vec<ToolSpec> {
        vec![ToolSpec::of::<CountWords>("count_words").with("idempotent", true)]
    }

    fn run(call: &Call, _: &Turn) -> Output {
        match call.decode().map(|CountWords { text }| text.split_whitespace().count()) {
            Ok(0) => Output::error("The text has no words."),
            Ok(count) => Output::text(count.to_string()),
            Err(error) => error,
        }
    }
}

forgeguard_plugin::export!(Words: Tool);
