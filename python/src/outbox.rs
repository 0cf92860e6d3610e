//! Messages for Python, with a descriptor that its event loop can wait on.

use std::io::{self, PipeReader, PipeWriter, Read, Write};
use std::os::fd::{AsRawFd, RawFd};
use std::sync::{Mutex, PoisonError};

use serde_json::Value;

/// The pipe holds one byte while there are messages, so neither end ever blocks.
pub(crate) struct Outbox {
    messages: Mutex<Vec<Value>>,
    reader: PipeReader,
    writer: PipeWriter,
}

impl Outbox {
    pub(crate) fn new() -> io::Result<Self> {
        let (reader, writer) = io::pipe()?;
        Ok(Self { messages: Mutex::default(), reader, writer })
    }

    pub(crate) fn fileno(&self) -> RawFd {
        self.reader.as_raw_fd()
    }

    /// Drops the message if `limit` others are waiting.
    pub(crate) fn post(&self, message: Value, limit: usize) {
        let mut messages = self.messages.lock().unwrap_or_else(PoisonError::into_inner);
        let has_woken = !messages.is_empty() || (&self.writer).write_all(&[0]).is_ok();
        if has_woken && messages.len() < limit {
            messages.push(message);
        }
    }

    /// All waiting messages, as a JSON list.
    pub(crate) fn take(&self) -> io::Result<String> {
        let mut messages = self.messages.lock().unwrap_or_else(PoisonError::into_inner);
        if !messages.is_empty() {
            (&self.reader).read_exact(&mut [0])?;
        }
        Ok(Value::from(std::mem::take(&mut *messages)).to_string())
    }
}
