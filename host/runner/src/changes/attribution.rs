//! Decides which differences between two trees are a task's work, and which may hold someone else's too.

use std::collections::{BTreeSet, HashMap};
use std::time::SystemTime;

use super::store::Acting;
use super::tree::{Entry, Tree};
use super::version::Content;
use super::{Change, Store};
use crate::database::Cause;

/// Until when changes are a task's work.
#[derive(Clone, Copy)]
pub(super) enum End {
    Now,
    Died(SystemTime),
    Unknown,
}

/// Joins each difference to the task's earlier change of that path.
pub(super) fn record(
    store: &Store,
    old: &Tree,
    new: &Tree,
    acting: Acting,
    end: End,
) -> Result<(), Cause> {
    let (mut changes, mut mixed_contents) = (differences(old, new, acting.since, end), Vec::new());
    for change in &mut changes {
        let earlier = store.change(acting.task, &change.path)?;
        let Some(earlier) = earlier.filter(|earlier| earlier.before != change.before) else {
            continue;
        };
        let replaced = std::mem::replace(&mut change.before, earlier.before);
        if earlier.is_mixed || earlier.after != replaced {
            change.is_mixed = true;
            mixed_contents.extend(
                replaced
                    .map(|version| version.content)
                    .filter(|content| *content != Content::Folder),
            );
        }
    }
    for mut change in changes {
        // Someone else's work stays theirs under a new name.
        change.is_mixed |=
            change.after.as_ref().is_some_and(|after| mixed_contents.contains(&after.content));
        match change.before == change.after {
            true => store.remove_change(acting.task, &change.path)?,
            false => store.put_change(acting.task, &change)?,
        }
    }
    Ok(())
}

fn differences(old: &Tree, new: &Tree, since: SystemTime, end: End) -> Vec<Change> {
    let has_copy = |entry: &Entry| match entry {
        Entry::Tracked { version, inode, .. } => Some((*inode, !version.is_unsaved())),
        Entry::Skipped => None,
    };
    let has_copy: HashMap<_, _> = old.entries.values().filter_map(has_copy).collect();
    let paths: BTreeSet<_> = old.entries.keys().chain(new.entries.keys()).collect();
    let difference = |path: &std::path::PathBuf| {
        let [before, after] =
            [old, new].map(|tree| tree.entries.get(path).and_then(Entry::version));
        if before == after {
            return None;
        }
        // What a new grant holds is not new.
        let root = old.roots.iter().find(|root| path.starts_with(root) && path != *root)?;
        let mut is_mixed = matches!(end, End::Unknown);
        if let Some(Entry::Tracked { version, inode, born, changed, .. }) = new.entries.get(path) {
            if matches!(end, End::Died(death) if *changed > death) {
                return None;
            }
            // An older file that was moved here could not be put back where it came from.
            let is_older = born.map_or(has_copy.contains_key(inode), |born| born < since);
            is_mixed |= is_older && !version.is_folder() && has_copy.get(inode) != Some(&true);
        }
        Some(Change {
            root: root.clone(),
            path: path.clone(),
            before: before.cloned(),
            after: after.cloned(),
            is_mixed,
        })
    };
    paths.into_iter().filter_map(difference).collect()
}
