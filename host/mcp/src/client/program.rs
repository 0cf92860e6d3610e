//! The process of a server that has a `command`.

use std::ffi::OsString;
use std::io;
use std::path::Path;
use std::process::Stdio;
use std::sync::Arc;

use forgeguard_sandbox::Enclosure;
use forgeguard_shell::{Process, Reader, Writer};
use rustix::process::{Pid, Signal, kill_process_group};
use tokio::io::AsyncReadExt;
use tokio::process::{Child, ChildStderr, Command};
use tokio::sync::watch;

use super::PATIENCE;
use super::connection::Listing;

/// All that a server outside the sandbox inherits, besides what its settings name.
const INHERITED: [&str; 7] = ["HOME", "LANG", "LOGNAME", "PATH", "SHELL", "TMPDIR", "USER"];

type Pipes = (Reader, Writer);

/// Dropping it ends it, and all that it has started.
pub(super) enum Program {
    Trusted(Trusted),
    Confined(Process, Arc<Listing>),
}

pub(super) struct Trusted {
    child: Option<Child>,
    last_printed: watch::Receiver<String>,
}

impl Program {
    /// The error goes on from the server's name.
    pub(super) async fn start(
        path: &Path,
        listing: &Arc<Listing>,
    ) -> Result<(Self, Pipes), String> {
        let started = match &listing.enclosure {
            Some(enclosure) => Self::confined(path, listing, enclosure).await,
            None if listing.settings.sandbox => Err(io::Error::other("it has no sandbox")),
            None => Self::trusted(path, listing),
        };
        let started = started
            .and_then(|(program, pipes)| Ok((program, pipes.ok_or(io::ErrorKind::BrokenPipe)?)));
        started.map_err(|error| format!("cannot run {}: {error}", path.display()))
    }

    fn trusted(path: &Path, listing: &Arc<Listing>) -> io::Result<(Self, Option<Pipes>)> {
        let mut command = Command::new(path);
        command
            .args(&listing.settings.args)
            .process_group(0)
            .env_clear()
            .envs(variables(&INHERITED, listing));
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        if let Some(folder) = &listing.settings.cwd {
            command.current_dir(folder);
        }
        let (mut child, (printed, last_printed)) =
            (command.spawn()?, watch::channel(String::new()));
        child.stderr.take().map(|log| tokio::spawn(follow(Arc::clone(listing), log, printed)));
        let pipes = child.stdout.take().zip(child.stdin.take());
        let pipes =
            pipes.map(|(output, input)| (Box::new(output) as Reader, Box::new(input) as Writer));
        Ok((Self::Trusted(Trusted { child: Some(child), last_printed }), pipes))
    }

    async fn confined(
        path: &Path,
        listing: &Arc<Listing>,
        enclosure: &Enclosure,
    ) -> io::Result<(Self, Option<Pipes>)> {
        // A bare name is looked for in the sandbox.
        let path = if path.components().count() > 1 {
            std::path::absolute(path)?
        } else {
            path.to_owned()
        };
        let program = path.to_string_lossy();
        let words = ["exec", "--", &program]
            .into_iter()
            .chain(listing.settings.args.iter().map(String::as_str));
        let script = shlex::try_join(words).map_err(io::Error::other)?;
        let folder = listing.settings.cwd.as_deref().map(Path::canonicalize).transpose()?;
        let setting = format!("`allow_net` under [mcp_servers.{}]", listing.name);
        let mut process =
            enclosure.start(&script, folder.as_deref(), &variables(&[], listing), &setting).await?;
        let pipes = process.pipes.take();
        Ok((Self::Confined(process, Arc::clone(listing)), pipes))
    }

    pub(super) async fn last_words(self) -> String {
        let advice = match self {
            Self::Confined(..) => {
                "; in its sandbox it sees only the system's programs and its own grants"
            }
            Self::Trusted(_) => "",
        };
        let printed = match self {
            Self::Trusted(program) => {
                let mut printed = program.last_printed.clone();
                drop(program);
                let _ = tokio::time::timeout(PATIENCE, printed.wait_for(|_| false)).await;
                printed.borrow().clone()
            }
            Self::Confined(process, listing) => {
                process.kill();
                listing.settings.masked(&process.read(PATIENCE).await.stdout)
            }
        };
        let last = printed.lines().rfind(|line| !line.trim().is_empty());
        last.map(|line| format!("; it printed: {line:.300}")).unwrap_or_default() + advice
    }
}

fn variables(inherited: &[&str], listing: &Listing) -> Vec<(OsString, OsString)> {
    let names =
        inherited.iter().copied().chain(listing.settings.env_vars.iter().map(String::as_str));
    let passed = names.filter_map(|name| Some((name.into(), std::env::var_os(name)?)));
    passed
        .chain(listing.settings.env.iter().map(|(name, value)| (name.into(), value.into())))
        .collect()
}

async fn follow(listing: Arc<Listing>, mut log: ChildStderr, printed: watch::Sender<String>) {
    let mut buffer = vec![0; 8 << 10];
    while let Ok(count @ 1..) = log.read(&mut buffer).await {
        let text = listing.settings.masked(&String::from_utf8_lossy(&buffer[..count]));
        tracing::debug!("MCP server `{}` printed: {text:?}", listing.name);
        printed.send_modify(|kept| {
            kept.drain(..kept.floor_char_boundary(kept.len().saturating_sub(buffer.len())));
            *kept += &text;
        });
    }
}

impl Drop for Trusted {
    fn drop(&mut self) {
        let Some(child) = self.child.take() else { return };
        let Some(group) = child.id().and_then(|id| Pid::from_raw(id.try_into().ok()?)) else {
            return;
        };
        let _ = kill_process_group(group, Signal::TERM);
        let insist = async move {
            tokio::time::sleep(PATIENCE).await;
            // It has not been waited for, so the number is still its own.
            let _ = kill_process_group(group, Signal::KILL);
            drop(child);
        };
        let _ = tokio::runtime::Handle::try_current().map(|runtime| runtime.spawn(insist));
    }
}
