//! Collects what a script prints.

use std::borrow::Cow;

use monty_types::{MontyException, PrintWriterCallback};
use serde::{Deserialize, Serialize};

const MAX_PRINTED_BYTES: usize = 256 << 10;

/// The start of what a script prints, and the size of the rest.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Printed {
    text: String,
    dropped: usize,
}

impl Printed {
    fn push(&mut self, text: &str) {
        let room = if self.dropped > 0 { 0 } else { MAX_PRINTED_BYTES - self.text.len() };
        let (kept, dropped) = text.split_at(text.floor_char_boundary(room));
        self.text += kept;
        self.dropped = self.dropped.saturating_add(dropped.len());
    }

    pub(crate) fn line(&mut self, text: &str) {
        self.push(text);
        self.push("\n");
    }

    pub(crate) fn shown(&self, bytes: usize) -> String {
        let (shown, rest) = self.text.split_at(self.text.floor_char_boundary(bytes));
        match self.dropped.saturating_add(rest.len()) {
            0 => shown.to_owned(),
            more => format!("{shown}\n[{more} more bytes were left out.]"),
        }
    }
}

impl PrintWriterCallback for Printed {
    fn stdout_write(&mut self, output: Cow<'_, str>) -> Result<(), MontyException> {
        self.push(&output);
        Ok(())
    }

    fn stdout_push(&mut self, end: char) -> Result<(), MontyException> {
        self.push(end.encode_utf8(&mut [0; 4]));
        Ok(())
    }
}
