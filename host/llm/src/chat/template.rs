//! Reads a chunk that differs from the one before it in one string alone, as most of a stream's do.

use std::borrow::Cow;

use serde_json::value::RawValue;

use crate::object::{Str, is_unescaped};

/// The part of a reply that a chunk adds to.
#[derive(Clone, Copy)]
pub(super) enum Target {
    Content,
    Reasoning,
    /// Of the call in this place.
    Arguments(usize),
}

/// The text around that string, in a chunk that did nothing but add it to `target`.
pub(super) struct ChunkTemplate {
    before: String,
    after: String,
    pub(super) target: Target,
}

impl ChunkTemplate {
    /// `piece` borrows from `chunk`.
    pub(super) fn new(chunk: &str, piece: &RawValue, target: Target) -> Option<Self> {
        let start = piece.get().as_ptr().addr().checked_sub(chunk.as_ptr().addr())?;
        let (before, rest) = chunk.split_at_checked(start)?;
        Some(Self { before: before.into(), after: rest.get(piece.get().len()..)?.into(), target })
    }

    /// The string in `chunk`, if all else is the same.
    pub(super) fn fill<'a>(&self, chunk: &'a str) -> Option<Cow<'a, str>> {
        let piece = chunk.strip_prefix(&self.before)?.strip_suffix(&self.after)?;
        match piece.strip_prefix('"')?.strip_suffix('"')? {
            text if is_unescaped(text) => Some(text.into()),
            _ => serde_json::from_str(piece).ok().map(|Str(text)| text),
        }
    }
}
