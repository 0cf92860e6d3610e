//! `forgeguard launch`.

mod agents;
mod discovery;

use std::ffi::OsString;
use std::fs::{self, File};
use std::io::{self, Write, stderr};
use std::os::unix::fs::OpenOptionsExt;
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::process::{ExitCode, ExitStatus};
use std::time::Duration;

use anyhow::Context;
use etcetera::BaseStrategy;
use forgeguard_llm::BackendConfig;
use forgeguard_runner::no_backend;
use rustix::process::{Pid, Signal, kill_process};
use tokio::process::Child;
use tokio::signal::unix::{SignalKind, signal};

use self::agents::{Agent, Target};
use super::terminal::inert;
use super::{listening, logging, serve};
use crate::Error;
use crate::config::Config;
use crate::options::Options;
use crate::options::values::Seconds;

/// A CPU can take many minutes over an agent's first prompt, and the user is there to interrupt.
const BACKEND_TIMEOUT: Duration = Duration::from_secs(3600);

#[derive(clap::Args)]
pub(super) struct Arguments {
    /// The coding agent, which must be on the PATH
    #[arg(ignore_case = true)]
    agent: Agent,
    #[command(flatten)]
    options: Options,
    /// For the agent
    #[arg(last = true, value_name = "ARGS")]
    arguments: Vec<OsString>,
}

impl Arguments {
    pub(super) async fn run(self) -> anyhow::Result<ExitCode> {
        let Self { agent, options, arguments } = self;
        let port = options.port.unwrap_or(0);
        let mut config = Config::load(options.or_default_profile())?;
        (config.proxy.host, config.proxy.port) = ("127.0.0.1".into(), port);
        config.proxy.callers.clear();
        config.backend.main.backend_timeout.get_or_insert(Seconds(BACKEND_TIMEOUT));
        // The agent can write to `./plugins`.
        config.plugins.loads_drop_ins &= config.plugins.folder.is_some();
        if !agent.is_installed() {
            return Err(
                Error::config(format_args!("`{}` is not on the PATH", agent.program())).into()
            );
        }
        discovery::settle_backends(&mut config).await?;
        let log = divert_log()?;
        logging::start_as_told(&config);

        let plan = config.plan()?.ok_or_else(no_backend)?;
        serve::with_proxy(&config, plan, async |proxy, _, routes| {
            let listener = listening::listen(&config).await?;
            let url = format!("http://{}", listener.local_addr()?);
            let (target, backend) = discovery::target(&routes, url).await?;
            announce(&target, &backend.config, &log, config.proxy.has_dashboard)?;

            let scratch = tempfile::tempdir()?;
            let mut command = agent.command(&target, scratch.path())?;
            config.backend_key_variables().for_each(|name| _ = command.env_remove(name));
            let child = command.args(&arguments).kill_on_drop(true).spawn();
            let child = child.with_context(|| format!("cannot start `{}`", agent.program()))?;
            let serving = proxy.serve(listener, std::future::pending());
            tokio::select! {
                status = wait_for(child) => Ok(exit_code(status?)),
                () = serving => anyhow::bail!("the proxy has stopped"),
            }
        })
        .await
    }
}

fn announce(
    target: &Target,
    backend: &BackendConfig,
    log: &Path,
    has_dashboard: bool,
) -> io::Result<()> {
    let size = match target.context_tokens {
        Some(tokens) => format!("of {tokens} tokens"),
        None => "of a size that only --budget-tokens can tell".into(),
    };
    let (model, kind) = (inert(&target.model), backend.kind.name);
    let server = backend.url.origin().ascii_serialization();
    writeln!(stderr(), "Using {model} on {server} ({kind}), with a context {size}.")?;
    let dashboard = has_dashboard.then(|| format!(", and the dashboard {}/forge/ui", target.url));
    writeln!(stderr(), "The log is {}{}", log.display(), dashboard.unwrap_or_default())
}

fn exit_code(status: ExitStatus) -> ExitCode {
    let code = status.code().or(status.signal().map(|signal| 128 + signal));
    code.and_then(|code| u8::try_from(code).ok()).map_or(ExitCode::FAILURE, ExitCode::from)
}

/// The agent has the terminal. The log of the launch before is kept beside the new one.
fn divert_log() -> anyhow::Result<PathBuf> {
    let folder = etcetera::choose_base_strategy()?.data_dir().join("forgeguard");
    let path = folder.join("launch.log");
    let _ = fs::rename(&path, path.with_extension("log.old"));
    let opened = fs::create_dir_all(&folder)
        .and_then(|()| File::options().create(true).append(true).mode(0o600).open(&path));
    opened.and_then(logging::divert).with_context(|| format!("cannot write {}", path.display()))?;
    Ok(path)
}

/// The terminal sends Ctrl-C to the agent too, where it may only interrupt a turn. Other requests to end are passed on.
async fn wait_for(mut agent: Child) -> io::Result<ExitStatus> {
    let _interrupts = signal(SignalKind::interrupt())?;
    let (mut terminations, mut hangups) =
        (signal(SignalKind::terminate())?, signal(SignalKind::hangup())?);
    loop {
        let signal = tokio::select! {
            status = agent.wait() => return status,
            _ = terminations.recv() => Signal::TERM,
            _ = hangups.recv() => Signal::HUP,
        };
        if let Some(pid) = agent.id().and_then(|id| Pid::from_raw(id.try_into().ok()?)) {
            // It may have ended just now.
            let _ = kill_process(pid, signal);
        }
    }
}
