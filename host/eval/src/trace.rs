//! What every arm records of a run, for grading and for the report.

use forgeguard_core::Output;
use forgeguard_scenario::{Answer, Members, Scenario};

use crate::Transcript;
use crate::results::RouteUse;

/// What has happened in a run.
#[derive(Default)]
pub(crate) struct Trace {
    pub(crate) inferences: u32,
    pub(crate) tool_errors: u32,
    pub(crate) compactions: u32,
    /// All but those to the terminal tool.
    pub(crate) calls: Vec<String>,
    pub(crate) state: Option<Members>,
    pub(crate) answer: Option<Answer>,
    pub(crate) routing: Option<RouteUse>,
    pub(crate) transcript: Transcript,
}

impl Trace {
    pub(crate) fn add_call(
        &mut self,
        scenario: &Scenario,
        tool: &str,
        arguments: Option<&Members>,
        output: &Output,
    ) {
        self.tool_errors += u32::from(output.is_error);
        self.state = output
            .structured
            .as_ref()
            .and_then(|state| state.as_object().cloned())
            .or(self.state.take());
        match arguments.filter(|_| !output.is_error) {
            _ if tool != scenario.terminal_tool => {
                self.calls.extend(scenario.tools.contains_key(tool).then(|| tool.to_owned()))
            }
            Some(arguments) => self.answer = Some(Answer::Call(arguments.clone())),
            None => {}
        }
    }
}
