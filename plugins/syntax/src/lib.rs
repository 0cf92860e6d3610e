//! What the bundled plugins share: the grammars in which models write tool calls.
//!
//! A parser is a table of [`Dialect`]s. [`scan`] finds their markers, has each dialect's [`grammar`]
//! read the payload, and applies the rules that hold for all of them: what counts as
//! an attempt, when an unmarked or fenced call is meant, and what a stream must hold back.
//!
//! Every reader moves forward only, so time is linear in the reply.

mod closing;
mod cursor;
mod dialect;
pub mod grammar;
pub mod lead_in;
pub mod markup;
pub mod plain_schema;
mod scan;
pub mod schema;
mod string;
mod tools;
pub mod value;
pub mod words;

pub use cursor::{Cursor, MAX_NAME_BYTES, Miss, starts_with};
pub use dialect::{Body, Dialect, malformed, scattered, truncated, with_markers};
pub use scan::{parse, scan};
pub use tools::{Tools, fold};

/// Exports a parser plugin for a table of dialects, with the description that `$about` begins.
#[macro_export]
macro_rules! export_dialects {
    ($dialects:expr, $about:expr) => {
        struct Dialects;

        impl forgeguard_plugin::Plugin for Dialects {
            fn about() -> Result<forgeguard_plugin::About, String> {
                Ok($crate::with_markers($about, $dialects))
            }
        }

        impl forgeguard_plugin::StreamingParser for Dialects {
            fn parse_stream(
                input: &forgeguard_plugin::Input,
                turn: &forgeguard_plugin::Turn,
            ) -> forgeguard_plugin::Parsed {
                $crate::parse($dialects, input, turn)
            }
        }

        forgeguard_plugin::export!(Dialects: Parser);
    };
}
