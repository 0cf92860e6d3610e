//! `--capture`: keeps the replies that needed a retry, and gives the dashboard its bodies.
//!
//! The work is done beside the requests. Nothing is kept that has not passed the `redact` plugin.

use std::fs::{DirBuilder, OpenOptions};
use std::io::Write;
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::Context;
use forgeguard_authoring::Captured;
use forgeguard_core::{Action, Call, Delivery, Guard, Output, Reply, Report, Request};
use forgeguard_proxy::{Dashboard, Served};
use forgeguard_sandbox::{Registry, WasmPlugin};
use serde_json::{Value, json};
use tokio::sync::mpsc;

use crate::Error;
use crate::config::Config;

pub(super) const REDACT: &str = "redact";
const MAX_WAITING: usize = 64;
const MAX_FILE_BYTES: u64 = 64 << 20;
/// Of a reply, and of a plugin's remark, on the dashboard.
const MAX_SHOWN_CHARS: [usize; 2] = [8000, 1000];
const MAX_DETAILS: usize = 64;

/// Takes served requests.
#[derive(Clone)]
pub(super) struct Capture(mpsc::Sender<Job>);

/// The plugins that a request was served with.
struct Plugins {
    guard: Guard,
    redact: Arc<WasmPlugin>,
}

struct Job {
    plugins: Arc<Plugins>,
    request: Request,
    report: Report,
    delivered: String,
    dashboard_id: Option<u64>,
}

impl Capture {
    pub(super) fn start(folder: &Path, dashboard: Option<Arc<Dashboard>>) -> Result<Self, Error> {
        let usable = DirBuilder::new()
            .recursive(true)
            .mode(0o700)
            .create(folder)
            .and_then(|()| tempfile::tempfile_in(folder));
        usable.map_err(|cause| {
            Error::config(format_args!("cannot capture in {}: {cause}", folder.display()))
        })?;
        let (jobs, waiting) = mpsc::channel(MAX_WAITING);
        tokio::spawn(work(waiting, folder.to_owned(), dashboard));
        Ok(Self(jobs))
    }

    /// An observer for the requests that these plugins serve.
    pub(super) fn observer(
        &self,
        registry: &Registry,
        config: &Config,
    ) -> Result<impl Fn(&Served<'_>) + use<>, Error> {
        let redact = registry.named(REDACT).find(|entry| entry.enabled);
        let redact = Arc::clone(
            &redact
                .ok_or_else(|| {
                    Error::config("--capture needs the plugin `redact`, which is disabled")
                })?
                .plugin,
        );
        let (plugins, jobs) = (
            Arc::new(Plugins { guard: Guard::new(registry.chain(), config.rules), redact }),
            self.0.clone(),
        );
        Ok(move |served: &Served<'_>| {
            let is_wanted = served.dashboard_id.is_some()
                || served.report.last_problems().next().is_some()
                || served.report.attempts > 1;
            if served.report.replies.is_none() || !is_wanted {
                return;
            }
            let delivered = served
                .result
                .ok()
                .flatten()
                .map(|Delivery { text, calls, .. }| shown(&text.prose, calls));
            let (plugins, request, report) =
                (Arc::clone(&plugins), served.request.clone(), served.report.clone());
            let job = Job {
                plugins,
                request,
                report,
                delivered: delivered.unwrap_or_default(),
                dashboard_id: served.dashboard_id,
            };
            if jobs.try_send(job).is_err() {
                tracing::warn!("a request is not captured, since {MAX_WAITING} are waiting");
            }
        })
    }
}

async fn work(mut jobs: mpsc::Receiver<Job>, folder: PathBuf, dashboard: Option<Arc<Dashboard>>) {
    let mut last_cause = String::new();
    while let Some(job) = jobs.recv().await {
        let Err(error) = job.run(&folder, dashboard.as_deref()).await else {
            if !Captured::all(&job.report).is_empty() {
                last_cause.clear();
            }
            continue;
        };
        // A full disk would otherwise be told at every request.
        let cause = format!("{error:#}");
        if cause != last_cause {
            tracing::warn!("requests are not captured while this lasts: {cause}");
            last_cause = cause;
        }
    }
}

