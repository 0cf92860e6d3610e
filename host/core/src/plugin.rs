//! What the guard loop needs from a plugin, whatever runs it.

use std::pin::Pin;
use std::sync::Arc;
use std::time::Duration;

use crate::{About, Call, Problem, Request, Span};

/// Why a plugin call produced no answer. A rejection is an answer, so it is a [`Verdict`].
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum Fault {
    /// It was still running or waiting.
    #[error("ran past its {0:?} deadline")]
    Deadline(Duration),
    /// It asked for more memory than its limit, given in bytes.
    #[error("needed more than its {} MiB of memory", .0 >> 20)]
    Memory(usize),
    /// It panicked, exited or broke a rule of the sandbox.
    #[error("trapped: {0}")]
    Trap(String),
    /// It answered with something that the contract forbids.
    #[error("returned nonsense: {0}")]
    Nonsense(String),
}

/// A plugin's remark on what it repaired.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Note {
    /// The kind of repair.
    pub code: String,
    /// The particulars.
    pub message: String,
}

/// What a plugin call returned.
#[derive(Debug)]
pub struct PluginResult<T> {
    /// The function's result.
    pub value: T,
    /// Remarks made on the way.
    pub notes: Vec<Note>,
}

/// A plugin call in progress. Dropping it stops the plugin.
pub type Pending<'a, T> = Pin<Box<dyn Future<Output = Result<PluginResult<T>, Fault>> + Send + 'a>>;

/// Text for a parser. `wit/plugin.wit` documents the fields.
#[derive(Debug, Clone, Copy)]
pub struct ParseInput<'a> {
    /// What to read.
    pub text: &'a str,
    /// Where to begin.
    pub start: usize,
    /// `content` or `reasoning`.
    pub channel: &'static str,
    /// Whether the reply has ended.
    pub complete: bool,
    /// What the parser returned last time in this stream.
    pub state: &'a str,
}

/// What a parser found.
#[derive(Debug, Default)]
pub struct ParserOutput {
    /// In any order.
    pub spans: Vec<Span>,
    /// Where undecided text begins.
    pub hold_from: usize,
    /// To hand back with the next text.
    pub state: String,
}

/// A validator's answer.
#[derive(Debug)]
pub enum Verdict {
    /// No objection.
    Accept,
    /// Use these calls instead.
    Rewrite(Vec<Call>),
    /// Deliver nothing.
    Reject(Vec<Problem>),
}

/// A loaded plugin. Only the methods of the roles in [`About::roles`] are called.
pub trait Plugin: Send + Sync {
    /// Its description, with the operator's overrides.
    fn about(&self) -> &About;

    /// The preparer role. `input` and the edits that it returns are JSON, as `wit/plugin.wit` describes.
    fn prepare<'a>(&'a self, input: &'a str, request: &'a Arc<Request>) -> Pending<'a, String>;

    /// The parser role.
    fn parse<'a>(
        &'a self,
        input: ParseInput<'a>,
        request: &'a Arc<Request>,
    ) -> Pending<'a, ParserOutput>;

    /// The validator role.
    fn validate<'a>(
        &'a self,
        text: &'a str,
        calls: &'a [Call],
        request: &'a Arc<Request>,
    ) -> Pending<'a, Verdict>;

    /// The nudge role.
    fn render<'a>(
        &'a self,
        kind: &'a str,
        data: &'a str,
        request: &'a Arc<Request>,
    ) -> Pending<'a, Option<String>>;
}
