//! A scenario's tool, which answers by the first of its rules that fits.

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::Members;
use crate::matcher::{Matchers, misfit, text_of};

const TYPES: [&str; 6] = ["string", "integer", "number", "boolean", "array", "object"];

#[derive(Debug, Clone, Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
pub struct Tool {
    pub description: String,
    /// Each is a type's name or a schema, and all are required.
    #[serde(default)]
    parameters: Members,
    #[serde(default)]
    rules: Vec<Rule>,
}

#[derive(Debug, Clone, Default, Deserialize, Serialize)]
#[serde(default, deny_unknown_fields)]
struct Rule {
    stateful: bool,
    when: Matchers,
    unless: Matchers,
    when_state: Matchers,
    unless_state: Matchers,
    result: Option<String>,
    error: Option<String>,
    set: Members,
}

impl Tool {
    pub fn schema(&self) -> Value {
        let schema = |(name, kind): (&String, &Value)| {
            (name.clone(), if kind.is_string() { json!({"type": kind}) } else { kind.clone() })
        };
        let required: Vec<_> = self.parameters.keys().collect();
        json!({"type": "object", "properties": self.parameters.iter().map(schema).collect::<Members>(), "required": required})
    }

    pub(crate) fn drop_stateful_rules(&mut self) {
        self.rules.retain(|rule| !rule.stateful);
    }

    pub(crate) fn check(&self) -> Result<(), String> {
        let is_known = |kind: &Value| kind.is_object() || TYPES.iter().any(|name| kind == name);
        if let Some((name, _)) = self.parameters.iter().find(|(_, kind)| !is_known(kind)) {
            return Err(format!("the parameter {name:?} needs a schema, or one of {TYPES:?}"));
        }
        if self.rules.iter().any(|rule| rule.result.is_some() == rule.error.is_some()) {
            return Err("a rule has either a `result` or an `error`".into());
        }
        let mut keys =
            self.rules.iter().flat_map(|rule| rule.when.keys().chain(rule.unless.keys()));
        keys.find(|key| !self.parameters.contains_key(*key))
            .map_or(Ok(()), |key| Err(format!("{key:?} is not among the `parameters`")))
    }

    /// It takes a number as a string and ignores an unknown key, as most tools do, so that a loop with
    /// no guardrails is not punished for either.
    pub(crate) fn answer(
        &self,
        arguments: &Members,
        state: &mut Members,
    ) -> Result<String, String> {
        if let Some(name) =
            self.parameters.keys().find(|name| arguments.get(*name).is_none_or(Value::is_null))
        {
            return Err(format!("The argument `{name}` is missing."));
        }
        let holds = |when: &Matchers, unless: &Matchers, members: &Members| {
            misfit(when, members).is_none()
                && (unless.is_empty() || misfit(unless, members).is_some())
        };
        let fits = |rule: &&Rule| {
            holds(&rule.when, &rule.unless, arguments)
                && holds(&rule.when_state, &rule.unless_state, state)
        };
        let Some(rule) = self.rules.iter().find(fits) else {
            return if self.rules.is_empty() {
                Ok("Done.".into())
            } else {
                Err("Nothing was found.".into())
            };
        };
        for (key, value) in &rule.set {
            state.insert(
                key.clone(),
                value.as_str().map_or(value.clone(), |text| filled(text, arguments).into()),
            );
        }
        match &rule.error {
            Some(error) => Err(filled(error, arguments)),
            None => Ok(filled(rule.result.as_deref().unwrap_or_default(), arguments)),
        }
    }
}

/// `text` with each `{argument}` replaced.
fn filled(text: &str, arguments: &Members) -> String {
    let mut pieces = text.split('{');
    let start = pieces.next().unwrap_or_default().to_owned();
    pieces.fold(start, |done, piece| {
        let known = piece
            .split_once('}')
            .and_then(|(name, rest)| Some(text_of(arguments.get(name)?) + rest));
        done + &known.unwrap_or_else(|| format!("{{{piece}"))
    })
}
