//! Judges shell commands, and runs them confined by the operating system.
//!
//! A [`Shell`] holds the operator's [`Settings`]. [`Shell::judge`] applies the rules, which guard
//! against mistakes. The wall is the sandbox that [`Shell::spawn`] builds around each [`Process`].

mod bubblewrap;
mod doorway;
mod file_clock;
mod limits;
mod output;
mod policy;
mod process;
mod scratch;
mod script;
mod seccomp;
mod spawn;

use std::ffi::OsString;
use std::io;
use std::num::NonZeroU32;
use std::os::fd::BorrowedFd;
use std::path::{Path, PathBuf};
use std::time::Duration;

use serde::Deserialize;

use self::doorway::Doorway;
pub use self::file_clock::file_time;
use self::limits::Limits;
pub use self::policy::{Decision, Judgement};
use self::policy::{Policy, Rule};
pub use self::process::{Process, Reader, Remarks, Report, Writer};
pub use self::scratch::Scratch;
pub use self::script::{is_whole, may_start_shell};
use self::spawn::Program;

/// Programs are never looked for in the operator's `PATH`, which may lead into a workspace.
const SYSTEM_PATH: &str = "/usr/local/bin:/usr/bin:/bin";
/// Nobody is there to page through output or to see colours.
const VARIABLES: [(&str, &str); 5] = [
    ("PATH", SYSTEM_PATH),
    ("LANG", "C.UTF-8"),
    ("TERM", "dumb"),
    ("PAGER", "cat"),
    ("NO_COLOR", "1"),
];
const PROBE_TIMEOUT: Duration = Duration::from_secs(20);

/// `[shell]`.
#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Settings {
    rules: Vec<Rule>,
    unmatched: Option<Decision>,
    /// Whether processes have the machine's network.
    network: bool,
    /// The variables to pass on.
    env: Vec<String>,
    max_memory_mib: Option<NonZeroU32>,
    max_processes: Option<NonZeroU32>,
    max_file_mib: Option<NonZeroU32>,
    /// The program, if it is not in the system's folders.
    pub bubblewrap: Option<PathBuf>,
}

impl Settings {
    /// With only the sandbox's program and the limits, for a process that is no command of a model's.
    #[must_use]
    pub fn bare(&self) -> Self {
        Self { network: false, env: Vec::new(), ..self.clone() }
    }

    /// Whether it says which commands may run.
    pub fn has_rules(&self) -> bool {
        !self.rules.is_empty() || self.unmatched.is_some()
    }
}

/// A granted folder, by the handle that was opened when it was granted.
pub struct Mount<'a> {
    /// Where it appears.
    pub path: &'a Path,
    /// What appears there.
    pub handle: BorrowedFd<'a>,
    /// Whether the process may change it.
    pub is_writable: bool,
}

/// A path within the mounts that the process can neither open nor remove.
pub struct Hidden<'a> {
    /// Where it is.
    pub path: &'a Path,
    /// Whether it is a folder.
    pub is_folder: bool,
}

/// What a process reads and writes.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Streams {
    /// No input, and two outputs.
    #[default]
    Batch,
    /// An input, and one output.
    Pipes,
    /// The same as a terminal.
    Terminal,
    /// An input and an output that [`Process::pipes`] hands over, and an output for errors.
    Protocol,
}

/// A command that has been approved.
#[derive(Default)]
pub struct Launch<'a> {
    /// For the shell.
    pub script: &'a str,
    /// Where it starts. By default, in its temporary folder.
    pub folder: Option<&'a Path>,
    /// Whether the shell reads its start-up files.
    pub login: bool,
    /// What it reads and writes.
    pub streams: Streams,
    /// Whether far more of its output is kept, for a program that needs all of it.
    pub keeps_whole_output: bool,
    /// All that it may reach besides the system's programs. Of two at one path, the later counts.
    pub mounts: &'a [Mount<'a>],
    /// What it may not reach within those.
    pub hidden: &'a [Hidden<'a>],
    /// Its `/tmp`. Without one, that is empty and goes with the command.
    pub scratch: Option<&'a Scratch>,
    /// Whether it has the network, whatever the settings say.
    pub network: bool,
    /// A port to listen on in its own network, which it must have. [`Process::listener`] gives the socket.
    pub port: Option<u16>,
    /// Added to its environment.
    pub variables: &'a [(OsString, OsString)],
}

