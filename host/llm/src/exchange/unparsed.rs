//! Recognises a backend's failure to parse the model's own call, which is no fault of the server.

use forgeguard_core::{MALFORMED_CALL, Reply};

use crate::ApiError;

/// llama-server goes on with a position, a colon and the text from there on.
const ECHO: &str = "Failed to parse input at pos ";
/// How Ollama and newer builds of llama-server say it.
const SIGNS: [&str; 12] = [
    ECHO,
    "error parsing tool call",
    "tool call parsing failed",
    "XML syntax error",
    "expected element type",
    "failed to parse JSON",
    "failed to parse XML",
    "invalid character '",
    "unexpected end of JSON input",
    "empty function name",
    "error parsing function call",
    "output that does not match the expected",
];
/// The position counts the template's opening of the turn. Past this it may hide a whole call.
const OPENING_BYTES: usize = 40;

pub(crate) fn is_unparsed(error: &ApiError) -> bool {
    let said = error.message();
    let names_no_tool = said.contains("tool '") && said.contains("' not found");
    // Ollama ends the report of a crashed runner in the same way, after the runner's URL.
    let is_cut_short = said.ends_with("EOF")
        && !["http", "runner", "running"].iter().any(|word| said.contains(word));
    error.status == http::StatusCode::INTERNAL_SERVER_ERROR
        && (names_no_tool || is_cut_short || SIGNS.iter().any(|sign| said.contains(sign)))
}

/// Ends `reply` with what the error quotes, if that is all that is missing of it.
pub(crate) fn complete(reply: &mut Reply, error: &ApiError) {
    let echo = error.message().split_once(ECHO).and_then(|(_, rest)| rest.split_once(": "));
    let is_all = |position: &str| {
        let received = reply.content.len() + reply.reasoning.len();
        position.parse().is_ok_and(|position: usize| position <= received + OPENING_BYTES)
    };
    if let Some((_, text)) = echo.filter(|(position, _)| is_all(position)) {
        reply.content += text.strip_prefix(&reply.content).unwrap_or(text);
    }
    reply.calls.clear();
    reply.finish_reason = Some(MALFORMED_CALL.to_owned());
}
