//! What servers demand of a request, and the words in which they say so.

use std::collections::BTreeSet;

use forgeguard_plugin::Preparation;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Rule {
    /// At most one system message, at the start, and none in the `developer` role.
    OneSystem,
    NoSystem,
    StartsWithUser,
    NoUserAfterResult,
    Alternation,
    ShortIds,
    JsonArguments,
    SingleCalls,
    /// The model's message has words or calls, and not both or neither.
    WordsOrCalls,
    /// Each result follows its call.
    PairedResults,
    PlainSchemas,
    FunctionsOnly,
    PlainChoice,
    KnownEffort,
    NoThinking,
}

impl Rule {
    pub(crate) fn is_about_messages(self) -> bool {
        self <= Self::PairedResults
    }
}

pub(crate) const QUIRKS: [(&str, Rule); 4] = [
    ("flat-schemas", Rule::PlainSchemas),
    ("flat-schemas", Rule::FunctionsOnly),
    ("ignores-named-choice", Rule::PlainChoice),
    ("ignores-tool-choice", Rule::PlainChoice),
];

const PHRASES: [(Rule, &[&str]); 15] = [
    (
        Rule::OneSystem,
        &[
            "developer",
            "message role",
            "invalid role",
            "roles are supported",
            "role 'system'",
            "system message must",
            "one system",
            "multiple system",
            "invalid system message",
            "optional system message",
            "must alternate",
        ],
    ),
    (Rule::NoSystem, &["system role not supported", "must only contain user or assistant"]),
    (
        Rule::StartsWithUser,
        &[
            "no user",
            "no first user",
            "start with a user",
            "one user message",
            "first message must",
        ],
    ),
    (Rule::NoUserAfterResult, &["'user' after role 'tool'"]),
    (
        Rule::Alternation,
        &[
            "must alternate",
            "should alternate",
            "successive user",
            "consecutive user",
            "2 or more assistant",
        ],
    ),
    (Rule::ShortIds, &["length 9", "length of 9", "tool call id", "tool_call_id' length"]),
    (
        Rule::JsonArguments,
        &[
            "call arguments",
            "arguments must",
            "arguments to be",
            "expecting value: line",
            "unterminated string starting",
        ],
    ),
    (Rule::SingleCalls, &["single tool-call", "single tool call", "one tool call"]),
    (Rule::WordsOrCalls, &["both content and thinking", "assistant message must"]),
    (
        Rule::PairedResults,
        &[
            "no previous assistant",
            "no matching tool_call",
            "preceding message with",
            "tool message outside",
        ],
    ),
    (Rule::PlainSchemas, &["schema", "grammar", "cannot unmarshal", ".parameters", "param_spec"]),
    (
        Rule::FunctionsOnly,
        &["tool type", "tool call type", "missing tool function", "should be 'function'"],
    ),
    (Rule::PlainChoice, &["tool_choice", "tool choice"]),
    (Rule::KnownEffort, &["effort", "think value", "reasoning value"]),
    (Rule::NoThinking, &["does not support thinking"]),
];

/// A refusal with only one of these words gets the form that the strictest templates take.
const VAGUE_PHRASES: [&str; 6] =
    ["jinja", "while executing", "template", "role", "system message", "user message"];
const STRICTEST: [Rule; 9] = [
    Rule::PlainSchemas,
    Rule::OneSystem,
    Rule::StartsWithUser,
    Rule::NoUserAfterResult,
    Rule::Alternation,
    Rule::ShortIds,
    Rule::JsonArguments,
    Rule::SingleCalls,
    Rule::PairedResults,
];

pub(crate) fn phrases() -> impl Iterator<Item = &'static str> {
    PHRASES.into_iter().flat_map(|(_, phrases)| phrases).copied().chain(VAGUE_PHRASES)
}

/// The refusals that are about `rule`.
pub(crate) fn refusals(input: &Preparation, rule: Rule) -> impl Iterator<Item = &str> {
    input
        .refusals
        .iter()
        .map(String::as_str)
        .filter(move |refusal| named_in(refusal).any(|named| named == rule))
}

fn named_in(refusal: &str) -> impl Iterator<Item = Rule> {
    let is_named =
        |(_, phrases): &(Rule, &[&str])| phrases.iter().any(|phrase| refusal.contains(phrase));
    PHRASES.into_iter().filter(is_named).map(|(rule, _)| rule)
}

pub(crate) fn in_force(input: &Preparation) -> BTreeSet<Rule> {
    let quirks = QUIRKS
        .into_iter()
        .filter(|(name, _)| input.backend.quirks.iter().any(|quirk| quirk == name));
    let mut rules: BTreeSet<_> = quirks.map(|(_, rule)| rule).collect();
    // A server that refuses a choice only beside thinking takes it from other requests.
    let is_general =
        |refusal: &&String| !(refusal.contains("tool_choice") && refusal.contains("thinking"));
    for refusal in input.refusals.iter().filter(is_general) {
        match Vec::from_iter(named_in(refusal)) {
            named if named.is_empty() => rules.extend(STRICTEST),
            named => rules.extend(named),
        }
    }
    rules
}
