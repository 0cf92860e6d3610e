//! What stays read-only within a write grant: what Git runs or obeys, what the next start trusts, and a
//! file's other names outside the grants.

mod command_times;
mod mounts;
mod survey;
mod wasi;

use std::ffi::OsStr;
use std::path::Path;

pub(crate) use self::command_times::CommandTimes;
pub(crate) use self::mounts::Protection;
pub(crate) use self::survey::Survey;
pub(crate) use self::wasi::guard_wasi;
use crate::Grants;
use crate::grants::Folder;

/// Within a Git directory. Each can make Git run a program, or read its config from elsewhere.
const GIT_CONTROLS: [&str; 5] =
    ["commondir", "config", "config.worktree", "hooks", "info/attributes"];

const GIT_OBEYS: &str = "Git runs or obeys it outside the sandbox";
const TRUSTED: &str = "forgeguard trusts it at its next start";

/// Some file systems ignore case.
fn is_git(name: &OsStr) -> bool {
    name.eq_ignore_ascii_case(".git")
}

/// Why `real`, a path in `folder`, may not be written, if it is protected.
pub(crate) fn objection(real: &Path, folder: &Folder, grants: &Grants) -> Option<&'static str> {
    if grants.protected.iter().any(|path| real.starts_with(path)) {
        return Some(TRUSTED);
    }
    let mut in_git = real.strip_prefix(&folder.path).ok()?.iter().skip_while(|name| !is_git(name));
    in_git.next()?;
    let rest: Vec<_> = in_git.map(OsStr::to_ascii_lowercase).collect();
    // Submodules and work trees have Git directories of their own further down.
    let is_control = |at: usize| {
        let path: std::path::PathBuf = rest[at..].iter().collect();
        GIT_CONTROLS.iter().any(|control| path.starts_with(control))
    };
    (rest.is_empty() || (0..rest.len()).any(is_control)).then_some(GIT_OBEYS)
}
