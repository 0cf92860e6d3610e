//! Writes a log without ever waiting for its reader.

use std::collections::VecDeque;
use std::fs::File;
use std::io::{self, Write};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, Timespec, poll};

/// A pipe that has any room takes this much at once.
const PIPE_BUF: usize = 4096;
/// While this much waits for the reader, further lines are dropped.
const MAX_BACKLOG_BYTES: usize = 8 << 20;
const FLUSH_TIMEOUT: Duration = Duration::from_secs(1);

/// A line is written at once if the file can take it, so that it is there when the work is reported
/// done. Otherwise a thread writes it when it can.
pub struct LogWriter(Arc<Shared>);

struct Shared {
    file: File,
    name: &'static str,
    is_regular: bool,
    backlog: Mutex<Backlog>,
    caught_up: Condvar,
}

#[derive(Default)]
struct Backlog {
    lines: VecDeque<Vec<u8>>,
    /// Of `lines` and the one being written. A thread runs while it is not 0.
    bytes: usize,
    lost: u64,
}

impl LogWriter {
    /// `name` is for the messages about lost lines.
    pub fn new(file: File, name: &'static str) -> io::Result<Self> {
        let (is_regular, backlog, caught_up) =
            (file.metadata()?.is_file(), Mutex::default(), Condvar::new());
        Ok(Self(Arc::new(Shared { file, name, is_regular, backlog, caught_up })))
    }

    pub(crate) fn file(&self) -> &File {
        &self.0.file
    }

    /// Writes, queues or drops one whole line.
    pub fn write_line(&self, line: &[u8]) -> io::Result<()> {
        let (shared, mut backlog) = (&self.0, self.0.backlog());
        if backlog.bytes == 0 {
            if shared.takes_at_once(line) {
                return (&shared.file).write_all(line);
            }
            let shared = Arc::clone(shared);
            std::thread::Builder::new().name("log-writer".into()).spawn(move || shared.drain())?;
        }
        if backlog.bytes < MAX_BACKLOG_BYTES {
            backlog.bytes += line.len();
            backlog.lines.push_back(line.to_vec());
            return Ok(());
        }
        backlog.lost += 1;
        if backlog.lost == 1 {
            drop(backlog);
            tracing::error!("nothing reads {}, so lines are lost", shared.name);
        }
        Ok(())
    }

    /// Gives the reader a moment to take what is queued.
    pub fn wait_for_reader(&self) {
        let (backlog, is_behind) = (self.0.backlog(), |backlog: &mut Backlog| backlog.bytes > 0);
        drop(self.0.caught_up.wait_timeout_while(backlog, FLUSH_TIMEOUT, is_behind));
    }
}

impl Drop for LogWriter {
    fn drop(&mut self) {
        self.wait_for_reader();
    }
}

impl Shared {
    fn backlog(&self) -> MutexGuard<'_, Backlog> {
        self.backlog.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn takes_at_once(&self, line: &[u8]) -> bool {
        let has_room = || {
            poll(&mut [PollFd::new(&self.file, PollFlags::OUT)], Some(&Timespec::default()))
                == Ok(1)
        };
        self.is_regular || line.len() <= PIPE_BUF && has_room()
    }

    fn drain(&self) {
        let mut backlog = self.backlog();
        while let Some(line) = backlog.lines.pop_front() {
            drop(backlog);
            let has_failed = (&self.file).write_all(&line).is_err();
            backlog = self.backlog();
            backlog.bytes -= line.len();
            backlog.lost += u64::from(has_failed);
        }
        let lost = std::mem::take(&mut backlog.lost);
        drop(backlog);
        self.caught_up.notify_all();
        if lost > 0 {
            tracing::warn!("{} is written again; lines lost: {lost}", self.name);
        }
    }
}

#[cfg(test)]
mod tests {
    use std::io::Read;
    use std::os::fd::OwnedFd;

    use super::*;

    #[test]
    fn an_unread_log_keeps_its_first_lines_in_order_and_drops_the_rest() {
        let (mut reader, pipe) = io::pipe().unwrap();
        let log = LogWriter::new(OwnedFd::from(pipe).into(), "the log").unwrap();
        let lines: Vec<_> = (0..10_000).map(|number| format!("{number:1023}\n")).collect();
        lines.iter().for_each(|line| log.write_line(line.as_bytes()).unwrap());
        let reading = std::thread::spawn(move || {
            let mut text = String::new();
            reader.read_to_string(&mut text).map(|_| text).unwrap()
        });
        drop(log);
        let (text, all) = (reading.join().unwrap(), lines.concat());
        assert!(all.starts_with(&text) && (MAX_BACKLOG_BYTES..all.len()).contains(&text.len()));
    }
}
