//! Finds what a run changes, by comparing the write grants before and after its calls.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use forgeguard_sandbox::{DenyList, Grants};
use forgeguard_tools::Error;

use super::attribution::{End, record};
use super::store::Acting;
use super::tree::{Listing, Tree};
use super::witness::Witness;
use super::{Store, failed};
use crate::database::Cause;

/// A file's times may lag the clock by this much.
const CLOCK_LAG: Duration = Duration::from_millis(20);

/// Follows one run. Dropping it records the last changes.
pub(crate) struct Tracker {
    path: PathBuf,
    /// From the first call that may change something.
    work: Option<Work>,
    has_given_up: bool,
}

struct Work {
    store: Store,
    tree: Tree,
    denied: Arc<DenyList>,
    _witness: Witness,
}

impl Tracker {
    pub(crate) fn new(path: PathBuf) -> Self {
        Self { path, work: None, has_given_up: false }
    }

    /// Warns if not every change in `grants` could be undone.
    pub(crate) fn check_limits(grants: &Grants) {
        match Listing::of(grants.paths(true), &Tree::default(), &grants.denied)
            .map(|listing| listing.excess())
        {
            Ok(None) => {}
            Ok(Some(excess)) => {
                tracing::warn!("`session undo` could not restore every file: {excess}")
            }
            Err(cause) => tracing::warn!("`session undo` will not work for this task: {cause}"),
        }
    }

    /// Records what has changed since the last look as the work of `task`, if that was acting. It `acts` from
    /// now on if a call is about to run, or a command still does.
    pub(crate) fn look(&mut self, task: u32, grants: &Grants, acts: bool) -> Result<(), Error> {
        self.try_look(task, grants, acts).map_err(|cause| failed(&self.path, cause))
    }

    fn try_look(&mut self, task: u32, grants: &Grants, acts: bool) -> Result<(), Cause> {
        let roots = grants.paths(true);
        if roots.is_empty() || self.has_given_up {
            return Ok(());
        }
        let work = match &mut self.work {
            Some(work) => work,
            absent => {
                let store = open_settled(&self.path)?;
                store.add_task(task, &grants.base().unwrap_or_default())?;
                let witness = Witness::start(Store::witness_path(&self.path))?;
                absent.insert(Work {
                    store,
                    tree: Tree::default(),
                    denied: Arc::clone(&grants.denied),
                    _witness: witness,
                })
            }
        };
        match compare(&work.store, &work.tree, roots, &work.denied, End::Now, acts.then_some(task))
        {
            Ok(tree) => work.tree = tree,
            // The run is worth more than its undo.
            Err(cause) => {
                tracing::warn!("this task's changes are not kept for `session undo`: {cause}");
                self.has_given_up = true;
                work.store.set_gap(task, &cause.to_string())?;
            }
        }
        Ok(())
    }

    /// The run's commands must have been ended.
    pub(crate) fn finish(&mut self) -> Result<(), Error> {
        let Some(work) = self.work.take() else { return Ok(()) };
        settle(&work.store, &work.denied, || End::Now).map_err(|cause| failed(&self.path, cause))
    }
}

impl Drop for Tracker {
    fn drop(&mut self) {
        if let Err(error) = self.finish() {
            tracing::warn!("{error}");
        }
    }
}

/// Opens a store, and finishes the record of a run that was killed.
pub(super) fn open_settled(path: &Path) -> Result<Store, Cause> {
    let store = Store::open(path)?;
    let end = || Witness::time_of_death(&Store::witness_path(path)).map_or(End::Unknown, End::Died);
    // What that run denied is marked as skipped in its tree.
    settle(&store, &DenyList::default(), end).map(|()| store)
}

fn settle(store: &Store, denied: &DenyList, end: impl FnOnce() -> End) -> Result<(), Cause> {
    if let Some(Acting { task, .. }) = store.acting()? {
        let tree = store.tree()?;
        if let Err(cause) = compare(store, &tree, tree.roots.clone(), denied, end(), None) {
            store.set_gap(task, &cause.to_string())?;
        }
    }
    Ok(store.shrink()?)
}

/// Stores the present state of `roots` in place of `old`, and the differences as the acting task's changes.
fn compare(
    store: &Store,
    old: &Tree,
    roots: Vec<PathBuf>,
    denied: &DenyList,
    end: End,
    next_actor: Option<u32>,
) -> Result<Tree, Cause> {
    let (transaction, since) = (store.transaction()?, SystemTime::now() - CLOCK_LAG);
    let new =
        Listing::of(roots, old, denied)?.read(old, |digest, bytes| store.save(digest, bytes))?;
    if let Some(acting) = store.acting()? {
        record(store, old, &new, acting, end)?;
    }
    store.replace_tree(old, &new)?;
    store.set_acting(next_actor.map(|task| Acting { task, since }))?;
    transaction.commit()?;
    Ok(new)
}
