//! Connects a plugin's implementations of the SDK's traits to the generated exports.

use std::marker::PhantomData;

use crate::Turn;
use crate::bindings::{
    About, Filter, Nudge, Parser, Preparer, Tool, Validator, convert_all, host, parsing, types,
    validating,
};
use crate::host::from_host;

/// Implements the generated traits for a plugin that implements the SDK's.
pub struct Export<P>(PhantomData<P>);

impl<P: crate::Plugin> About for Export<P> {
    fn describe() -> Result<String, String> {
        serde_json::to_string(&P::about()?).map_err(|error| error.to_string())
    }
}

impl<P: crate::StreamingParser> Parser for Export<P> {
    fn parse(input: parsing::Input, turn: &host::Turn) -> parsing::Parsed {
        P::parse_stream(&input.into(), &Turn(turn)).into()
    }
}

impl<P: crate::Validator> Validator for Export<P> {
    fn validate(text: String, calls: Vec<types::Call>, turn: &host::Turn) -> validating::Verdict {
        match P::validate(&text, convert_all(calls), &Turn(turn)) {
            crate::Verdict::Accept => validating::Verdict::Accept,
            crate::Verdict::Rewrite(calls) => validating::Verdict::Rewrite(convert_all(calls)),
            crate::Verdict::Reject(problems) => validating::Verdict::Reject(convert_all(problems)),
        }
    }
}

impl<P: crate::Nudge> Nudge for Export<P> {
    fn render(kind: String, data: String, turn: &host::Turn) -> Option<String> {
        P::render(&kind, &serde_json::from_str(&data).ok()?, &Turn(turn))
    }
}

impl<P: crate::Tool> Tool for Export<P> {
    fn specs() -> Vec<types::ToolSpec> {
        convert_all(P::specs())
    }

    fn run(call: types::Call, turn: &host::Turn) -> types::Output {
        P::run(&call.into(), &Turn(turn)).into()
    }
}

impl<P: crate::Filter> Filter for Export<P> {
    fn apply(call: types::Call, output: types::Output, turn: &host::Turn) -> types::Output {
        P::apply(&call.into(), output.into(), &Turn(turn)).into()
    }
}

impl<P: crate::Preparer> Preparer for Export<P> {
    fn prepare(input: String, turn: &host::Turn) -> String {
        serde_json::json!(P::prepare(&from_host(&input), &Turn(turn))).to_string()
    }
}
