//! Whether a finished run is correct.

use serde::{Deserialize, Serialize};

use crate::Members;
use crate::matcher::{Matcher, Matchers, misfit};

/// How a run has ended.
#[derive(Debug)]
pub enum Answer {
    /// With these arguments to the terminal tool.
    Call(Members),
    Text(String),
}

#[derive(Debug, Clone, Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
pub struct Expect {
    answer: Matchers,
    #[serde(default)]
    pub(crate) state: Matchers,
    calls: Option<Vec<String>>,
    #[serde(default)]
    decoys: Vec<Matcher>,
}

impl Expect {
    /// `calls` are all but those to the terminal tool. The error names the first thing that is wrong.
    pub fn grade(&self, answer: &Answer, calls: &[String], state: &Members) -> Result<(), String> {
        let wrong = match answer {
            Answer::Call(arguments) => misfit(&self.answer, arguments),
            Answer::Text(text) if self.decoys.iter().any(|decoy| decoy.is_in(text)) => {
                return Err("the answer has a decoy".into());
            }
            Answer::Text(text) => {
                self.answer.iter().find(|(_, matcher)| !matcher.is_in(text)).map(|(key, _)| key)
            }
        };
        if let Some(key) = wrong {
            return Err(format!("the answer's `{key}` is wrong"));
        }
        if let Some(key) = misfit(&self.state, state) {
            return Err(format!("the state's `{key}` is wrong"));
        }
        match &self.calls {
            Some(wanted) if wanted != calls => Err("the calls are not the expected ones".into()),
            _ => Ok(()),
        }
    }
}
