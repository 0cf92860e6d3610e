//! Takes `n` of something that the host limits, as a tool or, after `@state N;`, as a parser.

use forgeguard_plugin::{
    About, Call, Input, Marker, Need, Output, Parsed, Plugin, StreamingParser, Tool, ToolSpec,
    Turn, files, note, session, state,
};
use serde::Deserialize;
use serde_json::json;
use wasip2::clocks::monotonic_clock::subscribe_duration;
use wasip2::http::outgoing_handler;
use wasip2::http::types::{Fields, Method, OutgoingBody, OutgoingRequest, Scheme};
use wasip2::io::streams::StreamError;
use wasip2::random::random::get_random_bytes;

#[derive(Default, Deserialize)]
#[serde(default)]
struct Arguments {
    what: String,
    n: usize,
    /// A file or an authority.
    at: String,
}

#[derive(Deserialize)]
struct Settings {
    tool: Option<String>,
    timeout_ms: Option<u32>,
}

struct Greedy;

impl Plugin for Greedy {
    fn about() -> Result<About, String> {
        let about = About::new("greedy").marker(Marker::ReplyStart("@state".into()));
        Ok(about.needs(Need::Read).needs(Need::Net).needs(Need::Session))
    }
}

impl StreamingParser for Greedy {
    fn parse_stream(input: &Input, _: &Turn) -> Parsed {
        let asked = input.text.strip_prefix("@state ").and_then(|rest| rest.split_once(';'));
        let mut parsed = Parsed::new(Vec::new(), input.start);
        parsed.state = "x".repeat(asked.and_then(|(n, _)| n.parse().ok()).unwrap_or(0));
        parsed
    }
}

impl Tool for Greedy {
    fn specs() -> Vec<ToolSpec> {
        let spec = |Settings { tool, timeout_ms }| {
            let name = tool.unwrap_or("take".into());
            ToolSpec::new(name, "Takes too much", json!({"type": "object"}))
                .with("timeout-ms", timeout_ms)
        };
        forgeguard_plugin::settings().map(spec).into_iter().collect()
    }

    fn run(call: &Call, _: &Turn) -> Output {
        call.decode().and_then(take).map_or_else(|error| error, Output::text)
    }
}

fn take(Arguments { what, n, at }: Arguments) -> Result<String, Output> {
    let got = match what.as_str() {
        "result" => return Ok("x".repeat(n)),
        "argument" => state::put("key", &vec![0; n]).map(|()| n)?,
        "handles" => (0..n).map(|_| subscribe_duration(0)).collect::<Vec<_>>().len(),
        "random" => get_random_bytes(n as u64).len(),
        "requests" => (0..n).try_for_each(|_| session::ask("[]", None).map(drop)).map(|()| n)?,
        "files" => files::read_many(".", &vec![at; n])?.iter().flatten().count(),
        "upload" => post(&at, n)?,
        "download" => post(&at, 0)?,
        "values" => {
            (0..n).try_for_each(|key| state::put(&key.to_string(), &[]))?;
            (0..n).filter_map(|key| state::take(&key.to_string())).count()
        }
        "notes" => {
            (0..n).for_each(|_| note("greedy", &"x".repeat(1000)));
            n
        }
        "denials" => {
            (0..n).for_each(|name| drop(files::for_writing(&name.to_string())));
            n
        }
        _ => {
            subscribe_duration(u64::MAX).block();
            n
        }
    };
    Ok(got.to_string())
}

fn failed(error: impl std::fmt::Debug) -> String {
    format!("{error:?}")
}

/// Sends `bytes`, and returns how many come back.
fn post(authority: &str, bytes: usize) -> Result<usize, String> {
    let request = OutgoingRequest::new(Fields::new());
    request
        .set_scheme(Some(&Scheme::Http))
        .and(request.set_method(&Method::Post))
        .and(request.set_authority(Some(authority)))
        .and(request.set_path_with_query(Some("/")))
        .map_err(failed)?;
    let body = request.body().map_err(failed)?;
    let pending = outgoing_handler::handle(request, None).map_err(failed)?;
    let (stream, mut left) = (body.write().map_err(failed)?, bytes);
    // If the host stops reading, the response says why.
    while left > 0 {
        stream.subscribe().block();
        let Ok(room) = stream.check_write() else { break };
        let piece = left.min(room as usize);
        left = stream.write(&vec![b'x'; piece]).map_or(0, |()| left - piece);
    }
    drop(stream);
    drop(OutgoingBody::finish(body, None));
    pending.subscribe().block();
    let response = pending.get().and_then(Result::ok).ok_or("no response")?.map_err(failed)?;
    let body = response.consume().map_err(failed)?;
    let (stream, mut received) = (body.stream().map_err(failed)?, 0);
    loop {
        match stream.blocking_read(1 << 20) {
            Ok(piece) => received += piece.len(),
            Err(StreamError::Closed) => return Ok(received),
            Err(StreamError::LastOperationFailed(error)) => {
                return Err(error.to_debug_string());
            }
        }
    }
}

forgeguard_plugin::export!(Greedy: Parser, Tool);
