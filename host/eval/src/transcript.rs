//! The conversation of a run, as a results file keeps it.

use forgeguard_core::{Output, Reply, Source, abridged};
use forgeguard_scenario::Scenario;
use serde::{Deserialize, Serialize};

const MAX_LINES: usize = 200;
const MAX_TEXT_CHARS: usize = 2000;
const MAX_CALLS: usize = 32;

/// All that was said, with the replies that were refused and the steps that compaction has taken out.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Transcript(pub(crate) Vec<Line>);

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Line {
    pub(crate) from: Source,
    /// If this is no message, the plugin whose action it tells.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) plugin: Option<String>,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub(crate) reasoning: String,
    pub(crate) text: String,
    /// Those that the model has written, or the one that a tool has run unless the line before has just that one.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub(crate) calls: Vec<String>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub(crate) is_error: bool,
}

impl Line {
    fn new(from: Source, text: &str) -> Self {
        Self { from, text: abridged(text, MAX_TEXT_CHARS), ..Self::default() }
    }
}

impl Transcript {
    pub(crate) fn opening(scenario: &Scenario) -> Self {
        let system =
            (!scenario.system.is_empty()).then(|| Line::new(Source::System, &scenario.system));
        Self(system.into_iter().chain([Line::new(Source::User, &scenario.task)]).collect())
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(crate) fn add_reply(&mut self, Reply { content, reasoning, calls, .. }: &Reply) {
        let calls = calls.iter().take(MAX_CALLS).map(|call| written(&call.name, &call.arguments));
        let reasoning = abridged(reasoning, MAX_TEXT_CHARS);
        self.add(Line { reasoning, calls: calls.collect(), ..Line::new(Source::Model, content) });
    }

    pub(crate) fn add_result(&mut self, call: String, output: &Output) {
        let line = Line::new(Source::Tool, &output.content);
        let mut calls = vec![call];
        if self.0.last().is_some_and(|last| last.from == Source::Model && last.calls == calls) {
            calls.clear();
        }
        self.add(Line { calls, is_error: output.is_error, ..line });
    }

    /// What the model is told by the loop that runs it.
    pub(crate) fn add_notice(&mut self, text: &str) {
        self.add(Line::new(Source::Guard, text));
    }

    pub(crate) fn add_action(&mut self, plugin: &str, action: &str) {
        self.add(Line { plugin: Some(plugin.to_owned()), ..Line::new(Source::Guard, action) });
    }

    /// The end tells most about a failure, so a long conversation loses its middle.
    fn add(&mut self, line: Line) {
        if self.0.len() == MAX_LINES {
            let gap = Line::new(Source::Guard, "[… lines left out …]");
            let gap = Line { plugin: Some(String::new()), ..gap };
            self.0.splice(MAX_LINES / 2..MAX_LINES / 2 + 2, [gap]);
        }
        self.0.push(line);
    }
}

/// A call as a person reads it.
pub(crate) fn written(tool: &str, arguments: impl std::fmt::Display) -> String {
    abridged(&format!("{tool}({arguments})"), MAX_TEXT_CHARS)
}
