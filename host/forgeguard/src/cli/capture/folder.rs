//! The folder of captures, which has a file for each day in UTC.

use std::fs::{self, DirBuilder, OpenOptions};
use std::io::{self, Write};
use std::num::NonZeroU16;
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::Context;
use jiff::Timestamp;
use jiff::civil::Date;
use jiff::tz::Offset;
use serde_json::Value;

const MAX_FILE_BYTES: u64 = 64 << 20;
const TIDYING_PERIOD: Duration = Duration::from_hours(1);

#[derive(Clone)]
pub(super) struct Folder {
    path: PathBuf,
    /// How many are kept, today included. With none, nothing is ever removed.
    days: Option<NonZeroU16>,
}

impl Folder {
    /// Fails now, and not at the first capture, if it cannot be written.
    pub(super) fn open(path: &Path, days: Option<NonZeroU16>) -> io::Result<Self> {
        let folder = Self { path: path.to_owned(), days };
        folder.create()?;
        tempfile::tempfile_in(path)?;
        folder.remove_old_days();
        Ok(folder)
    }

    /// Removes old days while nothing is captured too.
    pub(super) async fn keep_tidy(self) {
        while self.days.is_some() {
            tokio::time::sleep(TIDYING_PERIOD).await;
            tokio::task::block_in_place(|| self.remove_old_days());
        }
    }

    pub(super) fn append(&self, case: &Value) -> anyhow::Result<()> {
        let path = self.path.join(file_name(today()));
        let append = || {
            if !path.exists() {
                // The folder may have been removed too.
                self.create()?;
                self.remove_old_days();
            }
            append_line(&path, case)
        };
        append().with_context(|| format!("cannot write {}", path.display()))
    }

    fn create(&self) -> io::Result<()> {
        DirBuilder::new().recursive(true).mode(0o700).create(&self.path)
    }

    fn remove_old_days(&self) {
        let (Some(days), Ok(entries)) = (self.days, self.path.read_dir()) else { return };
        let is_old = |day: Date| (today() - day).get_days() >= days.get().into();
        for path in entries.flatten().map(|entry| entry.path()) {
            if day_of(&path).is_some_and(is_old)
                && let Err(cause) = fs::remove_file(&path)
            {
                tracing::warn!("cannot remove the old capture {}: {cause}", path.display());
            }
        }
    }
}

fn today() -> Date {
    Offset::UTC.to_datetime(Timestamp::now()).date()
}

fn file_name(day: Date) -> String {
    format!("{day}.jsonl")
}

/// `None` for any name that a capture would not have been given.
fn day_of(path: &Path) -> Option<Date> {
    let day = path.file_stem()?.to_str()?.parse().ok()?;
    path.ends_with(file_name(day)).then_some(day)
}

fn append_line(path: &Path, case: &Value) -> anyhow::Result<()> {
    let mut file = OpenOptions::new().append(true).create(true).mode(0o600).open(path)?;
    let (length, line) = (file.metadata()?.len(), format!("{case}\n"));
    anyhow::ensure!(
        length + line.len() as u64 <= MAX_FILE_BYTES,
        "a day's file may have {} MiB",
        MAX_FILE_BYTES >> 20
    );
    // Half a line would make the whole file unreadable.
    Ok(file.write_all(line.as_bytes()).inspect_err(|_| drop(file.set_len(length)))?)
}
