//! The audit log's file, which outlasts crashes, a full disk and rotation.

use std::fs::{self, File, Metadata, OpenOptions};
use std::io::{self, Write};
use std::os::unix::fs::{FileExt, MetadataExt, OpenOptionsExt};
use std::path::{self, Path, PathBuf};
use std::sync::{Mutex, PoisonError};

use crate::LogWriter;

pub(super) struct LogFile {
    path: PathBuf,
    /// A file that would grow past this is set aside.
    max_bytes: Option<u64>,
    state: Mutex<State>,
}

struct State {
    writer: LogWriter,
    opened: Metadata,
    /// The records since the last one that could be written.
    lost: u64,
    /// Whether the last try to start a new file has failed.
    is_stuck: bool,
}

impl LogFile {
    pub(super) fn open(path: &Path, max_bytes: Option<u64>) -> io::Result<Self> {
        let (writer, opened) = open(path)?;
        if max_bytes.is_some() && !path.symlink_metadata()?.is_file() {
            return Err(io::Error::other(
                "--audit-max-mib needs a plain file, and no link or pipe",
            ));
        }
        let state = State { writer, opened, lost: 0, is_stuck: false }.into();
        Ok(Self { path: path::absolute(path)?, max_bytes, state })
    }

    /// A failure is told when it begins and when it ends, and not for each record.
    pub(super) fn append(&self, line: &[u8]) {
        let state = &mut *self.state.lock().unwrap_or_else(PoisonError::into_inner);
        // If no new file can be made, the old one is better than none.
        let followed = self.follow(state, line.len() as u64);
        let mended = if state.lost > 0 { end_line(state.writer.file()) } else { Ok(()) };
        // One write to a file in append mode lands whole, whoever else is writing.
        let written = mended.and_then(|()| state.writer.write_line(line));
        match (&written, state.lost) {
            (Err(error), 0) => {
                tracing::error!("cannot write to the audit log, so records are lost: {error}");
            }
            (Ok(()), lost @ 1..) => {
                tracing::warn!("the audit log is written again; records lost: {lost}");
            }
            _ => {}
        }
        state.lost = if written.is_ok() { 0 } else { state.lost + 1 };
        if let Err(error) = &followed
            && !state.is_stuck
        {
            tracing::error!("cannot start a new audit log, so the old file is written on: {error}");
        }
        state.is_stuck = followed.is_err();
    }

    /// Opens the path again if the file has been moved away, or has to be now.
    fn follow(&self, state: &mut State, more_bytes: u64) -> io::Result<()> {
        if !state.opened.is_file() {
            return Ok(());
        }
        let in_place = || {
            let identity = |file: &Metadata| (file.dev(), file.ino());
            self.path.metadata().ok().filter(|file| identity(file) == identity(&state.opened))
        };
        let is_full =
            |bytes| bytes > 0 && self.max_bytes.is_some_and(|max| bytes + more_bytes > max);
        match in_place() {
            Some(file) if !is_full(file.len()) => return Ok(()),
            Some(_) => {
                // Of the processes that share the file, only the first may move it.
                state.writer.file().lock()?;
                let older = self.path.with_added_extension("1");
                let moved = in_place().map_or(Ok(()), |_| fs::rename(&self.path, older));
                state.writer.file().unlock().and(moved)?;
            }
            None => {}
        }
        (state.writer, state.opened) = open(&self.path)?;
        Ok(())
    }
}

fn open(path: &Path) -> io::Result<(LogWriter, Metadata)> {
    let file = OpenOptions::new().read(true).append(true).create(true).mode(0o600).open(path)?;
    end_line(&file)?;
    let opened = file.metadata()?;
    Ok((LogWriter::new(file, "the audit log")?, opened))
}

/// A line that was cut short must not spoil the next one.
fn end_line(mut file: &File) -> io::Result<()> {
    let mut last = *b"\n";
    if let Some(end) = file.metadata()?.len().checked_sub(1) {
        file.read_at(&mut last, end)?;
    }
    if last == *b"\n" { Ok(()) } else { file.write_all(b"\n") }
}
