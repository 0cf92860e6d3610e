//! Notes when this process dies, which it cannot do itself. What changes after that is not a run's work.

use std::fs::File;
use std::io;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, SystemTime};

use crate::database::open_private;

/// For the witness of a process that has only just died.
const POLLS: u32 = 200;
const POLL_INTERVAL: Duration = Duration::from_millis(10);

/// A process that waits on a pipe from this one, and writes to a file when the pipe closes.
pub(super) struct Witness {
    process: Child,
    path: PathBuf,
}

impl Witness {
    pub(super) fn start(path: PathBuf) -> io::Result<Self> {
        // An earlier witness may still hold the old file.
        let _ = std::fs::remove_file(&path);
        let file = open_private(&path)?;
        file.try_lock()?;
        let mut command = Command::new("/bin/sh");
        command.args(["-c", "read -r line; echo"]).env_clear().current_dir("/").process_group(0);
        let process = command.stdin(Stdio::piped()).stdout(file).stderr(Stdio::null()).spawn()?;
        Ok(Self { process, path })
    }

    /// By the clock that stamps files. `None` if the witness has died too, as in a power cut.
    pub(super) fn time_of_death(path: &Path) -> Option<SystemTime> {
        let file = File::open(path).ok()?;
        for _ in (0..POLLS).take_while(|_| file.try_lock().is_err()) {
            std::thread::sleep(POLL_INTERVAL);
        }
        file.metadata().ok().filter(|file| file.len() > 0)?.modified().ok()
    }
}

impl Drop for Witness {
    fn drop(&mut self) {
        let _ = (self.process.kill(), self.process.wait(), std::fs::remove_file(&self.path));
    }
}
