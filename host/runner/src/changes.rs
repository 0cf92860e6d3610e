//! What a session's tasks have changed in the write grants, for a person to review and take back.
//!
//! A command can change any file, so a [`Tracker`] compares the grants before and after each call, and keeps
//! the differences in the session's [`Store`]. [`Changes`] shows or undoes those of one task.

mod attribution;
mod diff;
mod site;
mod store;
mod tracker;
mod tree;
mod undo;
mod version;
mod witness;

use std::fs::File;
use std::path::{Path, PathBuf};

use forgeguard_tools::{Error, ErrorKind};

pub(crate) use self::store::Store;
pub(crate) use self::tracker::Tracker;
pub use self::undo::{Obstacle, Undone};
use self::version::Version;
use crate::database::Cause;

/// What a task has done to one path. `None` stands for a path that does not exist.
#[derive(Debug)]
struct Change {
    /// The write grant around `path`.
    root: PathBuf,
    path: PathBuf,
    before: Option<Version>,
    after: Option<Version>,
    /// Whether someone else's work may be in `after` too.
    is_mixed: bool,
}

/// The changes of one task. Its session cannot run meanwhile.
pub struct Changes {
    store: Store,
    task: u32,
    /// Where the task's relative paths started.
    base: PathBuf,
    /// A folder comes before what it holds.
    changes: Vec<Change>,
    _lock: File,
}

impl Changes {
    pub(crate) fn open(path: &Path, lock: File) -> Result<Option<Self>, Error> {
        let open = || -> Result<_, Cause> {
            let store = tracker::open_settled(path)?;
            let Some(task) = store.latest_task()? else { return Ok(None) };
            if let Some(gap) = task.gap {
                return Err(format!("not all of the last task's were kept, because {gap}").into());
            }
            let changes = store.changes(task.number)?;
            Ok(Some(Self { store, task: task.number, base: task.base, changes, _lock: lock }))
        };
        if path.exists() { open().map_err(|cause| failed(path, cause)) } else { Ok(None) }
    }

    fn shown<'a>(&self, change: &'a Change) -> &'a Path {
        change.path.strip_prefix(&self.base).unwrap_or(&change.path)
    }
}

fn failed(path: &Path, cause: Cause) -> Error {
    Error::new(
        ErrorKind::Session,
        format_args!("cannot use the changes in {}: {cause}", path.display()),
    )
}
