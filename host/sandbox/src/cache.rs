//! Keeps compiled plugins on disk. wasmtime's own cache neither notices damage nor says why it fails.
//!
//! An entry is native code followed by its SHA-256, and is named after the component and the compiler.

use std::fs::{self, DirBuilder, File, Metadata};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::{self, Read, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::sync::Once;
use std::time::SystemTime;

use sha2::{Digest, Sha256};
use wasmtime::Engine;
use wasmtime::component::Component;

use crate::digest;

/// Beyond it, the entries that were used longest ago are removed.
const MAX_BYTES: u64 = 512 << 20;
const EXTENSION: &str = "cwasm";

pub(crate) struct CodeCache {
    folder: PathBuf,
    /// Each kind of trouble is told once, and not for every plugin.
    damage: Once,
    failure: Once,
}

impl CodeCache {
    pub(crate) fn new(folder: &Path) -> Self {
        Self { folder: folder.to_owned(), damage: Once::new(), failure: Once::new() }
    }

    /// Whatever is wrong with the cache costs only the time to compile.
    pub(crate) fn load(
        &self,
        engine: &Engine,
        wasm: &[u8],
        compile: impl FnOnce() -> wasmtime::Result<Component>,
    ) -> wasmtime::Result<Component> {
        let mut compiler = DefaultHasher::new();
        engine.precompile_compatibility_hash().hash(&mut compiler);
        let name = format!("{}-{:016x}.{EXTENSION}", digest(wasm), compiler.finish());
        let (path, folder) = (self.folder.join(name), self.folder.display());
        let readiness = self.prepare();
        if readiness.is_ok()
            && let Ok(entry) = read_own(&path)
        {
            if let Some(component) = revive(engine, &entry) {
                // A read-only cache is used as it is.
                let _ = File::open(&path).and_then(|file| file.set_modified(SystemTime::now()));
                return Ok(component);
            }
            self.damage.call_once(|| {
                tracing::warn!("the cache in {folder} is damaged, so plugins are compiled again");
            });
        }
        let component = compile()?;
        if let Err(error) = readiness.and_then(|()| self.store(&path, &component)) {
            self.failure.call_once(|| {
                tracing::warn!(
                    "plugins will be compiled at every start: cannot use {folder}: {error}; \
                     --cache-dir names another folder"
                );
            });
        }
        Ok(component)
    }

    fn prepare(&self) -> io::Result<()> {
        DirBuilder::new().recursive(true).mode(0o700).create(&self.folder)?;
        require_own(&self.folder.metadata()?)
    }

    fn store(&self, path: &Path, component: &Component) -> io::Result<()> {
        let code = &component.serialize().map_err(|error| io::Error::other(error.to_string()))?;
        evict(&self.folder, MAX_BYTES.saturating_sub(code.len() as u64))?;
        // One that a crash leaves behind is evicted like any entry.
        let mut file =
            tempfile::NamedTempFile::with_suffix_in(format!(".{EXTENSION}"), &self.folder)?;
        file.as_file_mut().write_all(code)?;
        file.as_file_mut().write_all(&Sha256::digest(code))?;
        file.persist(path).map(drop).map_err(|error| error.error)
    }
}

/// Whoever can write to the cache can run code as this user.
fn require_own(metadata: &Metadata) -> io::Result<()> {
    let is_trusted = [0, rustix::process::geteuid().as_raw()].contains(&metadata.uid());
    if is_trusted && metadata.mode() & 0o022 == 0 {
        return Ok(());
    }
    Err(io::Error::other("other users can write there"))
}

/// The folder may once have been open to others.
fn read_own(path: &Path) -> io::Result<Vec<u8>> {
    let (mut file, mut entry) = (File::open(path)?, Vec::new());
    require_own(&file.metadata()?)?;
    file.read_to_end(&mut entry)?;
    Ok(entry)
}

fn revive(engine: &Engine, entry: &[u8]) -> Option<Component> {
    let (code, checksum) = entry.split_last_chunk::<32>()?;
    if Sha256::digest(code) != *checksum {
        return None;
    }
    #[expect(unsafe_code, reason = "loading native code cannot be safe")]
    // SAFETY: the checksum shows that these are bytes which `serialize` returned, and `read_own` that
    // nobody else has put them there.
    unsafe { Component::deserialize(engine, code) }.ok()
}

fn evict(folder: &Path, mut room: u64) -> io::Result<()> {
    let stamp = |path: PathBuf| {
        let metadata =
            path.metadata().ok().filter(|_| path.extension() == Some(EXTENSION.as_ref()))?;
        Some((metadata.modified().ok()?, metadata.len(), path))
    };
    let mut entries: Vec<_> =
        fs::read_dir(folder)?.filter_map(|entry| stamp(entry.ok()?.path())).collect();
    entries.sort();
    for (_, size, path) in entries.into_iter().rev() {
        if size > room {
            // Another process may have been quicker.
            let _ = fs::remove_file(path);
        }
        room = room.saturating_sub(size);
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    #[test]
    fn a_full_cache_loses_the_entries_used_longest_ago_and_no_other_file() {
        let folder = tempfile::tempdir().unwrap();
        let names = ["notes.txt", "old.cwasm", "new.cwasm", "newest.cwasm"];
        for (name, seconds) in names.into_iter().zip(1..) {
            let file = File::create(folder.path().join(name)).unwrap();
            file.set_len(MAX_BYTES / 2).unwrap();
            file.set_modified(SystemTime::UNIX_EPOCH + Duration::from_secs(seconds)).unwrap();
        }
        evict(folder.path(), MAX_BYTES).unwrap();
        assert_eq!(names.map(|name| folder.path().join(name).exists()), [true, false, true, true]);
    }
}
