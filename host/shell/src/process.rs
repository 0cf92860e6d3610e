//! A running command, with all that it starts.

use std::ffi::OsString;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::process::ExitStatusExt;
use std::process::Stdio;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use rustix::process::{Pid, Signal, kill_process_group};
use rustix::termios::{LocalModes, tcgetattr};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::unix::pipe;
use tokio::process::Child;
use tokio::sync::watch;
use tokio::task::JoinSet;

use crate::file_clock::pass_earlier_files;
use crate::limits::Limits;
use crate::output::Output;
use crate::spawn::Program;
use crate::{Launch, Streams};

const TERMINAL_ROWS: u16 = 24;
const TERMINAL_COLUMNS: u16 = 120;
/// A terminal that hands over whole lines drops what a line has beyond this.
const MAX_TERMINAL_LINE_BYTES: usize = 4095;
/// For the output to end after the process has. Only what escaped an unconfined group delays it.
const DRAIN_TIMEOUT: Duration = Duration::from_millis(500);
const WRITE_TIMEOUT: Duration = Duration::from_secs(5);

/// An output of a process.
pub type Reader = Box<dyn AsyncRead + Send + Sync + Unpin>;
/// Its input.
pub type Writer = Box<dyn AsyncWrite + Send + Sync + Unpin>;

/// What a process has done since it was last read.
#[derive(Debug)]
pub struct Report {
    /// Its output.
    pub stdout: String,
    /// Empty unless it runs as a batch.
    pub stderr: String,
    /// `None` while it runs. 128 + N after signal N, as in a shell.
    pub exit_code: Option<i32>,
}

/// Dropping it kills the process group.
pub struct Process {
    /// For the connections to the port of its [`Launch`].
    pub listener: Option<std::net::TcpListener>,
    /// Its output and its input, if it speaks a protocol.
    pub pipes: Option<(Reader, Writer)>,
    shared: Arc<Mutex<Shared>>,
    input: tokio::sync::Mutex<Option<Writer>>,
    /// Our end of its terminal, if it has one.
    terminal: Option<OwnedFd>,
    exit_code: watch::Receiver<Option<i32>>,
}

/// Adds lines of ours to a process's errors.
#[derive(Clone)]
pub struct Remarks(Arc<Mutex<Shared>>);

impl Remarks {
    /// Adds one.
    pub fn add(&self, text: &str) {
        lock(&self.0).remark(text);
    }
}

/// Our ends of a process's streams.
struct Ends {
    input: Option<Writer>,
    outputs: Vec<Reader>,
    terminal: Option<OwnedFd>,
}
struct Shared {
    /// Gone once killed, since the number may then go to another.
    group: Option<Pid>,
    outputs: [Output; 2],
    /// The place in `outputs` of the one with its errors.
    errors: usize,
    /// Dropped once the process has ended. `None` from then on.
    kept: Option<Vec<Box<dyn Send>>>,
}

fn lock(shared: &Mutex<Shared>) -> MutexGuard<'_, Shared> {
    shared.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Shared {
    /// Adds a line of ours to its errors.
    fn remark(&mut self, text: &str) {
        self.outputs[self.errors].push(format!("\n[{text}]\n").as_bytes());
    }
}

fn kill(shared: &Mutex<Shared>) {
    if let Some(group) = lock(shared).group.take() {
        // The only failure is that nothing is left of it.
        let _ = kill_process_group(group, Signal::KILL);
    }
}

impl Process {
    pub(crate) fn start(
        program: Program,
        variables: &[(OsString, OsString)],
        limits: Limits,
        &Launch { streams, keeps_whole_output, .. }: &Launch<'_>,
    ) -> io::Result<Self> {
        let (theirs, Ends { mut input, mut outputs, terminal }) = connect(streams)?;
        let pipes =
            input.take_if(|_| streams == Streams::Protocol).map(|input| (outputs.remove(0), input));
        let child =
            program.spawn(variables, theirs, streams == Streams::Terminal, limits.file_bytes)?;
        let group = child.id().and_then(|id| Pid::from_raw(id.try_into().ok()?));
        let buffers = [keeps_whole_output; 2].map(Output::new);
        let shared = Arc::new(Mutex::new(Shared {
            group,
            outputs: buffers,
            errors: outputs.len() - 1,
            kept: Some(Vec::new()),
        }));
        let (ended, exit_code) = watch::channel(None);
        tokio::spawn(supervise(child, outputs, limits, Arc::clone(&shared), ended));
        Ok(Self { listener: None, pipes, shared, input: input.into(), terminal, exit_code })
    }

    /// Drops `value` when the process has ended and [`file_time`](crate::file_time) has passed its files, before the
    /// end is reported.
    pub fn keep_until_end(&self, value: impl Send + 'static) {
        if let Some(kept) = &mut lock(&self.shared).kept {
            kept.push(Box::new(value));
        }
    }

    /// For telling its reader what it cannot know itself.
    pub fn remarks(&self) -> Remarks {
        Remarks(Arc::clone(&self.shared))
    }

