//! Compares two results, without the ids and times that differ in every run.

use forgeguard_syntax::words;

/// A value after one of these words only says which run it was, or how long that took.
const RUN_LABELS: &str = "duration elapsed id pid time timestamp took";
const TIME_UNITS: &str = "ms ns s sec second seconds secs us µs";
/// A shorter run of hexadecimal digits may be a number or a word.
const MIN_ID_BYTES: usize = 6;

pub(crate) fn say_the_same(first: &str, second: &str) -> bool {
    first == second
        || lasting_tokens(first).eq(lasting_tokens(second)) && signs(first).eq(signs(second))
}

fn is_part(character: char) -> bool {
    character.is_alphanumeric() || "_-.:%".contains(character)
}

/// What stands between the tokens.
fn signs(text: &str) -> impl Iterator<Item = char> {
    text.chars().filter(|&c| !is_part(c) && !c.is_whitespace())
}

fn lasting_tokens(text: &str) -> impl Iterator<Item = &str> {
    let tokens = text
        .split(|c| !is_part(c))
        .map(|token| token.trim_matches([':', '.']))
        .filter(|token| !token.is_empty());
    let before = [""].into_iter().chain(tokens.clone());
    let after = tokens.clone().skip(1).chain([""]);
    before.zip(tokens).zip(after).map(
        |((before, token), after)| if is_of_one_run(before, token, after) { "" } else { token },
    )
}

fn is_of_one_run(before: &str, token: &str, after: &str) -> bool {
    let is_hex =
        token.len() >= MIN_ID_BYTES && token.chars().all(|c| c.is_ascii_hexdigit() || c == '-');
    let is_labelled =
        words::split(before).last().is_some_and(|label| words::is_in(RUN_LABELS, label))
            || before.ends_with("_ms")
            || before.ends_with("_at")
            || before.ends_with("_seconds");
    let is_number = token.starts_with(|c: char| c.is_ascii_digit());
    let unit = Some(token.trim_start_matches(|c: char| c.is_ascii_digit() || c == '.'))
        .filter(|unit| !unit.is_empty())
        .unwrap_or(after);
    let is_clock = token.matches(':').count() >= 2;
    is_labelled && (is_hex || token.contains(char::is_numeric))
        || is_number && (is_clock || words::is_in(TIME_UNITS, unit))
        || is_hex && token.contains(char::is_alphabetic) && token.contains(char::is_numeric)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ids_and_times_are_no_news() {
        for (first, second) in [
            (
                "Chunk ID: 9f3c1a\nWall time: 0.0512 seconds\nOutput:\nok",
                "Chunk ID: 117204\nWall time: 1.2 seconds\nOutput:\nok",
            ),
            (
                r#"{"request_id": "req_8Hq2", "at": "2026-01-02T10:00:01Z"}"#,
                r#"{"request_id": "req_1Zk9", "at": "2026-01-02T10:00:09Z"}"#,
            ),
            ("1 failed in 0.31s", "1 failed in 0.29s"),
            ("[10:00:01] trace 3fa85f64-5717-4562", "[10:00:07] trace 7c9e6679-7425-40de"),
        ] {
            assert!(say_the_same(first, second), "{first}");
        }
    }

    #[test]
    fn any_other_difference_is() {
        for (first, second) in [
            ("35% done", "40% done"),
            ("3 failed in 0.3s", "2 failed in 0.3s"),
            ("running", "running late"),
            ("if a < b", "if a > b"),
            ("size 120345", "size 220345"),
        ] {
            assert!(!say_the_same(first, second), "{first}");
        }
    }
}
