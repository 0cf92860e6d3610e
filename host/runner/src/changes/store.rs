//! One session's changes in SQLite. While a run is at work, it also holds a copy of the write grants.

use std::ffi::OsString;
use std::io;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use rusqlite::{Connection, OptionalExtension, Row, Transaction};
use serde_json::json;

use super::Change;
use super::tree::Tree;
use crate::database::{Cause, Schema};

const SCHEMA: Schema =
    Schema { application_id: i32::from_be_bytes(*b"FGRC"), migrations: &[TABLES] };
/// Paths are bytes, since a name need not be UTF-8. `roots` and `tree` are empty between runs.
const TABLES: &str = "
    CREATE TABLE contents (digest TEXT PRIMARY KEY, bytes BLOB NOT NULL) STRICT;
    CREATE TABLE tasks (number INTEGER PRIMARY KEY, base BLOB NOT NULL, acting_since_ms INTEGER, gap TEXT) STRICT;
    CREATE TABLE changes (
        task INTEGER NOT NULL,
        root BLOB NOT NULL,
        path BLOB NOT NULL,
        old TEXT NOT NULL,
        new TEXT NOT NULL,
        is_mixed INTEGER NOT NULL,
        PRIMARY KEY (task, path)
    ) STRICT;
    CREATE TABLE roots (path BLOB PRIMARY KEY) STRICT;
    CREATE TABLE tree (path BLOB PRIMARY KEY, entry TEXT NOT NULL) STRICT;
";

pub(super) struct Task {
    pub(super) number: u32,
    pub(super) base: PathBuf,
    /// Why some of its changes are missing, if they are.
    pub(super) gap: Option<String>,
}

/// While a task acts, what changes is its work.
#[derive(Clone, Copy)]
pub(super) struct Acting {
    pub(super) task: u32,
    /// When the stored tree was seen.
    pub(super) since: SystemTime,
}

pub(crate) struct Store {
    pub(super) path: PathBuf,
    connection: Connection,
}

fn bytes(path: &Path) -> &[u8] {
    path.as_os_str().as_bytes()
}

fn path_in(row: &Row<'_>, column: &str) -> rusqlite::Result<PathBuf> {
    Ok(OsString::from_vec(row.get(column)?).into())
}

fn change_in(row: &Row<'_>) -> Result<Change, Cause> {
    let version = |column| Ok::<_, Cause>(serde_json::from_str(&row.get::<_, String>(column)?)?);
    Ok(Change {
        root: path_in(row, "root")?,
        path: path_in(row, "path")?,
        before: version("old")?,
        after: version("new")?,
        is_mixed: row.get("is_mixed")?,
    })
}

impl Store {
    pub(super) fn open(path: &Path) -> Result<Self, Cause> {
        Ok(Self { connection: SCHEMA.open(path)?, path: path.to_owned() })
    }

    pub(crate) fn delete(path: &Path) -> io::Result<()> {
        if Self::attic_path(path).exists() {
            std::fs::remove_dir_all(Self::attic_path(path))?;
        }
        for path in [path.with_extension("db-journal"), Self::witness_path(path), path.to_owned()] {
            match std::fs::remove_file(path) {
                Err(error) if error.kind() == io::ErrorKind::NotFound => {}
                removed => removed?,
            }
        }
        Ok(())
    }

    /// The folder for what an undo has removed or replaced.
    pub(super) fn attic_path(path: &Path) -> PathBuf {
        path.with_extension("undone")
    }

    pub(super) fn witness_path(path: &Path) -> PathBuf {
        path.with_extension("died")
    }

