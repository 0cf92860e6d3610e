//! What clients say in words, where their protocol has no member for it or they do not use it.

use serde::Deserialize;
use serde_json::Value;

/// How much of a result's start is looked at.
const HEAD_BYTES: usize = 120;
/// How agent frameworks and programs begin the report of a failure, in lower case.
const ERROR_OPENINGS: [&str; 10] = [
    "<tool_use_error>",
    "<error>",
    "[error]",
    "an error occurred",
    "error executing",
    "error calling",
    "error running",
    "error while",
    "failed to ",
    "traceback (most recent call last)",
];
/// The last words of a label such as `Error:` or `FileNotFoundError:`.
const ERROR_LABELS: [&str; 5] = ["error", "exception", "failed", "failure", "fatal"];
/// The most words in such a label, as in `Tool call failed:`.
const MAX_LABEL_WORDS: usize = 3;

/// The members with which a result in JSON tells how the call went.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Status {
    error: Value,
    #[serde(alias = "isError")]
    is_error: Value,
    success: Value,
    ok: Value,
    status: Value,
}

/// Whether a tool's result reports a failure. Only its start counts, since any text may speak of errors.
pub(super) fn reads_as_error(result: &str) -> bool {
    let result = result.trim_start();
    if result.starts_with('{') {
        return serde_json::from_str(result).is_ok_and(
            |Status { error, is_error, success, ok, status }| {
                let has_error = match error {
                    Value::Bool(is_set) => is_set,
                    Value::String(message) => !message.is_empty(),
                    Value::Object(details) => !details.is_empty(),
                    _ => false,
                };
                has_error
                    || is_error == true
                    || success == false
                    || ok == false
                    || status == "error"
            },
        );
    }
    let head = result[..result.floor_char_boundary(HEAD_BYTES)].to_ascii_lowercase();
    let line = head.lines().next().unwrap_or_default().trim_end();
    let (label, rest) = line.split_once(':').unwrap_or((line, ""));
    let is_error_label = ERROR_LABELS.iter().any(|word| label.ends_with(word))
        && label.split(' ').count() <= MAX_LABEL_WORDS
        && label.chars().all(|c| c.is_ascii_alphabetic() || " ._".contains(c))
        && !label.starts_with("no ")
        && !["0", "none", "null", "false"].contains(&rest.trim());
    let has_failed_exit =
        label == "exit code" && rest.trim().parse::<i32>().is_ok_and(|code| code != 0);
    is_error_label
        || has_failed_exit
        || ERROR_OPENINGS.iter().any(|opening| line.starts_with(opening))
}

/// Whether a user's message rules out tools. Clients keep offering them when they ask for a summary to
/// compact with, so that the prompt cache holds.
pub(super) fn forbids_calls(message: &str) -> bool {
    let message = message.to_lowercase().replace('’', "'");
    let words: Vec<_> = message.split_whitespace().collect();
    let forbids = |at: usize| match words[at..] {
        [
            "not" | "don't" | "never" | "without",
            "call" | "use" | "calling" | "using",
            ref rest @ ..,
        ] => {
            let rest = rest.strip_prefix(&["any"]).unwrap_or(rest);
            rest.first().is_some_and(|word| word.starts_with("tool"))
        }
        _ => false,
    };
    (0..words.len()).any(forbids) || message.contains("summary of the conversation")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_result_is_an_error_by_how_it_begins() {
        for result in [
            "Error: no such file",
            "\n ERROR",
            "FileNotFoundError: [Errno 2] No such file",
            "Tool call failed: timeout",
            "An error occurred while running the tool. Please try again.",
            "<tool_use_error>File does not exist.</tool_use_error>",
            "Traceback (most recent call last):\n  File",
            "Exit code: 1\nOutput:",
            r#"{"error": {"code": 404}}"#,
            r#"{"ok": false}"#,
            r#"{"status": "error", "message": "no"}"#,
        ] {
            assert!(reads_as_error(result), "{result}");
        }
        for result in [
            "",
            "Buy milk, and fix the error in the bill.",
            "Error handling in Rust\nError: is a trait",
            "Errors: 0",
            "Failed: 0\nPassed: 9",
            "No error",
            "Exit code: 0",
            "# Error: a heading",
            r#"{"error": null, "rows": [{"error": "x"}]}"#,
        ] {
            assert!(!reads_as_error(result), "{result}");
        }
    }

    #[test]
    fn a_message_forbids_calls_only_if_it_rules_out_all_tools() {
        for message in ["Do NOT call any tools.", "Answer without using tools", "Don’t use tools!"]
        {
            assert!(forbids_calls(message), "{message}");
        }
        for message in ["Use any tools.", "Do not use the Bash tool.", "Do not call"] {
            assert!(!forbids_calls(message), "{message}");
        }
    }
}
