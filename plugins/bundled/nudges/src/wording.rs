//! The `[nudges]` table, and what it holds unless the operator rewords it.

use std::collections::BTreeMap;

use serde::Deserialize;

use crate::notices;
use crate::template::placeholders;

const PROBLEM_PLACEHOLDERS: &[&str] = &["error", "schema", "tool", "path", "value", "tools"];

#[derive(Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Wording {
    pub(crate) first: String,
    pub(crate) second: String,
    pub(crate) third: String,
    /// In place of those three, if every problem is only a doubt.
    pub(crate) doubt: String,
    /// For a call that was sound, in a reply that was not.
    pub(crate) other_call: String,
    /// By problem code.
    pub(crate) problems: BTreeMap<String, String>,
    /// By notice code.
    pub(crate) notices: BTreeMap<String, String>,
    pub(crate) tool_prompt: String,
    pub(crate) past_result: String,
}

impl Default for Wording {
    fn default() -> Self {
        Self {
            first: "Your last reply was not accepted.\n{error}\nCorrect this and reply again.".into(),
            second: "That was not accepted either.\n{error}\nChange exactly this. Do not apologise or explain.".into(),
            third: "STOP. Every one of these replies has been refused.\n{error}\n\
                    Your next reply MUST correct this."
                .into(),
            doubt: "Your last reply has not been acted on.\n{error}\n\
                    Do not apologise or mention this note."
                .into(),
            other_call: "Not run, because another call in the same reply was refused. \
                         Send it again if you still need it."
                .into(),
            problems: BTreeMap::new(),
            notices: BTreeMap::new(),
            // The Hermes format, which more open models were trained on than any other.
            tool_prompt: "You can call these tools, each given with the JSON Schema of its parameters:\n\
                          <tools>\n{schemas}\n</tools>\n\n\
                          To call a tool, write its name and arguments as JSON in tags, once for each call:\n\
                          <tool_call>{\"name\": \"tool_name\", \"arguments\": {\"parameter\": \"value\"}}</tool_call>\n\
                          {rule}"
                .into(),
            past_result: "<tool_response>\n{result}\n</tool_response>".into(),
        }
    }
}

impl Wording {
    /// A misspelt placeholder would reach the model as it stands.
    pub(crate) fn check(&self) -> Result<(), String> {
        let own = [
            ("first", &self.first, PROBLEM_PLACEHOLDERS),
            ("second", &self.second, PROBLEM_PLACEHOLDERS),
            ("third", &self.third, PROBLEM_PLACEHOLDERS),
            ("doubt", &self.doubt, PROBLEM_PLACEHOLDERS),
            ("other_call", &self.other_call, &[]),
            ("tool_prompt", &self.tool_prompt, &["schemas", "rule"]),
            ("past_result", &self.past_result, &["tool", "result"]),
        ];
        let by_code =
            self.problems.iter().map(|(code, text)| (code.as_str(), text, PROBLEM_PLACEHOLDERS));
        let mut all: Vec<_> = own
            .into_iter()
            .chain(by_code)
            .map(|(key, text, known)| (key, text, known.to_vec()))
            .collect();
        for (code, text) in &self.notices {
            let default = notices::template(code).ok_or(format!("there is no notice `{code}`"))?;
            all.push((code, text, placeholders(default).map(|(_, name)| name).collect()));
        }
        for (key, template, known) in all {
            if let Some((_, name)) = placeholders(template).find(|(_, name)| !known.contains(name))
            {
                return Err(format!(
                    "`{key}` has no placeholder {{{name}}}; it has [{}]",
                    known.join(", ")
                ));
            }
        }
        Ok(())
    }
}
