//! Sessions in SQLite. Each is the list of its records, and a record is on disk before the run goes on.

use std::fmt::Display;
use std::fs::{File, TryLockError};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use forgeguard_sandbox::PluginState;
use forgeguard_tools::{Error, ErrorKind};
use rusqlite::{Connection, TransactionBehavior};
use serde::Serialize;
use serde_json::{Value, json};

use crate::changes::{Changes, Store, Tracker};
use crate::database::{Cause, Schema, open_private};
use crate::journal::{Record, State};

const SCHEMA: Schema =
    Schema { application_id: i32::from_be_bytes(*b"FGRD"), migrations: &[RECORDS] };
const RECORDS: &str = "
    CREATE TABLE records (
        id INTEGER PRIMARY KEY,
        session TEXT NOT NULL,
        time TEXT NOT NULL,
        is_snapshot INTEGER NOT NULL,
        record TEXT NOT NULL
    ) STRICT;
    CREATE INDEX records_by_session ON records (session, id);
";
const EXPORT_VERSION: u32 = 1;
const MAX_NAME_BYTES: usize = 64;

/// A session in a list.
#[derive(Debug, Serialize)]
pub struct Summary {
    /// Its name.
    pub name: String,
    /// The time of its last record.
    pub updated: String,
    /// Whether its last task has a result.
    pub finished: bool,
    /// That task.
    pub task: String,
}

/// A line of text in a session.
#[derive(Debug, Serialize)]
pub struct Found {
    /// The session's name.
    pub session: String,
    /// The time of the record.
    pub time: String,
    /// The line.
    pub line: String,
}

/// The database.
pub struct Sessions {
    path: PathBuf,
    connection: Connection,
}

fn failed(path: &Path, cause: impl Display) -> Error {
    Error::new(
        ErrorKind::Session,
        format_args!("cannot use the sessions in {}: {cause}", path.display()),
    )
}

impl Sessions {
    /// Creates the database if need be, and brings it up to date.
    pub fn open(path: &Path) -> Result<Self, Error> {
        let open = || -> Result<_, Cause> {
            let connection = SCHEMA.open(path)?;
            // Otherwise a deleted conversation could still be read from the file.
            connection.pragma_update(None, "secure_delete", true)?;
            Ok(connection)
        };
        Ok(Self { connection: open().map_err(|cause| failed(path, cause))?, path: path.to_owned() })
    }

