//! Finds the markup of a chat template that a server's parser has left in a value.
//!
//! The same text may be data, as in an edit to an XML file, so it is never cut off.

use forgeguard_plugin::{Call, Problem, Turn};
use forgeguard_syntax::markup::END_TOKENS;

/// The JSON of a value that holds a tag has one of these.
pub(super) const TAG_SIGNS: [&str; 2] = ["<", "\\u003"];
/// What ends a value in the XML-like dialects, and what starts the next.
const VALUE_TAGS: [(&str, &str); 2] =
    [("</parameter>", "<parameter="), ("</arg_value>", "<arg_key>")];
const OTHER_CLOSERS: [&str; 2] = ["</invoke>", "</think>"];
/// What ends the call after its last value.
const CALL_CLOSERS: [&str; 3] = ["</function>", "</tool_call>", "</invoke>"];

pub(super) fn check(call: &Call, turn: &Turn) -> Option<Problem> {
    let may_hold_tag = |json: &&str| TAG_SIGNS.iter().any(|sign| json.contains(sign));
    let mut values = string_literals(Some(call.arguments.as_str()).filter(may_hold_tag)?)
        .filter(may_hold_tag)
        .filter_map(|literal| serde_json::from_str::<String>(literal).ok());
    let (token, is_certain) = values.find_map(|value| leak(&value))?;
    // A model that has read the token in a file may well write it back.
    let past_calls = turn.history(None).into_iter().flat_map(|step| step.calls);
    let mut results =
        past_calls.filter(|past| !past.arguments.contains(token)).filter_map(|past| past.result);
    if results.any(|result| result.contains(token)) {
        return None;
    }
    let message = format!(
        "A value in the call to `{:.200}` runs on into `{token}`, which is markup of the call. \
         Send the call again with the value alone.",
        call.name
    );
    let problem = Problem::new("leaked-markup", message).in_call(call);
    Some(if is_certain { problem.with("constrain", true) } else { problem.advisory() })
}

/// Each with its quotes. Decoding all of `json` would take many times its size.
fn string_literals(mut json: &str) -> impl Iterator<Item = &str> {
    std::iter::from_fn(move || {
        json = &json[json.find('"')?..];
        let mut is_escaped = true;
        let end = json.bytes().position(|byte| {
            let ends = byte == b'"' && !is_escaped;
            is_escaped = byte == b'\\' && !is_escaped;
            ends
        })?;
        let literal;
        (literal, json) = json.split_at(end + 1);
        Some(literal)
    })
}

/// The first leaked token, and whether the value can be nothing but a leak.
fn leak(value: &str) -> Option<(&'static str, bool)> {
    let runs_into_next = VALUE_TAGS.into_iter().find_map(|(closer, opener)| {
        let (body, rest) = value.split_once(closer)?;
        rest.trim_start().starts_with(opener).then_some((body, closer, true))
    });
    let (body, token, ends_call) = runs_into_next.or_else(|| trailing_tokens(value))?;
    let opener = match token.strip_prefix("</") {
        Some(name) => format!("<{}", name.trim_end_matches('>')),
        None => token.chars().take(2).collect(),
    };
    let opens_quote = |quote| body.ends_with(quote) && body.matches(quote).count() % 2 == 1;
    let is_named = body.ends_with([' ', '=']) || ['"', '\'', '`'].into_iter().any(opens_quote);
    if body.trim().is_empty() || is_named && !ends_call || body.contains(&opener) {
        return None;
    }
    let ends_value = VALUE_TAGS.iter().any(|(closer, _)| *closer == token);
    Some((token, ends_value && ends_call && !is_named && !body.contains('<')))
}

/// What stands before the tokens on which `value` ends, the first of them, and whether the next one
/// ends a call.
fn trailing_tokens(value: &str) -> Option<(&str, &'static str, bool)> {
    let tokens =
        || VALUE_TAGS.iter().map(|(closer, _)| closer).chain(&OTHER_CLOSERS).chain(&END_TOKENS);
    let (mut body, mut found) = (value, None);
    while let Some((before, token)) =
        tokens().find_map(|token| Some((body.trim_end().strip_suffix(token)?, *token)))
    {
        let ends_call = found.is_some_and(|(_, next, _)| CALL_CLOSERS.contains(&next));
        (body, found) = (before, Some((before, token, ends_call)));
    }
    found
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_token_with_no_opener_at_the_end_of_a_value_has_leaked() {
        for (value, expected) in [
            ("Paris</parameter>\n</function>", Some(("</parameter>", true))),
            ("Paris\n</parameter>\n<parameter=days>\n3", Some(("</parameter>", true))),
            ("echo \"a\"</parameter>\n</function>", Some(("</parameter>", true))),
            ("ls </parameter>\n</function>", Some(("</parameter>", false))),
            ("Paris</parameter>", Some(("</parameter>", false))),
            ("<p>Hi</p>\n</parameter>\n</function>\n", Some(("</parameter>", false))),
            ("Paris<|im_end|>", Some(("<|im_end|>", false))),
            ("<|im_start|>user\n{prompt}<|im_end|>", None),
            ("<parameter name=\"a\">1</parameter>", None),
            ("grep -r <|im_end|>", None),
            ("</tool_call>", None),
        ] {
            assert_eq!(leak(value), expected, "{value}");
        }
    }

    #[test]
    fn strings_are_found_whatever_they_escape() {
        let found: Vec<_> = string_literals(r#"{"a\\": ["\"", "", 1]}"#).collect();
        assert_eq!(found, [r#""a\\""#, r#""\"""#, r#""""#]);
    }
}
