//! The folders and origins that the operator has opened to plugins.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use cap_std::fs::Dir;
use forgeguard_core::Need;
use wasmtime_wasi::{FsPerms, WasiCtxBuilder};

use crate::paths::real_path;
use crate::{DenyList, WebOrigin};

/// A granted folder. It is opened once, so nothing that later takes its place inherits the grant.
#[derive(Debug, Clone)]
pub(crate) struct Folder {
    pub(crate) path: PathBuf,
    pub(crate) dir: Arc<Dir>,
    pub(crate) is_writable: bool,
}

impl Folder {
    /// wasmtime preopens by path alone.
    fn handle(&self) -> PathBuf {
        #[cfg(target_os = "linux")]
        return format!("/proc/self/fd/{}", std::os::fd::AsRawFd::as_raw_fd(&*self.dir)).into();
        #[cfg(not(target_os = "linux"))]
        self.path.clone()
    }

    fn covers(&self, other: &Self) -> bool {
        other.path.starts_with(&self.path) && (self.is_writable || !other.is_writable)
    }
}

/// What a plugin may reach. The default is nothing.
#[derive(Debug, Clone, Default)]
pub struct Grants {
    /// Where relative paths start, if not in the working directory.
    pub(crate) workspace: Option<PathBuf>,
    /// None covers another, so the innermost one around a path allows the most.
    pub(crate) folders: Vec<Folder>,
    /// The real paths that stay read-only, even in a writable folder.
    pub(crate) protected: Vec<PathBuf>,
    /// What is out of reach, whatever the folders say.
    pub denied: Arc<DenyList>,
    pub(crate) origins: Vec<WebOrigin>,
    /// Further ones, which only its commands reach.
    pub(crate) command_origins: Vec<WebOrigin>,
    /// Shell commands.
    pub may_run: bool,
    /// The machine's network for those, whatever their settings say.
    pub runs_online: bool,
}

impl Grants {
    /// Grants reading `path`, and makes relative paths start there.
    pub fn set_workspace(&mut self, path: &Path) -> io::Result<()> {
        self.workspace = Some(path.canonicalize()?);
        self.add_folder(path, false)
    }

    /// Grants a folder and all below it.
    pub fn add_folder(&mut self, path: &Path, is_writable: bool) -> io::Result<()> {
        let path = path.canonicalize()?;
        if path.starts_with("/proc") || path.parent().is_none() {
            return Err(io::Error::other(
                "through /proc it would expose this program's memory and keys",
            ));
        }
        let dir = Arc::new(Dir::open_ambient_dir(&path, cap_std::ambient_authority())?);
        self.insert(Folder { path, dir, is_writable });
        Ok(())
    }

    /// Keeps `path`, and all below it, from being changed through any of the folders. It need not exist.
    pub fn protect(&mut self, path: &Path) -> io::Result<()> {
        let written = std::path::absolute(path)?;
        // A link on the way could be bent to lead elsewhere.
        for link in written.ancestors().filter(|step| step.is_symlink()) {
            if let Some((folder, name)) = link.parent().zip(link.file_name()) {
                self.protected.push(real_path(folder)?.join(name));
            }
        }
        self.protected.push(real_path(&written)?);
        Ok(())
    }

    /// Grants HTTP requests.
    pub fn add_origin(&mut self, origin: WebOrigin) {
        self.origins.push(origin);
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.folders.is_empty() && self.origins.is_empty() && !self.may_run
    }

    /// Whether a plugin could change or create `path`, or something in it.
    pub fn lets_change(&self, path: &Path) -> bool {
        let Ok(written) = std::path::absolute(path) else { return false };
        // A link on the way can be bent as well as its target can be changed.
        let steps = written
            .ancestors()
            .filter_map(|step| Some(real_path(step.parent()?).ok()?.join(step.file_name()?)));
        let real = real_path(&written).unwrap_or_else(|_| written.clone());
        let steps: Vec<_> = steps.collect();
        self.folders.iter().filter(|folder| folder.is_writable).any(
            |Folder { path: granted, .. }| {
                real.starts_with(granted)
                    || granted.starts_with(&real)
                    || steps.iter().any(|step| step.starts_with(granted) && step != granted)
            },
        )
    }

