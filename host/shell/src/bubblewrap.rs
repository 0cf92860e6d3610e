//! The sandbox: a file system of the system's programs and the grants, and no other process or network.
//!
//! Landlock would need no program, but lets a process change the mode and the times of any file that
//! its user owns, and cannot end what has left the process group.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::io::{self, Write};
use std::os::fd::{AsRawFd, OwnedFd};
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use crate::spawn::Program;
use crate::{Hidden, Launch, Mount, seccomp};

/// Where a command finds its [`Scratch`](crate::Scratch).
pub(crate) const TEMPORARY: &str = "/tmp";
/// It is another name for the temporary folder, so that nothing put there is lost.
const SHARED_MEMORY: &str = "/dev/shm";

/// What programs need to start. The rest of `/etc` and `/opt` may hold secrets.
const SYSTEM: [&str; 22] = [
    "/usr",
    "/bin",
    "/sbin",
    "/lib",
    "/lib32",
    "/lib64",
    "/etc/alternatives",
    "/etc/ld.so.cache",
    "/etc/passwd",
    "/etc/group",
    "/etc/nsswitch.conf",
    "/etc/localtime",
    "/etc/os-release",
    "/etc/hosts",
    "/etc/services",
    "/etc/protocols",
    "/etc/maven/m2.conf",
    "/etc/resolv.conf",
    "/etc/ssl/certs",
    "/etc/ca-certificates",
    "/etc/pki/ca-trust",
    "/etc/pki/tls/certs",
];

/// Debian keeps a part of each Java runtime there.
static JAVA: LazyLock<Vec<PathBuf>> = LazyLock::new(|| {
    let entries = std::fs::read_dir("/etc").into_iter().flatten().flatten();
    entries
        .filter(|entry| entry.file_name().as_encoded_bytes().starts_with(b"java"))
        .map(|entry| entry.path())
        .collect()
});

/// Bubblewrap's part of the command line.
pub(crate) fn around(
    bubblewrap: &Path,
    folder: &Path,
    &Launch { mounts, hidden, scratch, .. }: &Launch<'_>,
    network: bool,
) -> io::Result<Program> {
    let mut program = Program { folder: "/".into(), ..Program::default() };
    program.add(&[
        &bubblewrap,
        &"--unshare-all",
        &"--unshare-user",
        &"--die-with-parent",
        &"--cap-drop",
        &"ALL",
    ]);
    if network {
        program.add(&[&"--share-net"]);
    }
    for path in SYSTEM {
        // A link costs less than a mount.
        match std::fs::read_link(path) {
            Ok(target) if !path.starts_with("/etc") => program.add(&[&"--symlink", &target, &path]),
            _ => program.add(&[&"--ro-bind-try", &path, &path]),
        }
    }
    JAVA.iter().for_each(|path| program.add(&[&"--ro-bind-try", path, path]));
    // Root could otherwise change the kernel's settings, which takes no capability.
    program.add(&[&"--proc", &"/proc", &"--remount-ro", &"/proc", &"--dev", &"/dev"]);
    if let Some(scratch) = scratch {
        let tops = |base| mounts.iter().filter_map(move |mount| top_in(base, mount.path));
        let mut tops = tops(TEMPORARY).chain(tops(SHARED_MEMORY));
        if let Some(top) = tops.find(|top| scratch.has_link(top)) {
            return Err(io::Error::other(format!(
                "/tmp/{} is a link, in a grant's way",
                top.display()
            )));
        }
        for path in [TEMPORARY, SHARED_MEMORY] {
            let number = program.pass(scratch.handle.try_clone()?.into());
            program.add(&[&"--bind-fd", &number, &path]);
        }
    } else {
        program.add(&[&"--tmpfs", &TEMPORARY]);
    }
    let sealed = folders_above_grants(mounts);
    sealed.iter().for_each(|path| program.add(&[&"--tmpfs", path]));
    let mut mounts: Vec<_> = mounts.iter().collect();
    mounts.sort_by_key(|mount| mount.path);
    for Mount { path, handle, is_writable } in mounts {
        let number = program.pass(handle.try_clone_to_owned()?);
        program.add(&[&if *is_writable { "--bind-fd" } else { "--ro-bind-fd" }, &number, path]);
    }
    for Hidden { path, is_folder } in hidden {
        match is_folder {
            true => program.add(&[&"--perms", &"0000", &"--tmpfs", path, &"--remount-ro", path]),
            // This kind of mount lets no device be opened.
            false => program.add(&[&"--ro-bind", &"/dev/null", path]),
        }
    }
    sealed.iter().for_each(|path| program.add(&[&"--remount-ro", path]));

    let (filter, mut writer) = io::pipe()?;
    writer.write_all(&seccomp::filter()?)?;
    let filter = program.pass(filter.into());
    program.add(&[&"--remount-ro", &"/dev", &"--remount-ro", &"/"]);
    program.add(&[&"--seccomp", &filter, &"--chdir", &folder]);
    Ok(program)
}

/// Beside a grant in the temporary folder, a write would otherwise seem to succeed, and be lost.
fn folders_above_grants(mounts: &[Mount<'_>]) -> BTreeSet<PathBuf> {
    mounts
        .iter()
        .filter_map(|mount| Some(Path::new(TEMPORARY).join(top_in(TEMPORARY, mount.path)?)))
        .filter(|top| mounts.iter().all(|mount| !top.starts_with(mount.path)))
        .collect()
}

/// The `a` of `BASE/a/b`.
fn top_in<'a>(base: &str, path: &'a Path) -> Option<&'a Path> {
    path.strip_prefix(base).ok()?.iter().next().map(Path::new)
}

impl Program {
    pub(crate) fn add(&mut self, words: &[&dyn AsRef<OsStr>]) {
        self.words.extend(words.iter().map(|word| word.as_ref().to_owned()));
    }

    /// Returns the number under which the program finds it.
    pub(crate) fn pass(&mut self, handle: OwnedFd) -> String {
        let number = handle.as_raw_fd().to_string();
        self.handles.push(handle);
        number
    }
}
