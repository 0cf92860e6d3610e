//! Starts a program in a session of its own, with no descriptors but those that it is given.

use std::ffi::OsString;
use std::io;
use std::os::fd::{AsRawFd, BorrowedFd, OwnedFd};
use std::path::PathBuf;
use std::process::Stdio;

use rustix::io::{FdFlags, fcntl_setfd};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::process::{Child, Command};

#[derive(Default)]
pub(crate) struct Program {
    pub(crate) words: Vec<OsString>,
    pub(crate) folder: PathBuf,
    /// It inherits these, under the same numbers.
    pub(crate) handles: Vec<OwnedFd>,
}

impl Program {
    /// With `is_terminal`, its input becomes its controlling terminal.
    pub(crate) fn spawn(
        &self,
        variables: &[(OsString, OsString)],
        [stdin, stdout, stderr]: [Stdio; 3],
        is_terminal: bool,
        max_file_bytes: u64,
    ) -> io::Result<Child> {
        let mut command = Command::new(&self.words[0]);
        command.args(&self.words[1..]).current_dir(&self.folder);
        command.env_clear().envs(variables.iter().cloned());
        command.stdin(stdin).stdout(stdout).stderr(stderr);
        let inherited: Vec<_> = self.handles.iter().map(AsRawFd::as_raw_fd).collect();
        let file_bytes = Some(
            getrlimit(Resource::Fsize)
                .current
                .map_or(max_file_bytes, |own| own.min(max_file_bytes)),
        );
        #[expect(unsafe_code, reason = "the standard library has no safe form of these steps")]
        // SAFETY: between fork and exec this makes only system calls, and allocates nothing. `self`
        // keeps the descriptors open until `spawn` has returned.
        unsafe {
            command.pre_exec(move || {
                rustix::process::setsid()?;
                setrlimit(Resource::Fsize, Rlimit { current: file_bytes, maximum: file_bytes })?;
                if is_terminal {
                    rustix::process::ioctl_tiocsctty(BorrowedFd::borrow_raw(0))?;
                }
                // This program may itself have inherited some. Kernels before 5.11 refuse the call.
                #[cfg(target_os = "linux")]
                libc::syscall(libc::SYS_close_range, 3, u32::MAX, libc::CLOSE_RANGE_CLOEXEC);
                for &number in &inherited {
                    fcntl_setfd(BorrowedFd::borrow_raw(number), FdFlags::empty())?;
                }
                Ok(())
            });
        }
        command.spawn()
    }
}