    /// The most recently used first.
    pub fn list(&self) -> Result<Vec<Summary>, Error> {
        let query = "
            SELECT session, time, record -> 'finished' IS NOT NULL,
                (SELECT record ->> '$.task.text' FROM records WHERE session = last.session
                    AND record -> 'task' IS NOT NULL ORDER BY id DESC LIMIT 1)
            FROM records AS last WHERE id IN (SELECT max(id) FROM records GROUP BY session) ORDER BY id DESC";
        let summary = |row: &rusqlite::Row<'_>| {
            Ok(Summary {
                name: row.get(0)?,
                updated: row.get(1)?,
                finished: row.get(2)?,
                task: row.get(3)?,
            })
        };
        let listed = self
            .connection
            .prepare(query)
            .and_then(|mut query| query.query_map([], summary)?.collect());
        listed.map_err(|cause| failed(&self.path, cause))
    }

    /// The lines of all sessions that hold `text`, in any case.
    pub fn search(&self, text: &str) -> Result<Vec<Found>, Error> {
        let (wanted, mut found) = (text.to_lowercase(), Vec::new());
        self.visit(None, |session, time, record| {
            let texts = match record {
                Record::Task { text, .. } | Record::Said { text } => vec![text],
                Record::Step { text, calls, .. } => calls
                    .iter()
                    .map(|call| format!("{} {}", call.name, call.arguments))
                    .chain([text])
                    .collect(),
                Record::Result { output, .. } => vec![output.content],
                _ => Vec::new(),
            };
            let lines = texts
                .iter()
                .flat_map(|text| text.lines())
                .filter(|line| line.to_lowercase().contains(&wanted));
            found.extend(lines.map(|line| Found {
                session: session.to_owned(),
                time: time.to_owned(),
                line: line.to_owned(),
            }));
        })?;
        Ok(found)
    }

    /// All that has happened in a session, with nothing compacted.
    pub fn export(&self, name: &str) -> Result<Value, Error> {
        let mut records = Vec::new();
        self.visit(Some(name), |_, time, record| {
            if !matches!(record, Record::Compacted { .. }) {
                let mut record = json!(record);
                record["time"] = time.into();
                records.push(record);
            }
        })?;
        if records.is_empty() {
            return Err(self.unknown(name));
        }
        Ok(json!({"version": EXPORT_VERSION, "name": name, "records": records}))
    }

    /// Removes a session that is not in use.
    pub fn delete(&self, name: &str) -> Result<(), Error> {
        let _lock = self.lock(name)?;
        self.remove(name)
    }

    /// Removes the sessions that have not been used for `age` and are not in use, and adds their names to `removed`.
    pub fn prune(&self, age: Duration, removed: &mut Vec<String>) -> Result<(), Error> {
        let oldest = jiff::Timestamp::now().checked_sub(age).unwrap_or(jiff::Timestamp::MIN);
        let is_old = |name: &str| -> Result<bool, Cause> {
            let query = "SELECT max(time) FROM records WHERE session = ?";
            let time: Option<String> =
                self.connection.query_row(query, [name], |row| row.get(0))?;
            Ok(time
                .map(|time| time.parse())
                .transpose()?
                .is_some_and(|time: jiff::Timestamp| time < oldest))
        };
        let mut is_in_use = false;
        for Summary { name, .. } in self.list()? {
            // Its age counts only under the lock, since a run may have used it meanwhile.
            let Some(_lock) = self.try_lock(&name)? else {
                is_in_use = true;
                continue;
            };
            if is_old(&name).map_err(|cause| failed(&self.path, cause))? {
                self.remove(&name)?;
                removed.push(name);
            }
        }
        // It locks the whole database, perhaps for longer than a run waits.
        if !removed.is_empty() && !is_in_use {
            self.connection.execute_batch("VACUUM").map_err(|cause| failed(&self.path, cause))?;
        }
        Ok(())
    }

    fn remove(&self, name: &str) -> Result<(), Error> {
        Store::delete(&self.changes_path(name)).map_err(|cause| failed(&self.path, cause))?;
        match self.connection.execute("DELETE FROM records WHERE session = ?", [name]) {
            Ok(0) => Err(self.unknown(name)),
            deleted => deleted.map(drop).map_err(|cause| failed(&self.path, cause)),
        }
    }

    /// What the latest task of a session has changed in the files, among those that changed any and are not undone.
    pub fn changes(&self, name: &str) -> Result<Option<Changes>, Error> {
        if self.list()?.iter().all(|session| session.name != name) {
            return Err(self.unknown(name));
        }
        Changes::open(&self.changes_path(name), self.lock(name)?)
    }

    fn changes_path(&self, name: &str) -> PathBuf {
        self.path.with_added_extension("changes").join(format!("{name}.db"))
    }

    fn unknown(&self, name: &str) -> Error {
        let known = self.list().unwrap_or_default();
        forgeguard_tools::suggest(
            Error::config(format_args!("there is no session named {name:?}")),
            name,
            known.iter().map(|session| session.name.as_str()),
        )
    }

    fn lock(&self, name: &str) -> Result<File, Error> {
        self.try_lock(name)?.ok_or_else(|| {
            Error::new(
                ErrorKind::Session,
                format_args!("session `{name}` is in use by another run"),
            )
        })
    }

    /// `None` if another run has it. The system releases it however the process ends.
    fn try_lock(&self, name: &str) -> Result<Option<File>, Error> {
        let is_allowed = |character: char| character.is_alphanumeric() || "_-.".contains(character);
        if !(1..=MAX_NAME_BYTES).contains(&name.len()) || !name.chars().all(is_allowed) {
            return Err(Error::config(format_args!(
                "a session's name must be 1 to {MAX_NAME_BYTES} bytes of letters, digits, `_`, `-` and `.`"
            )));
        }
        let file =
            open_private(&self.path.with_added_extension("locks").join(format!("{name}.lock")));
        let file = file.map_err(|cause| failed(&self.path, cause))?;
        match file.try_lock() {
            Ok(()) => Ok(Some(file)),
            Err(TryLockError::WouldBlock) => Ok(None),
            Err(cause) => Err(failed(&self.path, cause)),
        }
    }

    fn visit(
        &self,
        name: Option<&str>,
        mut visit: impl FnMut(&str, &str, Record),
    ) -> Result<(), Error> {
        let mut read = || -> Result<(), Cause> {
            let filter = if name.is_some() { "session = ?" } else { "? IS NULL" };
            let mut query = self.connection.prepare(&format!(
                "SELECT session, time, record FROM records WHERE {filter} ORDER BY id"
            ))?;
            let mut rows = query.query([name])?;
            while let Some(row) = rows.next()? {
                let (session, time, record): (String, String, String) = row.try_into()?;
                visit(&session, &time, serde_json::from_str(&record)?);
            }
            Ok(())
        };
        read().map_err(|cause| failed(&self.path, cause))
    }

    fn append(&mut self, name: &str, record: &Record) -> rusqlite::Result<()> {
        let is_snapshot = matches!(record, Record::Compacted { .. });
        let change = self.connection.transaction_with_behavior(TransactionBehavior::Immediate)?;
        if is_snapshot {
            change.execute("DELETE FROM records WHERE session = ? AND is_snapshot", [name])?;
        }
        let row = (
            name,
            format!("{:.3}", jiff::Timestamp::now()),
            is_snapshot,
            json!(record).to_string(),
        );
        change.execute(
            "INSERT INTO records (session, time, is_snapshot, record) VALUES (?, ?, ?, ?)",
            row,
        )?;
        change.commit()
    }
}

