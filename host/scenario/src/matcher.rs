//! What a value must be.

use std::collections::BTreeMap;

use regex_lite::Regex;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::Members;

const NUMERALS: &str = "zero one two three four five six seven eight nine ten eleven twelve";

pub(crate) type Matchers = BTreeMap<String, Matcher>;

/// The first key whose value does not fit.
pub(crate) fn misfit<'a>(matchers: &'a Matchers, members: &Members) -> Option<&'a String> {
    matchers
        .iter()
        .find(|(key, matcher)| !members.get(*key).is_some_and(|value| matcher.fits(value)))
        .map(|(key, _)| key)
}

#[derive(Debug, Clone, Deserialize, Serialize)]
#[serde(try_from = "Value", into = "Value")]
pub(crate) struct Matcher {
    written: Value,
    kind: Kind,
}

#[derive(Debug, Clone)]
enum Kind {
    /// But for case, outer blanks, and a number's form.
    Equal(String),
    /// These items in any order, and no others.
    Items(Vec<Matcher>),
    Has(String),
    Pattern {
        whole: Regex,
        part: Regex,
    },
    Any(Vec<Matcher>),
}

impl TryFrom<Value> for Matcher {
    type Error = String;

    fn try_from(written: Value) -> Result<Self, String> {
        let all =
            |items: &[Value]| items.iter().cloned().map(Self::try_from).collect::<Result<_, _>>();
        let compile = |pattern: &str| {
            Regex::new(pattern).map_err(|error| format!("the pattern is wrong: {error}"))
        };
        let kind = match &written {
            Value::Array(items) => Kind::Items(all(items)?),
            Value::Object(members) => match members.iter().next().filter(|_| members.len() == 1).map(|(key, value)| (&**key, value)) {
                Some(("has", Value::String(words))) => Kind::Has(words.to_lowercase()),
                Some(("any", Value::Array(items))) => Kind::Any(all(items)?),
                Some(("pattern", Value::String(pattern))) => {
                    Kind::Pattern { part: compile(pattern)?, whole: compile(&format!("^(?:{pattern})$"))? }
                }
                _ => return Err("expected a value, a list, { has = \"…\" }, { pattern = \"…\" } or { any = […] }".into()),
            },
            scalar => Kind::Equal(text_of(scalar).trim().to_lowercase()),
        };
        Ok(Self { written, kind })
    }
}

impl From<Matcher> for Value {
    fn from(matcher: Matcher) -> Self {
        matcher.written
    }
}

/// A whole number is written with no fraction.
pub(crate) fn text_of(value: &Value) -> String {
    match value {
        Value::String(text) => text.clone(),
        other => other
            .as_f64()
            .filter(|_| other.is_f64())
            .map_or_else(|| other.to_string(), |number| number.to_string()),
    }
}

impl Matcher {
    pub(crate) fn fits(&self, value: &Value) -> bool {
        let text = text_of(value);
        match &self.kind {
            Kind::Equal(wanted) if self.written.is_number() => {
                text.trim().parse().ok() == wanted.parse::<f64>().ok()
            }
            Kind::Equal(wanted) => text.trim().to_lowercase() == *wanted,
            Kind::Items(wanted) => value.as_array().is_some_and(|items| {
                items.len() == wanted.len()
                    && wanted.iter().all(|one| items.iter().any(|item| one.fits(item)))
            }),
            Kind::Has(_) => self.is_in(&text),
            Kind::Pattern { whole, .. } => whole.is_match(&text),
            Kind::Any(choices) => choices.iter().any(|choice| choice.fits(value)),
        }
    }

    /// Whether prose states it, as whole words or a whole number.
    pub(crate) fn is_in(&self, prose: &str) -> bool {
        match &self.kind {
            Kind::Equal(words) | Kind::Has(words) => {
                has_words(&prose.to_lowercase(), words, self.written.is_number())
            }
            Kind::Items(wanted) => wanted.iter().all(|one| one.is_in(prose)),
            Kind::Pattern { part, .. } => part.is_match(prose),
            Kind::Any(choices) => choices.iter().any(|choice| choice.is_in(prose)),
        }
    }
}

fn has_words(prose: &str, words: &str, is_number: bool) -> bool {
    if !is_number {
        return prose.match_indices(words).any(|(at, _)| {
            !prose[..at].ends_with(char::is_alphanumeric)
                && !prose[at + words.len()..].starts_with(char::is_alphanumeric)
        });
    }
    // A unit may follow a number. A letter before it makes it an id.
    let tokens = prose.split(|c: char| !c.is_alphanumeric() && !".,-".contains(c));
    let number = |token: &str| {
        token.trim_end_matches(|c: char| !c.is_ascii_digit()).replace(',', "").parse::<f64>().ok()
    };
    let spelt = words.parse().ok().and_then(|small: usize| NUMERALS.split(' ').nth(small));
    tokens.filter_map(number).any(|number| Some(number) == words.parse().ok())
        || spelt.is_some_and(|word| has_words(prose, word, false))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn matcher(written: Value) -> Matcher {
        written.try_into().unwrap()
    }

    #[test]
    fn a_value_fits_in_any_plain_form_and_with_nothing_extra() {
        for (written, right, wrong) in [
            (json!(7), json!([7, 7.0, " 7"]), json!([70, "berth 7", null, [7]])),
            (json!("H-17"), json!(["h-17 "]), json!(["H-170", "H-17, H-18"])),
            (
                json!(["a", "b"]),
                json!([["B", "a"]]),
                json!([["a"], ["a", "a"], ["a", "b", "c"], "a b"]),
            ),
            (json!({"has": "valve"}), json!(["The Valve."]), json!(["bivalve"])),
            (json!({"pattern": "a|b"}), json!(["a"]), json!(["ab", "A"])),
        ] {
            let fits = |value| matcher(written.clone()).fits(value);
            assert!(
                right.as_array().unwrap().iter().all(fits)
                    && !wrong.as_array().unwrap().iter().any(fits),
                "{written}"
            );
        }
    }

    #[test]
    fn prose_states_a_number_only_as_a_whole() {
        let is_in = |prose| matcher(json!(2740)).is_in(prose);
        assert!(["2740.", "(2,740 seeds)", "2740kg", "**2740.0**"].into_iter().all(is_in));
        assert!(!["12740", "2740.5", "SB-2740", "K2740", "27, 40"].into_iter().any(is_in));
        assert!(matcher(json!(6)).is_in("Six hours") && !matcher(json!(6)).is_in("sixty"));
    }
}
