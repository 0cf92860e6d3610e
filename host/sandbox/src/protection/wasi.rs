//! Applies the protections and the deny list to plugins that use files through plain WASI.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use wasmtime::component::{Linker, Resource};
use wasmtime_wasi::filesystem::{Descriptor, WasiFilesystemView};
use wasmtime_wasi::p2::FsResult;
use wasmtime_wasi::p2::bindings::filesystem::types::{
    DescriptorFlags, DirectoryEntry, DirectoryEntryStream, ErrorCode, HostDescriptor,
    HostDirectoryEntryStream, NewTimestamp, OpenFlags, PathFlags,
};

use super::{GIT_OBEYS, Survey, TRUSTED, is_git, objection};
use crate::files::unshare;
use crate::paths::{normalised, path_of, real_path};
use crate::state::State;

/// It must be the version that wasmtime links, which the test of these protections proves.
const INTERFACE: &str = "wasi:filesystem/types@0.2.12";

type Handle = Resource<Descriptor>;
type Listing = Resource<DirectoryEntryStream>;

/// Puts a check around each WASI function that takes a path or lists a folder.
pub(crate) fn guard_wasi(linker: &mut Linker<State>) -> wasmtime::Result<()> {
    let mut types = linker.allow_shadowing(true).instance(INTERFACE)?;
    macro_rules! replace {
        ($name:expr, |$state:ident, $($argument:ident: $kind:ty),+| $work:expr) => {
            types.func_wrap_async(
                $name,
                |mut store, ($($argument,)+): ($($kind,)+)| Box::new(async move {
                    let $state = store.data_mut();
                    Ok((match $work.await {
                        Ok(value) => Ok(value),
                        Err(error) => Err(error.downcast()?),
                    },))
                }),
            )?;
        };
    }
    macro_rules! guard {
        ($name:literal, $method:ident($($argument:ident: $kind:ty),+), |$state:ident| $check:expr) => {
            replace!(concat!("[method]descriptor.", $name), |$state, $($argument: $kind),+| async {
                $check?;
                $state.filesystem().$method($($argument),+).await
            });
        };
    }
    replace!(
        "[method]descriptor.open-at",
        |state,
         at: Handle,
         follow: PathFlags,
         path: String,
         how: OpenFlags,
         access: DescriptorFlags| { state.open(at, follow, path, how, access) }
    );
    replace!("[method]descriptor.read-directory", |state, folder: Handle| state.list(folder));
    replace!("[method]directory-entry-stream.read-directory-entry", |state, listing: Listing| {
        state.next_entry(listing)
    });
    guard!("stat-at", stat_at(at: Handle, follow: PathFlags, path: String), |state| {
        state.check_reach(&at, &path, follow)
    });
    guard!("metadata-hash-at", metadata_hash_at(at: Handle, follow: PathFlags, path: String), |state| {
        state.check_reach(&at, &path, follow)
    });
    guard!("readlink-at", readlink_at(at: Handle, path: String), |state| {
        state.check_reach(&at, &path, PathFlags::empty())
    });
    guard!(
        "set-times-at",
        set_times_at(at: Handle, follow: PathFlags, path: String, read: NewTimestamp, written: NewTimestamp),
        |state| state.check_reach(&at, &path, follow)
    );
    guard!("create-directory-at", create_directory_at(at: Handle, path: String), |state| {
        state.check_entry(&at, &path, false)
    });
    guard!("remove-directory-at", remove_directory_at(at: Handle, path: String), |state| {
        state.check_entry(&at, &path, false)
    });
    guard!("unlink-file-at", unlink_file_at(at: Handle, path: String), |state| {
        state.check_entry(&at, &path, false)
    });
    guard!("symlink-at", symlink_at(at: Handle, target: String, path: String), |state| {
        state.check_entry(&at, &path, true)
    });
    guard!("rename-at", rename_at(at: Handle, old: String, to: Handle, new: String), |state| {
        state.check_naming((&at, &old), (&to, &new))
    });
    guard!(
        "link-at",
        link_at(at: Handle, follow: PathFlags, old: String, to: Handle, new: String),
        |state| state.check_naming((&at, &old), (&to, &new))
    );
    linker.allow_shadowing(false);
    Ok(())
}

impl State {
    async fn open(
        &mut self,
        at: Handle,
        follow: PathFlags,
        path: String,
        how: OpenFlags,
        access: DescriptorFlags,
    ) -> FsResult<Handle> {
        self.check_reach(&at, &path, follow)?;
        self.check_opening(&at, &path, how, access).await?;
        let opened = self.filesystem().open_at(at, follow, path, how, access).await?;
        // A running command may have bent a link since the check.
        let denied = Arc::clone(&self.access.authority.grants.denied);
        let is_denied = match self.filesystem().table.get(&opened)? {
            Descriptor::File(file) => denied.covers_open(&file.file),
            Descriptor::Dir(folder) => denied.covers_open(&folder.dir),
        };
        if is_denied {
            self.filesystem().table.delete(opened)?;
            return Err(ErrorCode::NotPermitted.into());
        }
        Ok(opened)
    }