    pub(super) fn transaction(&self) -> rusqlite::Result<Transaction<'_>> {
        self.connection.unchecked_transaction()
    }

    pub(super) fn save(&self, digest: &str, content: &[u8]) -> Result<(), Cause> {
        self.connection
            .execute("INSERT OR IGNORE INTO contents VALUES (?, ?)", (digest, content))?;
        Ok(())
    }

    pub(super) fn content(&self, digest: &str) -> rusqlite::Result<Vec<u8>> {
        self.connection
            .query_row("SELECT bytes FROM contents WHERE digest = ?", [digest], |row| row.get(0))
    }

    pub(super) fn add_task(&self, number: u32, base: &Path) -> rusqlite::Result<()> {
        self.connection
            .execute("INSERT OR IGNORE INTO tasks VALUES (?, ?, NULL, NULL)", (number, bytes(base)))
            .map(drop)
    }

    pub(super) fn set_acting(&self, acting: Option<Acting>) -> rusqlite::Result<()> {
        let milliseconds = |time: SystemTime| {
            time.duration_since(UNIX_EPOCH).unwrap_or_default().as_millis() as i64
        };
        let (task, since) =
            acting.map(|Acting { task, since }| (task, milliseconds(since))).unzip();
        self.connection
            .execute("UPDATE tasks SET acting_since_ms = iif(number IS ?, ?, NULL)", (task, since))
            .map(drop)
    }

    pub(super) fn acting(&self) -> rusqlite::Result<Option<Acting>> {
        let acting = |row: &Row<'_>| {
            Ok(Acting {
                task: row.get(0)?,
                since: UNIX_EPOCH + Duration::from_millis(row.get::<_, i64>(1)?.unsigned_abs()),
            })
        };
        self.connection
            .query_row(
                "SELECT number, acting_since_ms FROM tasks WHERE acting_since_ms NOT NULL",
                [],
                acting,
            )
            .optional()
    }

    pub(super) fn set_gap(&self, task: u32, gap: &str) -> rusqlite::Result<()> {
        self.connection
            .execute(
                "UPDATE tasks SET gap = ?, acting_since_ms = NULL WHERE number = ?",
                (gap, task),
            )
            .map(drop)
    }

    /// Among those that may have changed something.
    pub(super) fn latest_task(&self) -> rusqlite::Result<Option<Task>> {
        let query = "SELECT * FROM tasks WHERE gap NOT NULL OR number IN (SELECT task FROM changes) ORDER BY number DESC";
        let task = |row: &Row<'_>| {
            Ok(Task {
                number: row.get("number")?,
                base: path_in(row, "base")?,
                gap: row.get("gap")?,
            })
        };
        self.connection.query_row(query, [], task).optional()
    }

    pub(super) fn changes(&self, task: u32) -> Result<Vec<Change>, Cause> {
        let mut query =
            self.connection.prepare("SELECT * FROM changes WHERE task = ? ORDER BY path")?;
        query.query_and_then([task], change_in)?.collect()
    }

    pub(super) fn change(&self, task: u32, path: &Path) -> Result<Option<Change>, Cause> {
        let mut query =
            self.connection.prepare("SELECT * FROM changes WHERE task = ? AND path = ?")?;
        query.query_and_then((task, bytes(path)), change_in)?.next().transpose()
    }

    pub(super) fn put_change(&self, task: u32, change: &Change) -> rusqlite::Result<()> {
        let Change { root, path, before, after, is_mixed } = change;
        let row = (
            task,
            bytes(root),
            bytes(path),
            json!(before).to_string(),
            json!(after).to_string(),
            is_mixed,
        );
        self.connection.execute("REPLACE INTO changes VALUES (?, ?, ?, ?, ?, ?)", row).map(drop)
    }

    pub(super) fn remove_change(&self, task: u32, path: &Path) -> rusqlite::Result<()> {
        self.connection
            .execute("DELETE FROM changes WHERE task = ? AND path = ?", (task, bytes(path)))
            .map(drop)
    }

    pub(super) fn tree(&self) -> Result<Tree, Cause> {
        let entry = |row: &Row<'_>| {
            Ok((path_in(row, "path")?, serde_json::from_str(&row.get::<_, String>("entry")?)?))
        };
        let (mut roots, mut entries) = (
            self.connection.prepare("SELECT * FROM roots")?,
            self.connection.prepare("SELECT * FROM tree")?,
        );
        Ok(Tree {
            roots: roots.query_map([], |row| path_in(row, "path"))?.collect::<Result<_, _>>()?,
            entries: entries.query_and_then([], entry)?.collect::<Result<_, Cause>>()?,
        })
    }

    /// `old` is the one that it holds.
    pub(super) fn replace_tree(&self, old: &Tree, new: &Tree) -> rusqlite::Result<()> {
        self.connection.execute("DELETE FROM roots", [])?;
        for root in &new.roots {
            self.connection.execute("INSERT INTO roots VALUES (?)", [bytes(root)])?;
        }
        let mut remove = self.connection.prepare("DELETE FROM tree WHERE path = ?")?;
        for path in old.entries.keys().filter(|path| !new.entries.contains_key(*path)) {
            remove.execute([bytes(path)])?;
        }
        let mut put = self.connection.prepare("REPLACE INTO tree VALUES (?, ?)")?;
        for (path, entry) in
            new.entries.iter().filter(|(path, entry)| old.entries.get(*path) != Some(entry))
        {
            put.execute((bytes(path), json!(entry).to_string()))?;
        }
        Ok(())
    }

    /// Keeps only the changes, and the contents that they need.
    pub(super) fn shrink(&self) -> rusqlite::Result<()> {
        let transaction = self.transaction()?;
        self.set_acting(None)?;
        self.connection.execute_batch("DELETE FROM roots; DELETE FROM tree")?;
        let removed = self.connection.execute(
            "DELETE FROM contents WHERE digest NOT IN (
                SELECT ifnull(old ->> '$.content.saved', '') FROM changes
                UNION SELECT ifnull(new ->> '$.content.saved', '') FROM changes)",
            [],
        )?;
        transaction.commit()?;
        if removed > 0 { self.connection.execute_batch("VACUUM") } else { Ok(()) }
    }
}
