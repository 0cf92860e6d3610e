//! Which drop-ins are taken for the operator's own.

use std::path::Path;
use std::process::{Command, Stdio};

/// Which files of the plugin folder load with no pin.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Trust {
    /// All of them, since the operator has named the folder.
    All,
    /// Those that Git does not track, and that therefore came with no clone.
    Untracked,
    /// None, since a model may have written them.
    PinnedOnly,
}

impl Trust {
    /// Why `file` needs a pin, if it does. It may run Git, and so blocks.
    pub(crate) fn objection(self, file: &Path) -> Option<&'static str> {
        match self {
            Self::All => None,
            Self::PinnedOnly => Some("lies among the files that tools work on"),
            Self::Untracked => match is_tracked(file) {
                Some(false) => None,
                Some(true) => Some("is tracked by Git, and so may have come with a clone"),
                None => Some("lies in a repository, and Git cannot tell whether it is tracked"),
            },
        }
    }
}

fn is_tracked(file: &Path) -> Option<bool> {
    let file = std::path::absolute(file).ok()?;
    let folder = file.parent()?;
    let (name, folder_name) = (Path::new(file.file_name()?), Path::new(folder.file_name()?));
    // The folder may itself be a repository, or a link or a submodule in the one around it.
    let around = tracked(folder.parent()?, folder_name)?;
    let is_listed = |paths: &[String], path: &Path| {
        paths.iter().any(|listed| path.as_os_str().eq_ignore_ascii_case(listed))
    };
    Some(
        is_listed(&around, folder_name)
            || is_listed(&around, &folder_name.join(name))
            || is_listed(&tracked(folder, name)?, name),
    )
}

/// The paths at or below `name` in `folder` that Git tracks.
fn tracked(folder: &Path, name: &Path) -> Option<Vec<String>> {
    let folder = folder.canonicalize().ok()?;
    if !folder.ancestors().any(|above| above.join(".git").exists()) {
        return Some(Vec::new());
    }
    let mut git = Command::new("git");
    // The repository is not trusted, so its config must start no program.
    git.args(["-c", "core.fsmonitor=false", "-c", "safe.bareRepository=explicit", "-C"]);
    git.arg(folder).args(["ls-files", "-z", "--", &format!(":(literal,icase){}", name.to_str()?)]);
    git.env_remove("GIT_DIR").env_remove("GIT_WORK_TREE").env_remove("GIT_INDEX_FILE");
    let listing = git.stdin(Stdio::null()).output().ok().filter(|ended| ended.status.success())?;
    Some(String::from_utf8_lossy(&listing.stdout).split('\0').map(str::to_owned).collect())
}
