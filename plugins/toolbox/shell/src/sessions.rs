//! `exec_command` and `write_stdin`.

use std::time::Instant;

use forgeguard_plugin::process::{self, Report};
use forgeguard_plugin::{Call, Output, Turn};
use forgeguard_toolkit::{fitting_json, or_default};
use serde::Deserialize;
use serde_json::json;
use wasip2::random::random::get_random_u64;

use crate::{Arguments, ended_with, refuse_gap, refuse_mask};

const MIN_WAIT_MS: usize = 250;
const MAX_WAIT_MS: usize = 30_000;
/// With its JSON, this much stays within what `limit-output` lets through.
const DEFAULT_TOKENS: usize = 6000;
const BYTES_PER_TOKEN: usize = 4;
const INTERRUPT: &str = "\u{3}";

#[derive(Deserialize)]
struct Reading {
    yield_time_ms: Option<u64>,
    max_output_tokens: Option<u64>,
}

#[derive(Deserialize)]
struct Typing {
    session_id: u32,
    #[serde(default)]
    chars: String,
}

pub(crate) fn start(call: &Call, turn: &Turn) -> Result<Output, Output> {
    let (arguments, reading): (Arguments, _) = (call.decode()?, call.decode()?);
    let terminal = arguments.tty.unwrap_or(true);
    read(process::start(&arguments.command(terminal, turn)?)?, &reading, turn)
}

pub(crate) fn write(call: &Call, turn: &Turn) -> Result<Output, Output> {
    let (Typing { session_id, chars }, reading) = (call.decode()?, call.decode()?);
    refuse_mask(&chars)?;
    match chars.as_str() {
        "" => {}
        INTERRUPT => process::kill(session_id)?,
        chars => process::write(session_id, chars)?,
    }
    read(session_id, &reading, turn)
}

fn read(id: u32, reading: &Reading, turn: &Turn) -> Result<Output, Output> {
    let (start, wait) = (Instant::now(), or_default(reading.yield_time_ms, MIN_WAIT_MS));
    let Report { stdout, exit_code, .. } =
        process::read(id, wait.clamp(MIN_WAIT_MS, MAX_WAIT_MS) as u32)?;
    let for_program = turn.facts().for_program;
    if for_program {
        refuse_gap(&stdout)?;
    }
    let tokens = or_default(
        reading.max_output_tokens,
        if for_program { usize::MAX } else { DEFAULT_TOKENS },
    );
    let room = tokens.saturating_mul(BYTES_PER_TOKEN);
    let mut result = json!({
        "chunk_id": format!("{:06x}", get_random_u64() >> 40),
        "wall_time_seconds": start.elapsed().as_millis() as f64 / 1000.0,
        "original_token_count": stdout.len().div_ceil(BYTES_PER_TOKEN),
    });
    match exit_code {
        Some(code) => result["exit_code"] = code.into(),
        None => result["session_id"] = id.into(),
    }
    result["output"] = match stdout.len() - fitting_json(stdout.chars().rev(), room) {
        0 => stdout.into(),
        cut => format!("[Earlier output was left out.]\n{}", &stdout[cut..]).into(),
    };
    let output = ended_with(exit_code, Output::json(&result));
    Ok(if exit_code.is_none() { output.with("unfinished", true) } else { output })
}
