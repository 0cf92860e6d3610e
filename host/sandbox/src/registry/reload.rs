//! The set of plugins that follows a change to the folder.

use std::path::Path;

use forgeguard_core::{Plugin, Role};

use super::{Entry, Origin, Refused, Registry, Setup};
use crate::folder::Stamp;
use crate::{Listing, LoadError};

impl Registry {
    /// Without the files that were refused.
    #[must_use]
    pub fn copy(&self) -> Self {
        Self { entries: self.entries.clone(), refused: Vec::new(), dormant: self.dormant.clone() }
    }

    /// Compiles only what has changed. A plugin keeps its name and its tools until its own file
    /// holds a good successor or is gone. One that the operator counts on outlasts its file too.
    pub async fn reloaded(&self, setup: &Setup, files: &Listing) -> Self {
        let mut next = self.copy();
        next.entries.retain(|entry| !entry.is_gone(files) || entry.is_counted_on(setup));
        let mut changed: Vec<_> = files
            .0
            .iter()
            .filter(|(path, stamp)| self.entry_of(path).is_none_or(|old| old.stamp != **stamp))
            .collect();
        // A new version may free a name or a tool that a new file wants.
        changed.sort_by_key(|(path, _)| self.entry_of(path).is_none());
        for (path, &stamp) in changed {
            match next.with_file(path, stamp, setup, files).await {
                Ok(entries) => next.entries = entries,
                Err(cause) => next.refused.push(Refused {
                    origin: Origin::File(path.clone()),
                    cause,
                    counted_on: None,
                }),
            }
        }
        for entry in &next.entries {
            let name = &entry.plugin.about().name;
            if next.refused.iter().any(|file| file.origin == entry.origin) {
                tracing::warn!("plugin `{name}` stays as it was, because its file does not load");
            } else if entry.is_gone(files) {
                tracing::warn!(
                    "plugin `{name}` stays as it was until the next start, though its file is gone"
                );
            }
        }
        next.sort();
        next
    }

    /// These entries, with the file's plugin in place of those that it succeeds.
    async fn with_file(
        &self,
        path: &Path,
        stamp: Stamp,
        setup: &Setup,
        files: &Listing,
    ) -> Result<Vec<Entry>, LoadError> {
        let (plugin, identity) = setup.compile(path).await?;
        let origin = Origin::File(path.to_owned());
        let is_namesake = |entry: &Entry| entry.plugin.about().name == plugin.about().name;
        if let Some(old) =
            self.entry_of(path).filter(|old| old.is_counted_on(setup) && !is_namesake(old))
        {
            return Err(LoadError::Renamed(old.plugin.about().name.clone()));
        }
        let mut trial = self.copy();
        trial.entries.retain(|entry| {
            entry.origin != origin && !(entry.is_gone(files) && is_namesake(entry))
        });
        trial.admit(plugin, identity, origin, stamp, setup).await?;
        Ok(trial.entries)
    }

    fn entry_of(&self, path: &Path) -> Option<&Entry> {
        self.entries.iter().find(|entry| matches!(&entry.origin, Origin::File(own) if own == path))
    }
}

impl Entry {
    fn is_gone(&self, files: &Listing) -> bool {
        matches!(&self.origin, Origin::File(path) if !files.0.contains_key(path))
    }

    /// Whether the config names it, or something would pass unguarded without it.
    fn is_counted_on(&self, setup: &Setup) -> bool {
        let about = self.plugin.about();
        setup.configs.contains_key(&about.name)
            || about
                .roles
                .iter()
                .any(|role| matches!(role, Role::Preparer | Role::Validator | Role::Filter))
    }
}
