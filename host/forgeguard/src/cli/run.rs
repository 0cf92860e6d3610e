//! `forgeguard run`.

mod default_workflow;

use std::ffi::OsString;
use std::io::{self, IsTerminal, Write};
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use anstyle::{AnsiColor, Style};
use clap::Args;
use forgeguard_runner::no_backend;
use forgeguard_tools::random_id;
use metrics_exporter_prometheus::PrometheusHandle;

use super::signals::Stop;
use super::terminal::{self, excerpt};
use super::{backend, metrics, person, tool};
use crate::config::Config;
use crate::options::Options;
use crate::{Error, Event, Runtime, Workflow};

#[derive(Args)]
#[command(override_usage = "forgeguard run [OPTIONS] [WORKFLOW] <TASK>")]
pub(super) struct Arguments {
    /// A workflow file. Without one, the model gets a few tools that fit the grants
    #[arg(value_name = "WORKFLOW", required_unless_present = "session")]
    first: Option<OsString>,
    /// What the model is to do; leave it out to resume a session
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
        let file = self.workflow_file()?.map(Workflow::from_file).transpose()?;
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
                let workflow = match file {
                    Some(workflow) => workflow,
                    None => {
                        self.keep_for_undo(&runtime);
                        default_workflow::fitting(&runtime.0.toolbox)?
                    }
                };
                let workflow = self.verify.iter().fold(workflow, Workflow::verify);
                self.carry_out(&runtime, &workflow).await
            })
            .await;
        let write = |(path, handle): (PathBuf, PrometheusHandle)| {
            crate::files::replace(&path, handle.render().as_bytes())
        };
        result.and(metrics.map_or(Ok(()), write))
    }

    /// A lone argument is the task, unless it names a workflow file.
    fn workflow_file(&mut self) -> Result<Option<PathBuf>, Error> {
        let Some(first) = self.first.take() else { return Ok(None) };
        let path = Path::new(&first);
        let is_misspelt_file = |word: &str| {
            !word.contains(char::is_whitespace) && word.to_lowercase().ends_with(".toml")
        };
        let is_task =
            |text: &&str| self.task.is_none() && !path.is_file() && !is_misspelt_file(text);
        if let Some(task) = first.to_str().filter(is_task) {
            self.task = Some(task.to_owned());
            return Ok(None);
        }
        if self.task.is_none() && self.session.is_none() {
            return Err(Error::config(format_args!(
                "the workflow {} needs a task",
                path.display()
            ))
            .help("write it after the file, in quotes, or resume a session with --session"));
        }
        Ok(Some(first.into()))
    }

    /// Gives a run that may write a session, if it has none.
    fn keep_for_undo(&mut self, runtime: &Runtime) {
        if self.session.is_some() || runtime.0.toolbox.limits.all_grants.paths(true).is_empty() {
            return;
        }
        if !runtime.0.has_sessions() {
            return tracing::warn!(
                "this run cannot be undone; name a file outside the write grants with --sessions"
            );
        }
        let name = format!("run-{:.8}", random_id());
        tracing::info!(
            "review this run with `forgeguard session diff {name}`, and take it back with `session undo`"
        );
        self.session = Some(name);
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
