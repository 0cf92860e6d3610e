//! Keeps the start and the end of a long result, where a heading and an error usually stand.

use forgeguard_plugin::{About, Call, Filter, Output, Plugin, Turn};
use forgeguard_toolkit::MAX_WHOLE_BYTES;
use serde::Deserialize;

const DEFAULT_MAX_BYTES: usize = 32 << 10;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Settings {
    max_bytes: Option<usize>,
}

struct LimitOutput;

impl Plugin for LimitOutput {
    fn about() -> Result<About, String> {
        forgeguard_plugin::settings::<Settings>()?;
        Ok(forgeguard_plugin::about!().order(700))
    }
}

impl Filter for LimitOutput {
    fn apply(call: &Call, mut output: Output, turn: &Turn) -> Output {
        let settings = forgeguard_plugin::settings::<Settings>().ok();
        let limit = settings.and_then(|settings| settings.max_bytes).unwrap_or(DEFAULT_MAX_BYTES);
        let size = output.content.len().max(output.structured.as_ref().map_or(0, String::len));
        if size <= limit || ends_run(call, &output, turn) {
            return output;
        }
        if turn.facts().for_program {
            let refusal = || {
                Output::error(format!(
                    "The tool has run, but its result is larger than {} MiB.",
                    MAX_WHOLE_BYTES >> 20
                ))
            };
            return if size > MAX_WHOLE_BYTES.max(limit) { refusal() } else { output };
        }
        let text = &mut output.content;
        if text.len() > limit {
            let cut = text.floor_char_boundary(limit - limit / 4)
                ..text.ceil_char_boundary(text.len() - limit / 4);
            let remark = format!("\n[{} bytes were left out here.]\n", cut.len());
            forgeguard_plugin::note("shortened", remark.trim());
            text.replace_range(cut, &remark);
        }
        // Half of a JSON value is of no use to a program.
        output
            .structured
            .take_if(|json| json.len() > limit && json.len() - image_bytes(json) > limit);
        output
    }
}

/// Such a result is the run's answer. The user reads it, and no model.
fn ends_run(call: &Call, output: &Output, turn: &Turn) -> bool {
    let rules = turn.facts().workflow.unwrap_or_default();
    let terminal = rules["terminal_tools"].as_array();
    !output.is_error && terminal.is_some_and(|tools| tools.iter().any(|name| *name == call.name))
}

/// A model does not read these as text.
fn image_bytes(json: &str) -> usize {
    let mut value = serde_json::from_str(json).unwrap_or_default();
    forgeguard_toolkit::images(&mut value).map(|url| url.len()).sum()
}

forgeguard_plugin::export!(LimitOutput: Filter);
