//! Code Mode. A paused cell is kept by the host as bytes, so no instance outlives its call.

mod cell;
mod functions;
mod printed;
mod values;

use std::time::Duration;

use forgeguard_plugin::{About, Call, Need, Output, Plugin, Tool, ToolSpec, Turn, state};
use forgeguard_toolkit::{not_found, or_default};
use serde::Deserialize;
use serde_json::json;
use wasip2::random::random::get_random_u64;

use self::cell::{Cell, Stage};

const DEFAULT_YIELD_MS: usize = 10_000;
const MAX_YIELD_MS: usize = 600_000;
/// This much stays within what `limit-output` lets through.
const DEFAULT_TOKENS: usize = 6000;
const BYTES_PER_TOKEN: usize = 4;

#[derive(Deserialize)]
struct Exec {
    source: String,
}

#[derive(Deserialize)]
struct Wait {
    cell_id: String,
    yield_time_ms: Option<u64>,
    max_tokens: Option<u64>,
    #[serde(default)]
    terminate: bool,
}

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields)]
struct Pragma {
    yield_time_ms: Option<u64>,
    max_output_tokens: Option<u64>,
}

struct Code;

impl Plugin for Code {
    fn about() -> Result<About, String> {
        Ok(forgeguard_plugin::about!().order(590).needs(Need::Tools))
    }
}

impl Tool for Code {
    fn specs() -> Vec<ToolSpec> {
        forgeguard_toolkit::listed(include_str!("../described.json"))
    }

    fn run(call: &Call, _: &Turn) -> Output {
        let result = match call.name.as_str() {
            "exec" => call.decode().and_then(exec),
            _ => call.decode().and_then(wait),
        };
        result.unwrap_or_else(|error| error)
    }
}

fn patience(milliseconds: Option<u64>) -> Duration {
    Duration::from_millis(or_default(milliseconds, DEFAULT_YIELD_MS).min(MAX_YIELD_MS) as u64)
}

fn exec(Exec { mut source }: Exec) -> Result<Output, Output> {
    if source.trim().is_empty() {
        return Err(Output::error("`source` is blank."));
    }
    if source.trim_start().starts_with("// @exec:") {
        source = source.replacen("//", "#", 1);
    }
    let written = source.trim_start().lines().next().and_then(|line| line.strip_prefix("# @exec:"));
    let pragma = written.map_or(Ok(Pragma::default()), serde_json::from_str);
    let pragma = pragma.map_err(|error| format!("The @exec line is wrong: {error}"))?;
    let cell = Cell::start(source, patience(pragma.yield_time_ms))?;
    report(&format!("cell-{:012x}", get_random_u64() >> 16), cell, pragma.max_output_tokens)
}

fn wait(Wait { cell_id, yield_time_ms, max_tokens, terminate }: Wait) -> Result<Output, Output> {
    let kept = state::take(&cell_id).and_then(|bytes| postcard::from_bytes::<Cell>(&bytes).ok());
    let cell = kept.ok_or_else(|| not_found(format!("There is no cell {cell_id:.64}.")))?;
    let cell = if terminate { cell.terminated() } else { cell.resumed(patience(yield_time_ms)) };
    report(&cell_id, cell, max_tokens)
}

fn report(id: &str, cell: Cell, max_tokens: Option<u64>) -> Result<Output, Output> {
    let text =
        cell.printed.shown(or_default(max_tokens, DEFAULT_TOKENS).saturating_mul(BYTES_PER_TOKEN));
    let (kind, status, error) = match &cell.stage {
        Stage::Paused(_) => ("yielded", "is paused; call `wait` to go on", None),
        Stage::Ended(None) => ("result", "has finished", None),
        Stage::Ended(Some(error)) => ("result", "has failed", Some(error.as_str())),
        Stage::Terminated => ("terminated", "was terminated", None),
    };
    let mut structured =
        json!({"kind": kind, "cell_id": id, "content_items": [{"type": "text", "text": text}]});
    if let Some(error) = error {
        structured["error_text"] = error.into();
    }
    let status = format!("{id} {status}.");
    let parts: Vec<_> = [Some(&*status), error, Some(&text)].into_iter().flatten().collect();
    let mut output = Output::text(parts.join("\n").trim_end());
    output.structured = Some(structured.to_string());
    // Like a command that fails, it is the work going on.
    if error.is_some() {
        output = output.with("error", "exit");
        output.is_error = true;
    }
    let bytes = postcard::to_allocvec(&cell)
        .map_err(|error| format!("The cell cannot be kept: {error}"))?;
    state::put(id, &bytes)?;
    Ok(output)
}

forgeguard_plugin::export!(Code: Tool);

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_cell_pauses_after_10_seconds_or_at_most_10_minutes() {
        assert_eq!([None, Some(600_001)].map(|ms| patience(ms).as_secs()), [10, 600]);
    }
}
