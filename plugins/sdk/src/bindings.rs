//! The generated bindings, for `export!` alone. Each role has a world of its own, so that a
//! component exports only the roles that it implements.

#![allow(missing_docs, reason = "generated")]

use std::marker::PhantomData;

use crate::Turn;

pub mod about {
    wit_bindgen::generate!({ path: "../../wit", world: "base", pub_export_macro: true });
}

pub mod capabilities {
    wit_bindgen::generate!({
        path: "../../wit",
        world: "capabilities",
        with: { "forge:plugin/types@0.1.0": crate::bindings::types },
    });
}

macro_rules! role {
    ($module:ident, $world:literal, $source:literal) => {
        pub mod $module {
            wit_bindgen::generate!({
                path: "../../wit",
                inline: $source,
                world: $world,
                pub_export_macro: true,
                with: {
                    "forge:plugin/types@0.1.0": crate::bindings::types,
                    "forge:plugin/host@0.1.0": crate::bindings::host,
                },
                generate_all,
            });
        }
    };
}

role!(parser, "sdk:role/p", "package sdk:role; world p { export forge:plugin/parser@0.1.0; }");
role!(
    validator,
    "sdk:role/v",
    "package sdk:role; world v { export forge:plugin/validator@0.1.0; }"
);
role!(nudge, "sdk:role/n", "package sdk:role; world n { export forge:plugin/nudge@0.1.0; }");
role!(tool, "sdk:role/t", "package sdk:role; world t { export forge:plugin/tool@0.1.0; }");
role!(filter, "sdk:role/f", "package sdk:role; world f { export forge:plugin/filter@0.1.0; }");

pub use about::exports::forge::plugin::about::Guest as About;
pub use about::forge::plugin::{files, host, types};
pub use filter::exports::forge::plugin::filter::Guest as Filter;
pub use nudge::exports::forge::plugin::nudge::Guest as Nudge;
pub(crate) use parser::exports::forge::plugin::parser as parsing;
pub use parsing::Guest as Parser;
pub use tool::exports::forge::plugin::tool::Guest as Tool;
pub use validating::Guest as Validator;
use validator::exports::forge::plugin::validator as validating;

/// Implements the generated traits for a plugin that implements the SDK's.
pub struct Export<P>(PhantomData<P>);

pub(crate) fn convert_all<T, U: From<T>>(items: Vec<T>) -> Vec<U> {
    items.into_iter().map(U::from).collect()
}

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
