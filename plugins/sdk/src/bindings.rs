//! The generated bindings, for `export!` alone. Each role has a world of its own, so that a
//! component exports only the roles that it implements.

#![allow(missing_docs, reason = "generated")]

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
role!(preparer, "sdk:role/r", "package sdk:role; world r { export forge:plugin/preparer@0.1.0; }");

pub use about::exports::forge::plugin::about::Guest as About;
pub use about::forge::plugin::{files, host, http, types};
pub use filter::exports::forge::plugin::filter::Guest as Filter;
pub use nudge::exports::forge::plugin::nudge::Guest as Nudge;
pub(crate) use parser::exports::forge::plugin::parser as parsing;
pub use parsing::Guest as Parser;
pub use preparer::exports::forge::plugin::preparer::Guest as Preparer;
pub use tool::exports::forge::plugin::tool::Guest as Tool;
pub use validating::Guest as Validator;
pub(crate) use validator::exports::forge::plugin::validator as validating;

pub(crate) fn convert_all<T, U: From<T>>(items: Vec<T>) -> Vec<U> {
    items.into_iter().map(U::from).collect()
}