/// One session, which no other run can open meanwhile.
#[derive(Clone)]
pub(crate) struct Session(Arc<OpenSession>);

struct OpenSession {
    name: String,
    sessions: Mutex<Sessions>,
    tracker: Mutex<Tracker>,
    _lock: File,
}

impl Session {
    /// Locks the session and replays it, which also restores what its tools have left in `plugin_state`.
    pub(crate) async fn open(
        path: PathBuf,
        name: String,
        plugin_state: Arc<PluginState>,
    ) -> Result<(Self, State), Error> {
        off_thread(move || {
            let (sessions, mut state) = (Sessions::open(&path)?, State::default());
            let lock = sessions.lock(&name)?;
            sessions.visit(Some(&name), |_, _, record| {
                state.replay(record, &mut plugin_state.remembered())
            })?;
            plugin_state
                .keep_scratch_in(path.with_added_extension("scratch").join(format!("{name}.d")));
            let tracker = Tracker::new(sessions.changes_path(&name)).into();
            Ok((
                Self(Arc::new(OpenSession {
                    name,
                    sessions: sessions.into(),
                    tracker,
                    _lock: lock,
                })),
                state,
            ))
        })
        .await
    }

    pub(crate) async fn append(&self, record: Record) -> Result<(), Error> {
        let session = Arc::clone(&self.0);
        off_thread(move || {
            let mut sessions = session.sessions.lock().unwrap_or_else(PoisonError::into_inner);
            sessions.append(&session.name, &record).map_err(|cause| failed(&sessions.path, cause))
        })
        .await
    }

    /// Its tracker walks folders, and so works on another thread.
    pub(crate) async fn track(
        &self,
        work: impl FnOnce(&mut Tracker) -> Result<(), Error> + Send + 'static,
    ) -> Result<(), Error> {
        let session = Arc::clone(&self.0);
        off_thread(move || {
            work(&mut session.tracker.lock().unwrap_or_else(PoisonError::into_inner))
        })
        .await
    }
}

pub(crate) async fn off_thread<T: Send + 'static>(
    work: impl FnOnce() -> Result<T, Error> + Send + 'static,
) -> Result<T, Error> {
    tokio::task::spawn_blocking(work)
        .await
        .map_err(|cause| Error::new(ErrorKind::Session, cause))?
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_busy_database_is_awaited_for_10_seconds() {
        let folder = tempfile::tempdir().unwrap();
        let Sessions { connection, .. } = Sessions::open(&folder.path().join("s.db")).unwrap();
        let wait = connection.pragma_query_value(None, "busy_timeout", |row| row.get(0));
        assert_eq!(wait, Ok(10_000));
    }
}
