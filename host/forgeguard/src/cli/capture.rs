//! `--capture`: keeps the replies that needed a retry, and gives the dashboard its bodies.
//!
//! The work is done beside the requests. Nothing is kept that has not passed the `redact` plugin.

mod bodies;
mod folder;

use std::sync::Arc;

use anyhow::Context;
use forgeguard_authoring::Captured;
use forgeguard_core::{Call, Guard, Output, Report, Request};
use forgeguard_proxy::{Served, Ticket};
use forgeguard_sandbox::{Registry, WasmPlugin};
use serde_json::{Value, json};
use tokio::sync::mpsc;

use self::bodies::{Bodies, Shown};
use self::folder::Folder;
use super::metrics::uncounted;
use crate::Error;
use crate::config::Config;

pub(super) const REDACT: &str = "redact";
const MAX_WAITING: usize = 64;

/// Takes served requests.
pub(super) struct Capture(mpsc::Sender<Job>);

/// The plugins that a request was served with.
struct Plugins {
    guard: Guard,
    redact: Arc<WasmPlugin>,
}

struct Job {
    plugins: Arc<Plugins>,
    request: Arc<Request>,
    report: Report,
    ticket: Option<Ticket>,
    delivered: Shown,
    error: Option<String>,
}

impl Capture {
    /// `None` if the config asks for no capture.
    pub(super) fn start(config: &Config) -> Result<Option<Self>, Error> {
        let (path, days) = match (&config.proxy.capture, config.proxy.capture_days) {
            (Some(path), days) => (path, days),
            (None, Some(_)) => return Err(Error::config("--capture-days needs --capture")),
            (None, None) => return Ok(None),
        };
        let folder = Folder::open(path, days).map_err(|cause| {
            Error::config(format_args!("cannot capture in {}: {cause}", path.display()))
        })?;
        let (jobs, waiting) = mpsc::channel(MAX_WAITING);
        tokio::spawn(folder.clone().keep_tidy());
        tokio::spawn(work(waiting, folder));
        Ok(Some(Self(jobs)))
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
            let is_wanted = served.ticket.is_some() || !Captured::all(served.report).is_empty();
            match is_wanted.then(|| jobs.try_reserve()) {
                Some(Ok(place)) => place.send(Job::new(&plugins, served)),
                Some(Err(_)) => {
                    tracing::warn!("a request is not captured, since {MAX_WAITING} are waiting");
                }
                None => {}
            }
        })
    }
}

async fn work(mut jobs: mpsc::Receiver<Job>, folder: Folder) {
    let mut last_cause = String::new();
    while let Some(job) = jobs.recv().await {
        let Err(error) = job.run(&folder).await else {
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
    fn new(plugins: &Arc<Plugins>, served: &Served<'_>) -> Self {
        let calls = served.result.ok().flatten().map_or(&[][..], |delivery| &delivery.calls);
        Self {
            plugins: Arc::clone(plugins),
            request: Arc::new(served.request.clone()),
            report: served.report.clone(),
            ticket: served.ticket.cloned(),
            delivered: Shown::new("", served.prose.unwrap_or_default(), calls),
            error: served.result.err().map(|error| error.message().to_owned()),
        }
    }

    async fn run(&self, folder: &Folder) -> anyhow::Result<()> {
        if let Some(ticket) = &self.ticket {
            let whole = Bodies::new(&self.report, self.delivered.clone(), self.error.clone());
            // A secret that was cut in two would be missed, so the cutting comes after.
            let redacted: Bodies = serde_json::from_value(self.redacted(json!(whole)).await?)
                .ok()
                .context("plugin `redact` returned nonsense")?;
            ticket.attach(json!(redacted.abridged()));
        }
        for captured in Captured::all(&self.report) {
            let case = uncounted(captured.case(&self.request, &self.plugins.guard)).await;
            let case = self.redacted(case).await?;
            let folder = folder.clone();
            tokio::task::spawn_blocking(move || folder.append(&case)).await??;
        }
        Ok(())
    }

    async fn redacted(&self, value: Value) -> anyhow::Result<Value> {
        let mut output = Output::default();
        output.structured = Some(value);
        let filtered = self.plugins.redact.filter(&Call::default(), output, &self.request).await;
        let structured =
            filtered.ok().and_then(|answer| answer.value.structured).filter(Value::is_object);
        if let (None, Some(ticket)) = (&structured, &self.ticket) {
            ticket.count_fault(REDACT);
        }
        structured.context("plugin `redact` failed")
    }
}
