//! Runs scenarios against a model, and reports the results.
//!
//! A [`Harness`] carries one [`Case`] through one [`Arm`], which gives a [`Row`] for the [`Results`]
//! file. A [`Report`] is worked out from such rows alone.

mod arm;
mod cases;
mod harness;
mod ordinary;
mod report;
mod results;
mod statistics;
mod trace;
mod tracer;
mod transcript;

pub use arm::Arm;
pub use cases::Case;
pub use harness::Harness;
pub use report::Report;
pub use results::{Key, Results, Row, Verdict};
pub use transcript::Transcript;
