//! `forgeguard run`.

use std::io::{self, IsTerminal, Write};
use std::path::PathBuf;
use std::sync::OnceLock;

use anstyle::{AnsiColor, Style};
use clap::Args;
use forgeguard_runner::no_backend;
use metrics_exporter_prometheus::PrometheusHandle;

use super::signals::Stop;
use super::terminal::{self, excerpt};
use super::{backend, metrics, person, tool};
use crate::config::Config;
use crate::options::Options;
use crate::{Event, Runtime, Workflow};

#[derive(Args)]
pub(super) struct Arguments {
    /// The workflow file
    workflow: PathBuf,
    /// What the model is to do; leave it out to resume a session
    #[arg(required_unless_present = "session")]
    task: Option<String>,
    /// Gives a variable of the system prompt its value
    #[arg(long = "var", value_name = "NAME=VALUE", value_parser = variable)]
    vars: Vec<(String, String)>,
    /// Keep the conversation under this name, and go on from what is kept there
    #[arg(long, value_name = "NAME")]
    session: Option<String>,
    /// Let the run finish only when this shell command passes, such as "make test"
    #[arg(long, value_name = "COMMAND")]
    verify: Option<String>,
    /// Print each event as a line of JSON
    #[arg(long)]
    json: bool,
    /// Approve the calls and commands for which the config says to ask
    #[arg(long, short)]
    yes: bool,
    #[command(flatten)]
    options: Options,
}

fn variable(text: &str) -> Result<(String, String), &'static str> {
    text.split_once('=')
        .map(|(name, value)| (name.to_owned(), value.to_owned()))
        .ok_or("expected NAME=VALUE")
}

impl Arguments {
    pub(super) async fn run(mut self) -> anyhow::Result<()> {
        let workflow =
            self.verify.iter().fold(Workflow::from_file(&self.workflow)?, Workflow::verify);
        let config = Config::load(std::mem::take(&mut self.options).or_default_profile())?;
        let metrics = config
            .runs
            .metrics_file
            .clone()
            .map(|path| metrics::start().map(|handle| (path, handle)))
            .transpose()?;
        let (loaded, session) = (tool::load(&config).await?, person::session(self.yes));
        let result =
            backend::with(config.plan_for_runs()?.ok_or_else(no_backend)?, async |routing| {
                let runtime = Runtime::assemble(&config, &loaded, Some(routing), session).await?;
                tool::check_rules(&config, &runtime.0.toolbox)?;
                self.carry_out(&runtime, &workflow).await
            })
            .await;
        let write = |(path, handle): (PathBuf, PrometheusHandle)| {
            crate::files::replace(&path, handle.render().as_bytes())
        };
        result.and(metrics.map_or(Ok(()), write))
    }

    async fn carry_out(self, runtime: &Runtime, workflow: &Workflow) -> anyhow::Result<()> {
        let mut stop = Stop::new()?;
        let run = crate::Run::new(&runtime.0, workflow, self.task).cancel_on(stop.asked());
        let run = self.vars.into_iter().fold(run, |run, (name, value)| run.var(name, value));
        let run = self.session.into_iter().fold(run, crate::Run::session);
        // Output that fails is no reason to stop between two steps of the work.
        let failure = OnceLock::new();
        let report = |event: &Event| match self.json {
            true => write_json(event).unwrap_or_else(|error| drop(failure.set(error))),
            false => drop(show(event)),
        };
        let output = run.on_event(report).await?;
        failure.into_inner().map_or(Ok(()), Err)?;
        if !self.json {
            let answer = if io::stdout().is_terminal() {
                terminal::inert(&output.content)
            } else {
                output.content
            };
            writeln!(io::stdout(), "{answer}")?;
        }
        Ok(())
    }
}

fn write_json(event: &Event) -> io::Result<()> {
    writeln!(io::stdout(), "{}", serde_json::json!(event))
}

fn show(event: &Event) -> io::Result<()> {
    let (dim, notable) = (Style::new().dimmed(), AnsiColor::Yellow.on_default());
    let (label, style, text) = match event {
        Event::Asking { iteration, tokens, .. } => {
            ("model", dim, format!("request {iteration}, about {tokens} tokens"))
        }
        Event::Guarded { plugin, action, .. } => ("guard", dim, format!("{plugin} {action}")),
        Event::Routed { backend, .. } => ("backend", dim, backend.clone()),
        Event::Said { text, .. } => ("said", Style::new(), text.clone()),
        Event::ToolStarted { call, .. } => {
            ("call", AnsiColor::Cyan.on_default(), format!("{} {}", call.name, call.arguments))
        }
        // A denial ends with the setting that would allow it, so it is shown whole.
        Event::ToolFinished { output, .. } if output.error_class() == Some("denied") => {
            return writeln!(
                anstream::stderr(),
                "{notable}{:9}{}{notable:#}",
                "denied",
                terminal::inert(&output.content).replace('\n', " ")
            );
        }
        Event::ToolFinished { output, .. } if output.is_error => {
            ("error", AnsiColor::Red.on_default(), output.content.clone())
        }
        Event::ToolFinished { output, .. } => {
            ("result", AnsiColor::Green.on_default(), output.content.clone())
        }
        Event::Verifying { command, .. } => {
            ("verify", AnsiColor::Cyan.on_default(), command.clone())
        }
        Event::Verified { output, .. } if output.is_error => {
            ("failed", AnsiColor::Red.on_default(), output.content.clone())
        }
        Event::Verified { .. } => ("passed", AnsiColor::Green.on_default(), String::new()),
        Event::Retrying { tool, cause, delay_ms, .. } => (
            "retry",
            notable,
            format!("{} in {delay_ms} ms: {cause}", tool.as_deref().unwrap_or("the backend")),
        ),
        Event::RolledBack { tools, .. } => ("rollback", notable, tools.join(", ")),
        Event::Compacted { tokens_before, tokens_after, .. } => {
            ("context", dim, format!("from {tokens_before} to {tokens_after} tokens"))
        }
        Event::ContextWarning { tokens, budget, .. } => {
            ("context", notable, format!("{tokens} of {budget} tokens are used"))
        }
        _ => return Ok(()),
    };
    writeln!(anstream::stderr(), "{style}{label:9}{}{style:#}", excerpt(&text))
}
