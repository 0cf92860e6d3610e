//! Asks for an amount of reasoning that the model knows.

use forgeguard_plugin::{Edit, Preparation};
use serde_json::Value;

use crate::rules::{self, Rule};

const PARAMETER: &str = "reasoning_effort";
const SCALE: [&str; 7] = ["none", "minimal", "low", "medium", "high", "xhigh", "max"];
/// A list of the allowed values follows such a word.
const LIST_OPENERS: [&str; 6] = ["allowed", "expected", "must", "should", "supported", "valid"];

fn set(name: &str, value: impl Into<Value>) -> Edit {
    Edit::SetParameter { name: name.into(), value: value.into() }
}

pub(crate) fn nearest(input: &Preparation) -> Option<Edit> {
    let asked = input.parameters.get(PARAMETER)?.as_str()?;
    let instead = rules::refusals(input, Rule::KnownEffort)
        .find_map(|refusal| replacement(asked, refusal))?;
    Some(set(PARAMETER, instead))
}

/// `None` if the refusal has nothing against the effort that is `asked`, and otherwise another effort, or none at all.
fn replacement(asked: &str, refusal: &str) -> Option<Option<&'static str>> {
    // llama-server quotes the template's source before what it has raised.
    let raised = refusal.rsplit("exception:").next().unwrap_or(refusal);
    let words: Vec<_> = raised.split(|sign: char| !sign.is_alphanumeric()).collect();
    let (before, list) = words.split_at(
        words.iter().rposition(|word| LIST_OPENERS.contains(word)).unwrap_or(words.len()),
    );
    let rank = |effort: &str| SCALE.iter().position(|known| *known == effort);
    let allowed: Vec<_> = list.iter().filter_map(|word| rank(word)).collect();
    let wanted = rank(asked).unwrap_or(SCALE.len() / 2);
    match allowed.into_iter().min_by_key(|known| (known.abs_diff(wanted), usize::MAX - known)) {
        Some(nearest) => (SCALE[nearest] != asked).then_some(Some(SCALE[nearest])),
        None => (before.contains(&asked) || before.iter().all(|word| rank(word).is_none()))
            .then_some(None),
    }
}

/// `think` is Ollama's switch.
pub(crate) fn no_thinking(input: &Preparation) -> Vec<Edit> {
    let effort = input.parameters.contains_key(PARAMETER).then(|| set(PARAMETER, Value::Null));
    let switch = input
        .parameters
        .get("think")
        .is_none_or(|is_on| *is_on != false)
        .then(|| set("think", false));
    effort.into_iter().chain(switch).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_effort_becomes_the_nearest_that_the_refusal_lists() {
        let listed = "unexpected reasoning effort high. supported types are xhigh (default), medium, and low.";
        for (asked, refusal, expected) in [
            ("high", listed, Some(Some("xhigh"))),
            ("minimal", listed, Some(Some("low"))),
            ("low", listed, None),
            (
                "medium",
                "reasoning_effort error : medium, should be no_think/low/high",
                Some(Some("high")),
            ),
            ("max", "unknown reasoning_effort: max", Some(None)),
            ("low", "unknown reasoning_effort: max", None),
            ("low", "reasoning_effort is not supported with this model", Some(None)),
        ] {
            assert_eq!(replacement(asked, refusal), expected, "{asked}: {refusal}");
        }
    }
}