impl Job {
    async fn run(&self, folder: &Path, dashboard: Option<&Dashboard>) -> anyhow::Result<()> {
        if let Some((dashboard, id)) = dashboard.zip(self.dashboard_id) {
            dashboard.attach(id, self.bodies().await?);
        }
        for captured in Captured::all(&self.report) {
            let case =
                self.redacted(captured.case(&self.request, &self.plugins.guard).await).await?;
            let path = folder.join(format!("{}.jsonl", jiff::Timestamp::now().strftime("%F")));
            tokio::task::spawn_blocking(move || {
                append(&path, &case).with_context(|| format!("cannot write {}", path.display()))
            })
            .await??;
        }
        Ok(())
    }

    async fn bodies(&self) -> anyhow::Result<Value> {
        let raw = |Reply { content, reasoning, calls, .. }: &Reply| match reasoning.as_str() {
            "" => shown(content, calls),
            _ => shown(&format!("[Reasoning: {reasoning}]\n{content}"), calls),
        };
        let detail = |event: &forgeguard_core::Event| match &event.action {
            Action::Noted(note) => note.message.clone(),
            Action::Rejected(problem) => problem.message.clone(),
            Action::Nudged(text) => text.clone(),
            Action::Faulted(fault) => fault.to_string(),
            _ => String::new(),
        };
        let replies: Vec<_> = self.report.replies.iter().flatten().map(raw).collect();
        let details: Vec<_> = self.report.events.iter().take(MAX_DETAILS).map(detail).collect();
        // A secret that was cut in two would be missed, so the cutting comes after.
        let mut bodies = self
            .redacted(json!({"replies": replies, "details": details, "delivered": self.delivered}))
            .await?;
        let [reply_chars, detail_chars] = MAX_SHOWN_CHARS;
        for (key, limit) in
            [("replies", reply_chars), ("details", detail_chars), ("delivered", reply_chars)]
        {
            clip(&mut bodies[key], limit);
        }
        Ok(bodies)
    }

    async fn redacted(&self, value: Value) -> anyhow::Result<Value> {
        let mut output = Output::default();
        output.structured = Some(value);
        let filtered = self
            .plugins
            .redact
            .filter(&Call::default(), output, &Arc::new(self.request.clone()))
            .await;
        let structured =
            filtered.ok().and_then(|answer| answer.value.structured).filter(Value::is_object);
        structured.context("plugin `redact` failed")
    }
}

fn shown(text: &str, calls: &[Call]) -> String {
    let calls = calls.iter().map(|call| format!("{}({})", call.name, call.arguments));
    Some(text.to_owned())
        .filter(|text| !text.trim().is_empty())
        .into_iter()
        .chain(calls)
        .collect::<Vec<_>>()
        .join("\n\n")
}

fn clip(value: &mut Value, chars: usize) {
    match value {
        Value::String(text) if text.chars().count() > chars => {
            *text = format!("{text:.chars$} […]")
        }
        Value::Array(items) => items.iter_mut().for_each(|item| clip(item, chars)),
        _ => {}
    }
}

fn append(path: &Path, case: &Value) -> anyhow::Result<()> {
    let mut file = OpenOptions::new().append(true).create(true).mode(0o600).open(path)?;
    let (length, line) = (file.metadata()?.len(), format!("{case}\n"));
    anyhow::ensure!(
        length + line.len() as u64 <= MAX_FILE_BYTES,
        "a day's file may have {} MiB",
        MAX_FILE_BYTES >> 20
    );
    // Half a line would make the whole file unreadable.
    Ok(file.write_all(line.as_bytes()).inspect_err(|_| drop(file.set_len(length)))?)
}
