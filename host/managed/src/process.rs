//! A server's process, with all that it starts.

use std::fs::File;
use std::io::{ErrorKind, Read, Seek, SeekFrom};
use std::net::{Ipv4Addr, TcpListener};
use std::path::PathBuf;
use std::process::Stdio;

use anyhow::Context;
use tokio::io::AsyncWriteExt;
use tokio::process::{Child, Command};

use crate::Launch;

const LOG_TAIL_BYTES: i64 = 1500;

/// Waits for a line or until its input closes, which even `kill -9` of this program does, and then ends the process
/// group `$0`: politely for ten seconds, and then by force. vLLM's workers are in that group too.
const WATCHDOG: &str = r#"read -r _; kill -s TERM -- "-$0"
    for _ in $(seq 100); do kill -s 0 -- "-$0" || exit; sleep 0.1; done; kill -s KILL -- "-$0""#;

pub(crate) struct Process {
    server: Child,
    watchdog: Option<Child>,
    log: PathBuf,
    /// Some servers print their arguments.
    secrets: Vec<String>,
}

impl Process {
    pub(crate) fn spawn(launch: &Launch, context: Option<u64>) -> anyhow::Result<Self> {
        // Whatever listens there would be taken for the new server.
        let port = launch.port;
        TcpListener::bind((Ipv4Addr::LOCALHOST, port)).with_context(|| {
            format!("the backend cannot have port {port}; choose another with --backend-port")
        })?;
        let words = launch.command(context)?;
        let (program, path) = (words[0].to_string_lossy(), launch.log.display());
        let mut options = File::options();
        std::os::unix::fs::OpenOptionsExt::mode(&mut options, 0o600);
        let log = options
            .create(true)
            .append(true)
            .open(&launch.log)
            .with_context(|| format!("cannot write {path}"))?;
        let mut command = Command::new(&words[0]);
        command.args(&words[1..]).stdin(Stdio::null()).stdout(log.try_clone()?).stderr(log);
        for variable in &launch.hidden_variables {
            command.env_remove(variable);
        }
        // Ctrl-C must not reach it before the requests in flight are answered.
        command.process_group(0);
        let server = command.spawn().map_err(|error| match error.kind() {
            ErrorKind::NotFound => anyhow::anyhow!("{program} is not on the PATH"),
            _ => anyhow::anyhow!("cannot start {program}: {error}"),
        })?;
        tracing::info!(pid = server.id(), "started the backend, whose log is {path}");
        let secrets = launch.secrets().into_iter().map(String::from).collect();
        let mut process = Self { server, watchdog: None, log: launch.log.clone(), secrets };
        let mut watchdog = Command::new("sh");
        watchdog.args([
            "-c",
            WATCHDOG,
            &process.server.id().context("the backend has ended")?.to_string(),
        ]);
        let spawned = watchdog
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .process_group(0)
            .spawn();
        process.watchdog = Some(spawned.inspect_err(|_| drop(process.server.start_kill()))?);
        Ok(process)
    }

    /// Waits for its end, which is always a failure.
    pub(crate) async fn ended(&mut self) -> anyhow::Error {
        let how = self
            .server
            .wait()
            .await
            .map_or_else(|error| error.to_string(), |status| status.to_string());
        self.failure(format_args!("ended ({how})"))
    }

    pub(crate) fn failure(&self, what: impl std::fmt::Display) -> anyhow::Error {
        let mut tail = Vec::new();
        if let Ok(mut log) = File::open(&self.log) {
            // A shorter log is read from its start.
            let _ = log.seek(SeekFrom::End(-LOG_TAIL_BYTES));
            let _ = log.read_to_end(&mut tail);
        }
        let tail = String::from_utf8_lossy(&tail)
            .replace(|sign: char| sign.is_control() && sign != '\n', " ");
        let tail = self.secrets.iter().fold(tail, |tail, secret| tail.replace(secret, "***"));
        anyhow::anyhow!(
            "the backend {what}; {} ends with:\n{}",
            self.log.display(),
            tail.trim_end()
        )
    }

    pub(crate) async fn stop(mut self) {
        match &mut self.watchdog {
            Some(watchdog) => {
                // A forked copy of this program may keep the input open.
                if let Some(input) = &mut watchdog.stdin {
                    let _ = input.write_all(b"\n").await;
                }
                drop(tokio::join!(watchdog.wait(), self.server.wait()));
            }
            None => drop(self.server.kill().await),
        }
    }
}
