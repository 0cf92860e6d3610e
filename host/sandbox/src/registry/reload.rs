//! The set of plugins that follows a change to the folder.

use forgeguard_core::Plugin;

use super::{Entry, Origin, Refused, Registry, RegistryError, Setup};
use crate::Listing;

impl Registry {
    /// Compiles only what has changed, and a plugin that has not keeps its name and its tools.
    ///
    /// A plugin whose file has turned bad stays as it was. So does one that the config names when
    /// its file is gone, because the operator counts on it. After an error this set is to stay.
    pub async fn reloaded(&self, setup: &Setup, files: &Listing) -> Result<Self, RegistryError> {
        let is_current = |entry: &Entry| match &entry.origin {
            Origin::Bundled => true,
            Origin::File(path) => files.0.get(path) == Some(&entry.stamp),
        };
        let (entries, outdated): (Vec<_>, _) = self.entries.iter().cloned().partition(is_current);
        let mut next = Self { entries, refused: Vec::new() };
        for (path, &stamp) in &files.0 {
            let origin = Origin::File(path.clone());
            if next.entries.iter().any(|entry| entry.origin == origin) {
                continue;
            }
            let added = match setup.compile(path).await {
                Ok((plugin, digest)) => {
                    next.admit(plugin, digest, origin.clone(), stamp, setup).await
                }
                Err(cause) => Err(cause),
            };
            next.refused.extend(added.err().map(|cause| Refused { origin, cause }));
        }
        for old in outdated {
            let name = &old.plugin.about().name;
            let is_counted_on = setup.configs.contains_key(name);
            let has_turned_bad = next.refused.iter().any(|file| file.origin == old.origin);
            if next.name_taken(name).is_some() || !(is_counted_on || has_turned_bad) {
                continue;
            }
            match next.tool_taken(&old.plugin, &old.tools) {
                None => {
                    let cause = if has_turned_bad {
                        "its file does not load"
                    } else {
                        "the config names it"
                    };
                    tracing::warn!("plugin `{name}` stays as it was, because {cause}");
                    next.entries.push(old);
                }
                Some(cause) if is_counted_on => {
                    return Err(RegistryError { name: name.clone(), origin: old.origin, cause });
                }
                Some(_) => {}
            }
        }
        next.sort();
        Ok(next)
    }
}