    async fn list(&mut self, folder: Handle) -> FsResult<Listing> {
        let filters = !self.access.authority.grants.denied.is_empty();
        let path = filters.then(|| self.folder_path(&folder)).transpose()?;
        let listing = self.filesystem().read_directory(folder).await?;
        self.listed_folders.extend(path.map(|path| (listing.rep(), path)));
        Ok(listing)
    }

    /// Passes over what is denied.
    async fn next_entry(&mut self, listing: Listing) -> FsResult<Option<DirectoryEntry>> {
        loop {
            let entry =
                self.filesystem().read_directory_entry(Resource::new_borrow(listing.rep())).await?;
            let path = self.listed_folders.get(&listing.rep()).zip(entry.as_ref());
            let denied = &self.access.authority.grants.denied;
            if !path.is_some_and(|(folder, entry)| denied.names(&folder.join(&entry.name))) {
                return Ok(entry);
            }
        }
    }

    fn check_reach(&mut self, at: &Handle, path: &str, follow: PathFlags) -> FsResult<()> {
        if self.access.authority.grants.denied.is_empty() {
            return Ok(());
        }
        let written = self.folder_path(at)?.join(path);
        self.check_allowed(&normalised(&written))?;
        let real = match follow.contains(PathFlags::SYMLINK_FOLLOW) {
            true => real_path(&written)?,
            false => self.entry_path(at, path)?,
        };
        self.check_allowed(&real)
    }

    fn check_allowed(&self, path: &Path) -> FsResult<()> {
        self.access.refuse_denied(path).map_err(|_| ErrorCode::NotPermitted.into())
    }

    /// Also gives a file its own copy, if a write would reach a name outside the grants.
    async fn check_opening(
        &mut self,
        at: &Handle,
        path: &str,
        how: OpenFlags,
        access: DescriptorFlags,
    ) -> FsResult<()> {
        if !access.contains(DescriptorFlags::WRITE)
            && !how.intersects(OpenFlags::CREATE | OpenFlags::TRUNCATE)
        {
            return Ok(());
        }
        let real = real_path(&self.folder_path(at)?.join(path))?;
        self.check(&real, false)?;
        let authority = Arc::clone(&self.access.authority);
        let unshared = tokio::task::spawn_blocking(move || {
            let Some(folder) = authority.grants.folder_of(&real, true) else { return Ok(()) };
            let inside = real.strip_prefix(&folder.path).map_err(io::Error::other)?;
            let is_shared = folder.dir.symlink_metadata(inside).is_ok_and(|file| {
                file.is_file()
                    && cap_std::fs::MetadataExt::nlink(&file) > 1
                    && !Survey::of(&authority.grants).has_all_names_of(&file)
            });
            if is_shared { unshare(&folder.dir, inside) } else { Ok(()) }
        });
        Ok(unshared.await.map_err(io::Error::from)??)
    }

    fn check_naming(&mut self, old: (&Handle, &str), new: (&Handle, &str)) -> FsResult<()> {
        let old = self.entry_path(old.0, old.1)?;
        let leads_on = old.symlink_metadata().is_ok_and(|entry| !entry.is_file());
        self.check(&old, leads_on)?;
        // Under its new name, no pattern might match it.
        let grants = &self.access.authority.grants;
        if grants.denied.covers_part_of(&old, grants) {
            self.access.refuse_protected(&old, "it holds a path that the user has denied");
            return Err(ErrorCode::NotPermitted.into());
        }
        self.check_entry(new.0, new.1, leads_on)
    }

    fn check_entry(&mut self, at: &Handle, path: &str, leads_on: bool) -> FsResult<()> {
        let entry = self.entry_path(at, path)?;
        self.check(&entry, leads_on)
    }

    /// An entry `leads_on` if it is a folder or a link, with which all below it would change.
    fn check(&self, real: &Path, leads_on: bool) -> FsResult<()> {
        self.check_allowed(real)?;
        let grants = &self.access.authority.grants;
        // WASI itself refuses what no write grant covers.
        let Some(folder) = grants.folder_of(real, true) else { return Ok(()) };
        let in_git = real.strip_prefix(&folder.path).is_ok_and(|inside| inside.iter().any(is_git));
        let holds_trusted = grants.protected.iter().any(|path| path.starts_with(real));
        let cause = objection(real, folder, grants)
            .or((leads_on && in_git).then_some(GIT_OBEYS))
            .or((leads_on && holds_trusted).then_some(TRUSTED));
        cause.map_or(Ok(()), |cause| {
            self.access.refuse_protected(real, cause);
            Err(ErrorCode::NotPermitted.into())
        })
    }

    /// The real path of an entry, which may itself be a link.
    fn entry_path(&mut self, at: &Handle, path: &str) -> FsResult<PathBuf> {
        let path = self.folder_path(at)?.join(path);
        Ok(match path.parent().zip(path.file_name()) {
            Some((parent, name)) => real_path(parent)?.join(name),
            None => real_path(&path)?,
        })
    }

    fn folder_path(&mut self, handle: &Handle) -> FsResult<PathBuf> {
        let Descriptor::Dir(folder) = self.filesystem().table.get(handle)? else {
            return Err(ErrorCode::NotDirectory.into());
        };
        Ok(path_of(&folder.dir)?)
    }
}
