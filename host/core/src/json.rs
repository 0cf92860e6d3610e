//! Facts about JSON text that a parser does not report.

use serde::de::DeserializeOwned;
use serde_json::Value;

const BLOCK_BYTES: usize = 32;
/// In a request, or in a call's arguments. A conversation of 50,000 messages has fewer, and each takes
/// over a hundred bytes once it is parsed into values.
pub const MAX_MARKS: usize = 1_000_000;

/// A bracket, colon or comma outside any string.
#[derive(Debug, Clone, Copy)]
pub struct Punctuation {
    /// Which of them it is.
    pub byte: u8,
    /// Its offset.
    pub at: usize,
    /// That of the array or object to which it belongs. The outermost has 1.
    pub depth: usize,
}

/// The structure of `json`, found without building it. It means nothing if the text is not JSON.
pub fn punctuation(json: &[u8]) -> impl Iterator<Item = Punctuation> {
    let (mut open, mut next) = (0usize, 0);
    std::iter::from_fn(move || {
        loop {
            let (byte, at) = (*json.get(next)?, next);
            next += 1;
            match byte {
                b'"' => next = string_end(json, next),
                b':' | b',' => return Some(Punctuation { byte, at, depth: open }),
                b'{' | b'[' => {
                    open += 1;
                    return Some(Punctuation { byte, at, depth: open });
                }
                b'}' | b']' => {
                    let depth = open;
                    open = open.saturating_sub(1);
                    return Some(Punctuation { byte, at, depth });
                }
                _ => {}
            }
        }
    })
}

/// The offset after the quote that ends the string whose text begins at `start`.
fn string_end(json: &[u8], start: usize) -> usize {
    let mut at = start;
    loop {
        let block_end = at + BLOCK_BYTES;
        while at < block_end {
            match json.get(at) {
                None => return json.len(),
                Some(b'"') => return at + 1,
                Some(b'\\') => at += 2,
                Some(_) => at += 1,
            }
        }
        let checked = at;
        while json.get(at - 2..).and_then(<[u8]>::first_chunk).is_some_and(has_no_end) {
            at += BLOCK_BYTES;
        }
        // A block may end in the middle of an escape.
        let passed = json.get(checked..at).unwrap_or_default();
        at += passed.iter().rev().take_while(|&&byte| byte == b'\\').count() % 2;
    }
}

/// Whether each quote after the first two bytes follows a lone backslash. It has no branch, so that it
/// compiles to vector instructions, and source code in a string is passed as quickly as prose.
fn has_no_end(block: &[u8; BLOCK_BYTES + 2]) -> bool {
    let may_end =
        |at: usize| (block[at + 2] == b'"') & ((block[at + 1] != b'\\') | (block[at] == b'\\'));
    !(0..BLOCK_BYTES).fold(false, |found, at| found | may_end(at))
}

/// Parses a call's arguments, unless they have more parts than any model writes.
pub(crate) fn parse<T: DeserializeOwned>(json: &str) -> Result<T, String> {
    if json.len() > MAX_MARKS && punctuation(json.as_bytes()).nth(MAX_MARKS).is_some() {
        return Err(format!("more than {MAX_MARKS} brackets, colons and commas"));
    }
    serde_json::from_str(json).map_err(|error| error.to_string())
}

/// Parses one object. A repeated key is an error, because the reader that runs the call may keep
/// another value than the one that was checked.
pub(crate) fn parse_object(json: &str) -> Result<Value, String> {
    let value: Value = parse(json)?;
    if !value.is_object() {
        return Err("expected an object".to_owned());
    }
    if count_keys(&value) != punctuation(json.as_bytes()).filter(|mark| mark.byte == b':').count() {
        return Err("a key appears twice".to_owned());
    }
    Ok(value)
}

fn count_keys(value: &Value) -> usize {
    match value {
        Value::Object(members) => members.len() + members.values().map(count_keys).sum::<usize>(),
        Value::Array(items) => items.iter().map(count_keys).sum(),
        _ => 0,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn brackets_and_colons_in_strings_are_not_structure() {
        let json = br#"{"a:": ["[[\"[", {"b": "\\"}], "c": 1}"#;
        let found =
            punctuation(json).map(|mark| format!("{}{}", json[mark.at] as char, mark.depth));
        assert_eq!(found.collect::<String>(), "{1:1[2,2{3:3}3]2,1:1}1");
    }

    #[test]
    fn a_string_ends_at_its_quote_wherever_its_escapes_stand() {
        let endings = ["", "\"", "\\", "\\\"", "\"\\", "\\\\", "\"\"", &"\\".repeat(40)];
        for (before, after) in (0..110).flat_map(|before| [0, 1, 31, 70].map(|n| (before, n))) {
            for escapes in endings {
                let text = ["a".repeat(before), escapes.into(), "b".repeat(after)].concat();
                let string = Value::from(text).to_string();
                let json = format!("{string}, \"{}\"", "c".repeat(80));
                assert_eq!(string_end(json.as_bytes(), 1), string.len(), "{string}");
                let cut = &json.as_bytes()[..string.len() - 1];
                assert_eq!(string_end(cut, 1), cut.len(), "{string}");
            }
        }
    }

    #[test]
    fn arguments_may_have_a_million_marks() {
        let list = |marks: usize| format!("[{}0]", "0,".repeat(marks - 2));
        assert!(parse::<Value>(&list(1_000_000)).is_ok());
        assert!(parse::<Value>(&list(1_000_001)).unwrap_err().contains("more than 1000000"));
    }

    #[test]
    fn a_key_that_the_parser_would_lose_is_an_error() {
        assert!(parse_object(r#"{"a": {"b": 1}, "b": 2}"#).is_ok());
        assert!(parse_object(r#"{"a": [{"b": 1, "\u0062": 2}]}"#).is_err());
        assert!(parse_object(r#"{"a": {"$serde_json::private::Number": "1"}}"#).is_err());
    }
}
