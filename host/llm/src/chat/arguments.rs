//! Joins the pieces of a streamed call's arguments. Most servers send what is new, and some send all of it so far.

use serde::de::IgnoredAny;

/// So many pieces in a row that each begin with the one before are no accident.
const CERTAIN_PIECES: usize = 8;

/// What the pieces of one call have shown about the server.
pub(super) enum Pieces {
    /// Each piece so far began with the one before, so the arguments hold only the latest. These are the lengths
    /// of the others, in case they turn out to be increments after all.
    Growing(Vec<usize>),
    Increments,
}

impl Default for Pieces {
    fn default() -> Self {
        Self::Growing(Vec::new())
    }
}

impl Pieces {
    /// Returns by how many bytes `arguments` have grown.
    pub(super) fn add(&mut self, arguments: &mut String, piece: &str) -> usize {
        let before = arguments.len();
        match self {
            _ if piece.is_empty() => {}
            Self::Growing(lengths)
                if piece.starts_with(&**arguments)
                    && (piece.len() > before || !lengths.is_empty()) =>
            {
                if before > 0 && lengths.len() < CERTAIN_PIECES {
                    lengths.push(before);
                }
                piece.clone_into(arguments);
            }
            _ => {
                self.join(arguments);
                arguments.push_str(piece);
            }
        }
        arguments.len() - before
    }

    /// Settles the arguments of a call that has ended.
    pub(super) fn finish(&mut self, arguments: &mut String) {
        let is_unclear = matches!(self, Self::Growing(lengths) if !lengths.is_empty());
        if is_unclear && !is_json(arguments) {
            let mut joined = arguments.clone();
            self.join(&mut joined);
            if is_json(&joined) {
                *arguments = joined;
            }
        }
    }

    fn join(&mut self, arguments: &mut String) {
        if let Self::Growing(lengths) = std::mem::replace(self, Self::Increments)
            && lengths.len() < CERTAIN_PIECES
        {
            let earlier: String = lengths.iter().map(|&length| &arguments[..length]).collect();
            arguments.insert_str(0, &earlier);
        }
    }
}

/// Whether `piece` opens other arguments after ones that are complete.
pub(super) fn starts_anew(arguments: &str, piece: &str) -> bool {
    piece.starts_with('{') && arguments.ends_with('}') && piece != arguments && is_json(arguments)
}

fn is_json(text: &str) -> bool {
    serde_json::from_str::<IgnoredAny>(text).is_ok()
}
