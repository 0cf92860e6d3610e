//! The `process` interface: grant, rules, approval, and only then a process.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, Weak};

use forgeguard_core::Need;
use forgeguard_shell::{
    Decision, Judgement, Launch, Process, Report, Scratch, Shell, Streams, may_start_shell,
};
use serde::Deserialize;

use super::{lock, milliseconds};
use crate::bindings::process::{self, Command};
use crate::confinement::Confinement;
use crate::protection::{CommandTimes, Protection};
use crate::state::State;

/// Linux takes no longer argument.
const MAX_SCRIPT_BYTES: usize = 120 << 10;
const MAX_INPUT_BYTES: usize = 1 << 20;
const MAX_PROCESSES: usize = 16;

/// The started processes whose exit has not been read.
#[derive(Default)]
pub(super) struct Processes {
    pub(super) last_id: u32,
    by_id: BTreeMap<u32, Arc<Started>>,
    pub(super) scratch_path: Option<PathBuf>,
    /// Made for the first command.
    scratch: Option<Arc<Scratch>>,
    times: CommandTimes,
}

impl Processes {
    pub(super) fn is_any_running(&self) -> bool {
        self.by_id.values().any(|started| !started.process.has_ended())
    }

    fn scratch(&mut self) -> std::io::Result<Arc<Scratch>> {
        if let Some(scratch) = &self.scratch {
            return Ok(Arc::clone(scratch));
        }
        let scratch = Arc::new(Scratch::open(self.scratch_path.clone())?);
        Ok(Arc::clone(self.scratch.insert(scratch)))
    }
}

struct Started {
    plugin: String,
    process: Process,
    protection: Weak<Protection>,
    /// For a shell: what has been typed of a command that may not have run yet.
    typed: Option<Mutex<String>>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Options {
    login: bool,
    terminal: bool,
    whole: bool,
    reason: Option<String>,
}

impl From<Report> for process::Report {
    fn from(Report { stdout, stderr, exit_code }: Report) -> Self {
        Self { stdout, stderr, exit_code }
    }
}

impl State {
    fn shell(&self) -> Result<Arc<Shell>, String> {
        self.services(Need::Run)?;
        let (authority, plugin) = (&self.access.authority, &self.access.authority.plugin);
        Err(self.access.record(match authority.shell.as_ref().filter(|_| authority.grants.may_run) {
            Some(Ok(shell)) => return Ok(Arc::clone(shell)),
            Some(Err(cause)) => format!("No command can run. The shell {cause}."),
            None => format!(
                "plugin `{plugin}` may not run commands. To allow it, the user must pass --allow-run, or \
                 add `allow_run = true` under [plugins.{plugin}]."
            ),
        }))
    }

    async fn permit(
        &mut self,
        script: &str,
        folder: Option<&Path>,
        reason: Option<String>,
    ) -> Result<(), String> {
        if script.len() > MAX_SCRIPT_BYTES || script.contains('\0') {
            return Err(format!(
                "A command has at most {} KiB, and no NUL.",
                MAX_SCRIPT_BYTES >> 10
            ));
        }
        let (shell, text) = (self.shell()?, script.to_owned());
        let judged = tokio::task::spawn_blocking(move || shell.judge(&text)).await;
        let Judgement { decision, cause } = judged.map_err(|error| error.to_string())?;
        let verdict = match decision {
            Decision::Allow => Ok(()),
            Decision::Forbid => Err(format!("This command is forbidden: {cause}.")),
            Decision::Prompt => {
                let services = self.services(Need::Run)?;
                self.off_the_clock(services.approve_command(script, folder, cause, reason)).await?
            }
        };
        verdict.map_err(|refusal| self.access.record(refusal))
    }

    /// `None` if it names none, and the usual one is not granted.
    fn folder(&self, written: &str) -> Result<Option<PathBuf>, String> {
        let grants = &self.access.authority.grants;
        if written.is_empty() && grants.workspace.is_none() {
            return Ok(std::env::current_dir()
                .ok()
                .filter(|here| grants.folder_of(here, false).is_some()));
        }
        let (folder, _) = self.access.locate(written, false)?;
        if folder.is_dir() { Ok(Some(folder)) } else { Err(format!("{written} is not a folder.")) }
    }

