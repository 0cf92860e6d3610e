//! The audit log's file, which outlasts crashes and a full disk.

use std::fs::{File, OpenOptions};
use std::io::{self, Write};
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::Path;
use std::sync::{Mutex, PoisonError};

use crate::LogWriter;

pub(super) struct LogFile {
    writer: LogWriter,
    /// The records since the last one that could be written.
    lost: Mutex<u64>,
}

impl LogFile {
    pub(super) fn open(path: &Path) -> io::Result<Self> {
        let file =
            OpenOptions::new().read(true).append(true).create(true).mode(0o600).open(path)?;
        end_line(&file)?;
        Ok(Self { writer: LogWriter::new(file, "the audit log")?, lost: Mutex::new(0) })
    }

    /// A failure is told when it begins and when it ends, and not for each record.
    pub(super) fn append(&self, line: &[u8]) {
        let mut lost = self.lost.lock().unwrap_or_else(PoisonError::into_inner);
        let mended = if *lost > 0 { end_line(self.writer.file()) } else { Ok(()) };
        // One write to a file in append mode lands whole, whoever else is writing.
        let written = mended.and_then(|()| self.writer.write_line(line));
        match (&written, *lost) {
            (Err(error), 0) => {
                tracing::error!("cannot write to the audit log, so records are lost: {error}");
            }
            (Ok(()), 1..) => tracing::warn!("the audit log is written again; records lost: {lost}"),
            _ => {}
        }
        *lost = if written.is_ok() { 0 } else { *lost + 1 };
    }
}

/// A line that was cut short must not spoil the next one.
fn end_line(mut file: &File) -> io::Result<()> {
    let mut last = *b"\n";
    if let Some(end) = file.metadata()?.len().checked_sub(1) {
        file.read_at(&mut last, end)?;
    }
    if last == *b"\n" { Ok(()) } else { file.write_all(b"\n") }
}
