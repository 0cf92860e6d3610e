//! Opens the SQLite files that hold sessions.

use std::fs::{DirBuilder, File, OpenOptions};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::Path;
use std::time::Duration;

use rusqlite::{Connection, TransactionBehavior};

const BUSY_TIMEOUT: Duration = Duration::from_secs(10);

/// Whatever SQLite, the file system or a stored value has to say.
pub(crate) type Cause = Box<dyn std::error::Error + Send + Sync>;

/// A kind of database.
pub(crate) struct Schema {
    /// Tells it from any other.
    pub(crate) application_id: i32,
    /// The version is the number of these that have been applied. A released one never changes.
    pub(crate) migrations: &'static [&'static str],
}

/// Opens a file, and creates it and its folder for their owner alone if need be.
pub(crate) fn open_private(path: &Path) -> std::io::Result<File> {
    let create = |folder| DirBuilder::new().mode(0o700).recursive(true).create(folder);
    path.parent().map_or(Ok(()), create)?;
    OpenOptions::new().mode(0o600).append(true).create(true).open(path)
}

impl Schema {
    /// Creates the database if need be, and brings it up to date.
    pub(crate) fn open(&self, path: &Path) -> Result<Connection, Cause> {
        // Closing a descriptor would release the locks that this process's connections hold.
        if !path.exists() {
            open_private(path)?;
        }
        let mut connection = Connection::open(path)?;
        connection.busy_timeout(BUSY_TIMEOUT)?;
        self.migrate(&mut connection)?;
        Ok(connection)
    }

    fn migrate(&self, connection: &mut Connection) -> Result<(), Cause> {
        let change = connection.transaction_with_behavior(TransactionBehavior::Immediate)?;
        let query = "SELECT application_id, user_version, (SELECT count(*) FROM sqlite_schema) FROM pragma_application_id, pragma_user_version";
        let (id, version, tables): (i32, u32, u32) =
            change.query_row(query, [], |row| row.try_into())?;
        if id != self.application_id && tables > 0 {
            return Err("it is another program's database".into());
        }
        let due =
            self.migrations.get(version as usize..).ok_or("a newer forgeguard has written it")?;
        for (reached, migration) in (version + 1..).zip(due) {
            change.execute_batch(migration)?;
            change.pragma_update(None, "application_id", self.application_id)?;
            change.pragma_update(None, "user_version", reached)?;
        }
        Ok(change.commit()?)
    }
}
