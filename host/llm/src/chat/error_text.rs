//! Tells a failed result by its text, for clients that send no flag for it.

use serde::Deserialize;
use serde_json::Value;

/// How much of a result's start is looked at.
const HEAD_BYTES: usize = 120;
/// How agent frameworks and programs begin the report of a failure, in lower case.
const ERROR_OPENINGS: [&str; 10] = [
    "error - ",
    "mcp error",
    "enoent:",
    "eacces:",
    "<tool_use_error>",
    "<error>",
    "[error]",
    "an error occurred",
    "failed to ",
    "traceback (most recent call last)",
];
/// How programs end the line in which they report one.
const ERROR_ENDINGS: [&str; 3] =
    [": no such file or directory", ": permission denied", ": command not found"];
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
    exit_code: Value,
    metadata: Value,
}

impl Status {
    fn is_failure(&self) -> bool {
        let has_error = match &self.error {
            Value::Bool(is_set) => *is_set,
            Value::String(message) => !message.is_empty(),
            Value::Object(details) => !details.is_empty(),
            _ => false,
        };
        let status = self.status.as_str().map(|word| ERROR_LABELS.contains(&word));
        let flags = [&self.success, &self.ok].map(|flag| flag.as_bool().map(|is_ok| !is_ok));
        let exits = [&self.exit_code, &self.metadata["exit_code"]];
        let exits = exits.map(|code| code.as_i64().map(|code| code != 0));
        // An error beside a verdict of success is about some side of the work.
        let mut verdicts = [self.is_error.as_bool()].into_iter().chain(flags).chain(exits);
        verdicts.find_map(|verdict| verdict).or(status).unwrap_or(has_error)
    }
}

/// Whether a tool's result reports a failure. Only its start counts, since any text may speak of errors.
pub(super) fn reads_as_error(result: &str) -> bool {
    let result = result.trim_start();
    if result.starts_with('{') {
        return serde_json::from_str(result).is_ok_and(|status: Status| status.is_failure());
    }
    let head = result[..result.floor_char_boundary(HEAD_BYTES)].to_ascii_lowercase();
    let line = head.lines().next().unwrap_or_default().trim_end();
    let (label, rest) = line.split_once(':').unwrap_or((line, ""));
    let is_error_label = ERROR_LABELS.iter().any(|word| label.ends_with(word))
        && label.split(' ').count() <= MAX_LABEL_WORDS
        && label.chars().all(|c| c.is_ascii_alphabetic() || " ._".contains(c))
        && !label.starts_with("no ")
        && !["0", "none", "null", "false"].contains(&rest.trim());
    let exit_code = line.strip_prefix("exit code").map(|code| code.trim_start_matches([':', ' ']));
    // As in `Error reading a.txt: not found`.
    let names_failed_step = label.strip_prefix("error ").is_some_and(|step| {
        !rest.is_empty() && step.split(' ').take(2).any(|word| word.ends_with("ing"))
    }) && !label.starts_with("error handling");
    is_error_label
        || names_failed_step
        || exit_code.is_some_and(|code| code.parse::<i32>().is_ok_and(|code| code != 0))
        || ERROR_ENDINGS.iter().any(|ending| line.ends_with(ending))
        || ERROR_OPENINGS.iter().any(|opening| line.starts_with(opening))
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
            "Exit code 2",
            "Error reading file: not found",
            "cat: a.txt: No such file or directory",
            r#"{"output": "", "metadata": {"exit_code": 1}}"#,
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
            r#"{"status": "refunded", "error": "the receipt bounced"}"#,
            "Exit code: 0",
            "# Error: a heading",
            r#"{"error": null, "rows": [{"error": "x"}]}"#,
        ] {
            assert!(!reads_as_error(result), "{result}");
        }
    }
}