    /// Waits until it ends, or for `patience`.
    pub async fn read(&self, patience: Duration) -> Report {
        let mut exit_code = self.exit_code.clone();
        let _ = tokio::time::timeout(patience, exit_code.wait_for(Option::is_some)).await;
        let exit_code = *exit_code.borrow();
        let [stdout, stderr] =
            lock(&self.shared).outputs.each_mut().map(|output| output.take(exit_code.is_some()));
        Report { stdout, stderr, exit_code }
    }

    /// Whether it has ended.
    pub fn has_ended(&self) -> bool {
        self.exit_code.borrow().is_some()
    }

    /// Gives up if it does not read.
    pub async fn write(&self, bytes: &[u8]) -> io::Result<()> {
        let modes = self.terminal.as_ref().map(tcgetattr).transpose()?;
        if modes.is_some_and(|modes| modes.local_modes.contains(LocalModes::ICANON))
            && bytes
                .split(|byte| b"\r\n".contains(byte))
                .any(|line| line.len() > MAX_TERMINAL_LINE_BYTES)
        {
            return Err(io::Error::other(
                "its terminal would cut a line of 4 KiB or more, so nothing was typed",
            ));
        }
        let mut input = self.input.lock().await;
        let input = input.as_mut().ok_or(io::ErrorKind::BrokenPipe)?;
        let written = tokio::time::timeout(WRITE_TIMEOUT, input.write_all(bytes)).await;
        written.map_err(|_| {
            io::Error::other("it has stopped reading, perhaps in the middle of this")
        })?
    }

    /// Kills it and all that it has started.
    pub fn kill(&self) {
        kill(&self.shared);
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.kill();
    }
}

/// The process's ends of its streams, and ours.
fn connect(streams: Streams) -> io::Result<([Stdio; 3], Ends)> {
    let output = || {
        let (ours, theirs) = io::pipe()?;
        io::Result::Ok((
            Box::new(pipe::Receiver::from_owned_fd(ours.into())?) as Reader,
            OwnedFd::from(theirs),
        ))
    };
    Ok(match streams {
        Streams::Batch => {
            let [(out, their_out), (errors, their_errors)] = [output()?, output()?];
            let ends = Ends { input: None, outputs: vec![out, errors], terminal: None };
            ([Stdio::null(), their_out.into(), their_errors.into()], ends)
        }
        Streams::Pipes => {
            let ((out, their_out), (their_input, input)) = (output()?, io::pipe()?);
            let input = Box::new(pipe::Sender::from_owned_fd(input.into())?);
            (
                [their_input.into(), their_out.try_clone()?.into(), their_out.into()],
                Ends { input: Some(input), outputs: vec![out], terminal: None },
            )
        }
        Streams::Protocol => {
            let ([(out, their_out), (errors, their_errors)], (their_input, input)) =
                ([output()?, output()?], io::pipe()?);
            let input = Box::new(pipe::Sender::from_owned_fd(input.into())?);
            let ends = Ends { input: Some(input), outputs: vec![out, errors], terminal: None };
            ([their_input.into(), their_out.into(), their_errors.into()], ends)
        }
        Streams::Terminal => {
            let (ours, theirs) = pty_process::open().map_err(io::Error::other)?;
            ours.resize(pty_process::Size::new(TERMINAL_ROWS, TERMINAL_COLUMNS))
                .map_err(io::Error::other)?;
            let end = || theirs.as_fd().try_clone_to_owned().map(Stdio::from);
            let terminal = Some(ours.as_fd().try_clone_to_owned()?);
            let (out, input) = ours.into_split();
            let ends =
                Ends { input: Some(Box::new(input)), outputs: vec![Box::new(out)], terminal };
            ([end()?, end()?, end()?], ends)
        }
    })
}

async fn supervise(
    mut child: Child,
    outputs: Vec<Reader>,
    limits: Limits,
    shared: Arc<Mutex<Shared>>,
    ended: watch::Sender<Option<i32>>,
) {
    let mut readers = JoinSet::new();
    for (at, mut output) in outputs.into_iter().enumerate() {
        let shared = Arc::clone(&shared);
        readers.spawn(async move {
            let mut buffer = vec![0; 32 << 10];
            // A terminal's end is an error.
            while let Ok(count @ 1..) = output.read(&mut buffer).await {
                lock(&shared).outputs[at].push(&buffer[..count]);
            }
        });
    }
    let exceeded = limits.exceeded(child.id().unwrap_or_default());
    let excess = tokio::select! {
        _ = child.wait() => None,
        excess = exceeded => Some(excess),
    };
    kill(&shared);
    let status = child.wait().await.ok();
    let _ = tokio::time::timeout(DRAIN_TIMEOUT, readers.join_all()).await;
    excess.inspect(|excess| lock(&shared).remark(excess));
    pass_earlier_files().await;
    lock(&shared).kept = None;
    let code =
        status.and_then(|status| status.code().or(status.signal().map(|signal| 128 + signal)));
    if code == Some(128 + Signal::XFSZ.as_raw()) {
        lock(&shared).remark(&format!(
            "A file may have at most {} MiB. The user can raise `max_file_mib` under [shell].",
            limits.file_bytes >> 20
        ));
    }
    ended.send_replace(Some(code.unwrap_or(-1)));
}
