//! Facts about JSON text that a parser does not report.

use serde_json::Value;

/// The structure of a JSON text, measured without building it.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct Shape {
    /// The deepest nesting of arrays and objects.
    pub depth: usize,
    /// How many keys were written, at all depths.
    pub keys: usize,
}

impl Shape {
    /// Measures `json` in one pass. The result means nothing if the text is not JSON.
    pub fn of(json: &[u8]) -> Self {
        let mut shape = Self::default();
        let (mut depth, mut at) = (0usize, 0);
        while let Some(byte) = json.get(at) {
            at += 1;
            match byte {
                b'"' => at = string_end(json, at),
                b':' => shape.keys += 1,
                b'{' | b'[' => {
                    depth += 1;
                    shape.depth = shape.depth.max(depth);
                }
                b'}' | b']' => depth = depth.saturating_sub(1),
                _ => {}
            }
        }
        shape
    }
}

fn string_end(json: &[u8], start: usize) -> usize {
    let is_escaped = |quote: usize| {
        json[start..quote].iter().rev().take_while(|&&byte| byte == b'\\').count() % 2 == 1
    };
    memchr::memchr_iter(b'"', &json[start..])
        .map(|offset| start + offset)
        .find(|&quote| !is_escaped(quote))
        .map_or(json.len(), |quote| quote + 1)
}

/// Parses one object. A repeated key is an error, because the reader that runs the call may keep
/// another value than the one that was checked.
pub(crate) fn parse_object(json: &str) -> Result<Value, String> {
    let value: Value = serde_json::from_str(json).map_err(|error| error.to_string())?;
    if !value.is_object() {
        return Err("expected an object".to_owned());
    }
    if count_keys(&value) != Shape::of(json.as_bytes()).keys {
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
        assert_eq!(Shape::of(json), Shape { depth: 3, keys: 3 });
    }

    #[test]
    fn a_key_that_the_parser_would_lose_is_an_error() {
        assert!(parse_object(r#"{"a": {"b": 1}, "b": 2}"#).is_ok());
        assert!(parse_object(r#"{"a": [{"b": 1, "\u0062": 2}]}"#).is_err());
        assert!(parse_object(r#"{"a": {"$serde_json::private::Number": "1"}}"#).is_err());
    }
}
