//! What a plugin's author does: start a [`Project`], build it, run its [`Fixtures`], and share it.

mod build;
mod docs;
mod fixtures;
mod kit;
mod project;
mod remote;
mod signing;

pub use docs::with_docs;
pub use fixtures::{Captured, Case, Fixtures};
pub use kit::{Kind, Language};
pub use project::Project;
pub use remote::{Location, push};
pub use signing::SigningKey;