    async fn launch(
        &mut self,
        Command { script, folder, options }: &Command,
        is_batch: bool,
    ) -> Result<(Process, Weak<Protection>), String> {
        let shell = self.shell()?;
        if script.trim().is_empty() {
            return Err("The command is empty.".into());
        }
        let options =
            Some(options).filter(|json| !json.is_empty()).map(|json| serde_json::from_str(json));
        let Options { login, terminal, whole, reason } = options
            .transpose()
            .map_err(|error| format!("`options` is wrong: {error}."))?
            .unwrap_or_default();
        let folder = self.folder(folder)?;
        self.permit(script, folder.as_deref(), reason).await?;

        let cannot_start = |error| format!("The command cannot start: {error}.");
        let plugin_state = self.plugin_state()?;
        let scratch = shell.is_confined().then(|| lock(&plugin_state.processes).scratch());
        let scratch = scratch.transpose().map_err(cannot_start)?;
        let (grants, times) =
            (self.access.authority.grants.clone(), lock(&plugin_state.processes).times.clone());
        let confinement = self
            .off_the_clock(Confinement::survey(shell, grants, times))
            .await?
            .map_err(cannot_start)?;
        let streams = match (is_batch, terminal) {
            (true, _) => Streams::Batch,
            (false, true) => Streams::Terminal,
            (false, false) => Streams::Pipes,
        };
        let launch = Launch {
            script,
            folder: folder.as_deref(),
            login,
            streams,
            keeps_whole_output: whole,
            scratch: scratch.as_deref(),
            ..Launch::default()
        };
        let protection = confinement.protection();
        Ok((confinement.spawn(&launch, "--allow-net").map_err(cannot_start)?, protection))
    }

    fn started(&self, id: u32) -> Result<Arc<Started>, String> {
        self.shell()?;
        let started = lock(&self.plugin_state()?.processes).by_id.get(&id).cloned();
        let own = started.filter(|started| started.plugin == self.access.authority.plugin);
        own.ok_or_else(|| {
            format!("There is no session {id}. One that has ended is reported only once.")
        })
    }
}

impl process::Host for State {
    async fn run(&mut self, command: Command, timeout_ms: u32) -> Result<process::Report, String> {
        Ok(self.launch(&command, true).await?.0.read(milliseconds(timeout_ms)).await.into())
    }

    async fn start(&mut self, command: Command) -> Result<u32, String> {
        let plugin_state = self.plugin_state()?;
        {
            let by_id = &mut lock(&plugin_state.processes).by_id;
            if by_id.len() >= MAX_PROCESSES {
                let ended = by_id
                    .iter()
                    .find(|(_, started)| started.process.has_ended())
                    .map(|(&id, _)| id);
                let full = || {
                    format!(
                        "{MAX_PROCESSES} sessions are running, which is the limit. End one of {:?}.",
                        by_id.keys()
                    )
                };
                by_id.remove(&ended.ok_or_else(full)?);
            }
        }
        let (process, protection) = self.launch(&command, false).await?;
        let typed = may_start_shell(&command.script).then(Mutex::default);
        let started =
            Started { plugin: self.access.authority.plugin.clone(), process, protection, typed };
        let Processes { last_id, by_id, .. } = &mut *lock(&plugin_state.processes);
        *last_id += 1;
        by_id.insert(*last_id, Arc::new(started));
        Ok(*last_id)
    }

    async fn write(&mut self, id: u32, text: String) -> Result<(), String> {
        let started = self.started(id)?;
        if text.len() > MAX_INPUT_BYTES {
            return Err(format!("At most {} MiB can be typed at once.", MAX_INPUT_BYTES >> 20));
        }
        // Its last output, which the next read gives, says more than an error would.
        if started.process.has_ended() {
            return Ok(());
        }
        if started.protection.upgrade().is_some_and(|protection| !protection.is_intact()) {
            return Err(format!(
                "Session {id} takes no more input, because a file that it may not change, such as Git's \
                 config, has been replaced since it began. Start a new one."
            ));
        }
        if let Some(typed) = &started.typed {
            let earlier = lock(typed).clone();
            let script = format!("{earlier}{text}");
            self.permit(&script, None, None).await?;
            let mut typed = lock(typed);
            if *typed != earlier {
                return Err("Another call has typed into this session meanwhile.".into());
            }
            *typed = if forgeguard_shell::is_whole(&script) { String::new() } else { script };
        }
        started
            .process
            .write(text.as_bytes())
            .await
            .map_err(|error| format!("Cannot type into session {id}: {error}."))
    }

    async fn read(&mut self, id: u32, wait_ms: u32) -> Result<process::Report, String> {
        let report = self.started(id)?.process.read(milliseconds(wait_ms)).await;
        if report.exit_code.is_some() {
            lock(&self.plugin_state()?.processes).by_id.remove(&id);
        }
        Ok(report.into())
    }

    async fn kill(&mut self, id: u32) -> Result<(), String> {
        self.started(id).map(|started| started.process.kill())
    }

    async fn is_confined(&mut self) -> bool {
        !matches!(&self.access.authority.shell, Some(Ok(shell)) if !shell.is_confined())
    }
}