/// Runs commands as the operator has set it up.
pub struct Shell {
    policy: Policy,
    /// `None` if the operator has opted out.
    bubblewrap: Option<PathBuf>,
    network: bool,
    limits: Limits,
    variables: Vec<(OsString, OsString)>,
}

impl Shell {
    /// The error says why no command can be confined here.
    pub async fn new(settings: Settings, is_confined: bool) -> Result<Self, String> {
        let limits =
            Limits::new(settings.max_memory_mib, settings.max_processes, settings.max_file_mib);
        let Settings { rules, unmatched, network, env, bubblewrap, .. } = settings;
        let bubblewrap = match bubblewrap.or_else(|| system_program("bwrap")) {
            None if is_confined => return Err("bubblewrap is not installed".into()),
            program => program.filter(|_| is_confined),
        };
        let home = std::env::var_os("HOME").filter(|_| !is_confined);
        let mut variables = Vec::from(VARIABLES.map(|(name, value)| (name.into(), value.into())));
        variables.push(("HOME".into(), home.unwrap_or(bubblewrap::TEMPORARY.into())));
        let passed = |name: String| std::env::var_os(&name).map(|value| (name.into(), value));
        variables.extend(env.into_iter().filter_map(passed));
        let policy = Policy::new(rules, unmatched.unwrap_or(Decision::Prompt));
        let shell = Self { policy, bubblewrap, network, limits, variables };
        if is_confined {
            shell.probe().await.map_err(|cause| format!("bubblewrap does not work ({cause})"))?;
        }
        Ok(shell)
    }

    /// False if the operator has opted out.
    pub fn is_confined(&self) -> bool {
        self.bubblewrap.is_some()
    }

    /// Whether commands have the machine's network, whatever their grants say.
    pub fn is_online(&self) -> bool {
        self.network || !self.is_confined()
    }

    /// The strictest decision on any command of `script`.
    pub fn judge(&self, script: &str) -> Judgement {
        self.policy.judge(script)
    }

    /// Starts it, in a session of its own.
    pub fn spawn(&self, launch: &Launch<'_>) -> io::Result<Process> {
        let shell = system_program("bash").unwrap_or("/bin/sh".into());
        let flag = if launch.login { "-lc" } else { "-c" };
        let words = [shell.as_os_str(), flag.as_ref(), "--".as_ref(), launch.script.as_ref()];
        let folder = launch.folder.unwrap_or(Path::new(bubblewrap::TEMPORARY));
        let mut program = match &self.bubblewrap {
            Some(program) => {
                bubblewrap::around(program, folder, launch, self.network || launch.network)?
            }
            None => Program { folder: folder.to_owned(), ..Program::default() },
        };
        let doorway = launch.port.map(|port| Doorway::plan(&mut program, port)).transpose()?;
        if self.is_confined() {
            program.add(&[&"--"]);
            self.limits
                .backstop()
                .inspect(|backstop| program.add(&[&shell, &"-c", backstop, &"sh"]));
        }
        program.words.extend(words.map(OsString::from));
        let mut process = Process::start(
            program,
            &[&self.variables, launch.variables].concat(),
            self.limits,
            launch,
        )?;
        process.listener = doorway.as_ref().map(Doorway::open).transpose()?;
        Ok(process)
    }

    async fn probe(&self) -> Result<(), String> {
        let launch = Launch { script: ":", ..Launch::default() };
        let process = self.spawn(&launch).map_err(|error| error.to_string())?;
        match process.read(PROBE_TIMEOUT).await {
            Report { exit_code: Some(0), .. } => Ok(()),
            Report { stderr, .. } => {
                Err(stderr.lines().next().unwrap_or("it did not say why").to_owned())
            }
        }
    }
}

fn system_program(name: &str) -> Option<PathBuf> {
    std::env::split_paths(SYSTEM_PATH).map(|folder| folder.join(name)).find(|path| path.is_file())
}
