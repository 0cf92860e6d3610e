//! Write forgeguard plugins in Rust.
//!
//! Implement [`Plugin`] and one or more roles ([`Preparer`], [`Parser`], [`Validator`], [`Nudge`],
//! [`Tool`], [`Filter`]), name them in [`export!`], and build a `cdylib` for `wasm32-wasip2`. Every call
//! runs in a fresh instance, so a plugin has no state and its methods take no `self`.
//!
//! ```
//! use forgeguard_plugin::{About, Call, Marker, Parser, Plugin, Span, Turn};
//!
//! /// Reads `@run NAME {arguments}` at the end of a reply.
//! struct AtRun;
//!
//! impl Plugin for AtRun {
//!     fn about() -> Result<About, String> {
//!         Ok(About::new("at-run").marker(Marker::Anywhere("@run ".into())))
//!     }
//! }
//!
//! impl Parser for AtRun {
//!     fn parse(text: &str, _: &Turn) -> Vec<Span> {
//!         let call = |(start, marker): (usize, &str)| {
//!             let (name, arguments) = text[start + marker.len()..].split_once(' ')?;
//!             Some(Span::calls(start..text.len(), [Call::new(name, arguments)]))
//!         };
//!         text.match_indices("@run ").filter_map(call).collect()
//!     }
//! }
//!
//! forgeguard_plugin::export!(AtRun: Parser);
//! ```

mod about;
#[doc(hidden)]
pub mod bindings;
mod call;
mod capabilities;
mod exports;
pub mod files;
mod host;
mod parser;
mod preparer;
mod roles;

pub use about::{About, Condition, Marker, Need, Phase, RunsOn, Trigger};
pub use bindings::http;
pub use call::{Call, Output, Problem, ToolSpec};
pub use capabilities::{catalog, mcp, process, session, state, tools};
#[doc(hidden)]
pub use exports::Export;
pub use host::{
    Caller, Facts, Message, PastCall, Source, Step, TextReplies, ToolChoice, Turn, find_secrets,
    note, settings,
};
pub use parser::{Input, Parsed, Parser, Span, StreamingParser};
pub use preparer::{Backend, Edit, MessageChange, Preparation, Preparer};
pub use roles::{Filter, Nudge, Plugin, Tool, Validator, Verdict};

/// Makes a type the component's plugin, in the roles named: `export!(MyPlugin: Parser, Nudge)`.
///
/// A [`StreamingParser`] is exported as `Parser`. Outside WebAssembly this only checks the types,
/// so a plugin's unit tests run natively.
#[macro_export]
macro_rules! export {
    ($plugin:ty: $($role:ident),+) => {
        const _: () = {
            type Exported = $crate::Export<$plugin>;
            $crate::export!(@role about, About);
            $($crate::export!(@$role);)+
        };
    };
    (@Preparer) => { $crate::export!(@role preparer, Preparer); };
    (@Parser) => { $crate::export!(@role parser, Parser); };
    (@Validator) => { $crate::export!(@role validator, Validator); };
    (@Nudge) => { $crate::export!(@role nudge, Nudge); };
    (@Tool) => { $crate::export!(@role tool, Tool); };
    (@Filter) => { $crate::export!(@role filter, Filter); };
    (@role $module:ident, $guest:ident) => {
        #[cfg(target_family = "wasm")]
        $crate::bindings::$module::export!(Exported with_types_in $crate::bindings::$module);
        #[cfg(not(target_family = "wasm"))]
        const _: fn() = || {
            fn implements<T: $crate::bindings::$guest>() {}
            implements::<Exported>();
        };
    };
}
