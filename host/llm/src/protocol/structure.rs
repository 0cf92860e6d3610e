//! Bounds the structure of a body, which costs far more to hold than its text does.

use forgeguard_core::json::{MAX_MARKS, Punctuation};

use crate::ApiError;

/// Below what serde_json parses, so that any part of a request can be parsed later.
const MAX_DEPTH: usize = 120;
/// About what each mark takes once the messages are listed and decoded.
const BYTES_PER_MARK: usize = 64;

/// Counts a body's brackets, colons and commas.
#[derive(Default)]
pub(crate) struct Structure {
    marks: usize,
}

impl Structure {
    pub(super) fn add(&mut self, mark: Punctuation) -> Result<(), ApiError> {
        self.marks += 1;
        if mark.depth > MAX_DEPTH {
            return Err(ApiError::malformed_body(format_args!(
                "it is nested more than {MAX_DEPTH} levels deep"
            )));
        }
        if self.marks > MAX_MARKS {
            return Err(ApiError::invalid_request(format_args!(
                "the request has more than {MAX_MARKS} brackets, colons and commas outside its strings"
            )));
        }
        Ok(())
    }

    pub(super) fn bytes(&self) -> usize {
        self.marks * BYTES_PER_MARK
    }
}