    /// Whether `path` is in the workspace.
    pub fn is_in_workspace(&self, path: &Path) -> bool {
        let real = [
            path.parent().filter(|parent| *parent != Path::new("")).unwrap_or(Path::new(".")),
            path,
        ]
        .map(Path::canonicalize);
        self.workspace
            .iter()
            .any(|workspace| real.iter().flatten().any(|path| path.starts_with(workspace)))
    }

    /// These and `more` together, less what these deny.
    #[must_use]
    pub fn and(mut self, more: &Self) -> Self {
        more.folders.iter().for_each(|folder| self.insert(folder.clone()));
        self.origins.extend_from_slice(&more.origins);
        self.command_origins.extend_from_slice(&more.command_origins);
        self.protected.extend_from_slice(&more.protected);
        (self.may_run, self.runs_online) =
            (self.may_run || more.may_run, self.runs_online || more.runs_online);
        self
    }

    /// Where relative paths start, if any folder is granted.
    pub fn base(&self) -> Option<PathBuf> {
        let base = self.workspace.clone().or_else(|| std::env::current_dir().ok());
        base.filter(|_| !self.folders.is_empty())
    }

    /// `path` from the workspace.
    pub fn resolve(&self, path: &Path) -> PathBuf {
        self.workspace.as_deref().unwrap_or(Path::new("")).join(path)
    }

    /// The real paths of the folders that may be written, or of those that may only be read.
    pub fn paths(&self, writable: bool) -> Vec<PathBuf> {
        let such = self.folders.iter().filter(|folder| folder.is_writable == writable);
        such.map(|folder| folder.path.clone()).collect()
    }

    pub(crate) fn for_needs(&self, needs: &[Need]) -> Self {
        let (workspace, protected) = (self.workspace.clone(), self.protected.clone());
        let mut needed =
            Self { workspace, protected, denied: Arc::clone(&self.denied), ..Self::default() };
        let writes = Need::Write.is_among(needs);
        for folder in self.folders.iter().filter(|_| Need::Read.is_among(needs)) {
            needed.insert(Folder { is_writable: folder.is_writable && writes, ..folder.clone() });
        }
        if needs.contains(&Need::Net) {
            needed.origins.clone_from(&self.origins);
        }
        if needs.contains(&Need::Run) {
            needed.command_origins.clone_from(&self.origins);
            (needed.may_run, needed.runs_online) = (self.may_run, self.runs_online);
        }
        needed
    }

    /// The flag for `need`, if nothing meets it.
    pub(crate) fn missing(&self, need: Need) -> Option<&'static str> {
        match need {
            Need::Read => self.folders.is_empty().then_some("--workspace or --allow-read"),
            Need::Write => {
                (!self.folders.iter().any(|folder| folder.is_writable)).then_some("--allow-write")
            }
            Need::Net => self.origins.is_empty().then_some("--allow-net"),
            Need::Run => (!self.may_run).then_some("--allow-run"),
            Need::Session | Need::Catalog | Need::Mcp | Need::Tools | Need::Conversation => None,
        }
    }

    /// The folder through which `path`, which is real, may be used so.
    pub(crate) fn folder_of(&self, path: &Path, for_writing: bool) -> Option<&Folder> {
        self.folders
            .iter()
            .find(|folder| path.starts_with(&folder.path) && (folder.is_writable || !for_writing))
    }

    pub(crate) fn preopen(&self, context: &mut WasiCtxBuilder, may_write: bool) {
        for folder in &self.folders {
            let permissions = if folder.is_writable && may_write {
                FsPerms::ReadWrite
            } else {
                FsPerms::ReadOnly
            };
            if let Err(error) =
                context.preopened_dir(folder.handle(), folder.path.to_string_lossy(), permissions)
            {
                tracing::warn!("cannot open the granted folder {}: {error}", folder.path.display());
            }
        }
        if let Some(workspace) = self.workspace.as_ref().filter(|_| !self.folders.is_empty()) {
            context.initial_cwd(workspace.to_string_lossy());
        }
    }

    fn insert(&mut self, folder: Folder) {
        if !self.folders.iter().any(|other| other.covers(&folder)) {
            self.folders.retain(|other| !folder.covers(other));
            self.folders.push(folder);
        }
    }
}
