//! `forgeguard eval`.

mod running;

use std::io::{self, Write};
use std::num::NonZeroU32;
use std::path::PathBuf;

use clap::Args;
use forgeguard_eval::{Arm, Case, Report, Results};
use forgeguard_tools::suggest;

use super::logging;
use super::terminal::{excerpt, inert};
use crate::config::Config;
use crate::options::Options;
use crate::options::values::BackendUrl;
use crate::{Error, files};

#[derive(Args)]
pub(super) struct Arguments {
    /// Print the scenarios, one a line
    #[arg(long, conflicts_with_all = ["report", "markdown", "html"])]
    list: bool,
    /// Only report on the results so far
    #[arg(long, conflicts_with_all = ["only", "scenarios", "arms", "via"])]
    report: bool,
    /// Scenarios, tiers, or starts of names with a * [default: all but the compaction tier]
    #[arg(long, value_name = "NAMES", value_delimiter = ',')]
    only: Vec<String>,
    /// Add the scenarios in this file or folder
    #[arg(long, value_name = "PATH")]
    scenarios: Vec<PathBuf>,
    /// guarded, escalated, ordinary, bare, no_rescue, no_nudge, no_steps, no_recovery or no_compact
    /// [default: ordinary and guarded, and escalated if there is a stronger model]
    #[arg(long, value_name = "NAMES", value_delimiter = ',', value_parser = arm)]
    arms: Vec<Arm>,
    /// Add an arm that sends the ordinary loop through this proxy
    #[arg(long, value_name = "[NAME=]URL", value_parser = proxy)]
    via: Vec<(String, BackendUrl)>,
    /// For each scenario and arm
    #[arg(long, value_name = "N", default_value = "10")]
    runs: NonZeroU32,
    /// The first run's, which the later ones count up from
    #[arg(long, value_name = "N", default_value = "1")]
    seed: u32,
    /// The longest reply
    #[arg(long, value_name = "N", default_value = "2048")]
    max_tokens: NonZeroU32,
    /// For each request [default: the backend's]
    #[arg(long, value_name = "T", value_parser = temperature)]
    temperature: Option<f64>,
    /// Start no further scenario after this time
    #[arg(long, value_name = "N")]
    minutes: Option<NonZeroU32>,
    /// Each run is added here, and those that it has already are not made again
    #[arg(long, value_name = "PATH", default_value = "eval-results.jsonl")]
    results: PathBuf,
    /// Write the report there too
    #[arg(long, value_name = "PATH")]
    markdown: Option<PathBuf>,
    /// The same as a page with charts
    #[arg(long, value_name = "PATH")]
    html: Option<PathBuf>,
    #[command(flatten)]
    options: Options,
}

fn arm(name: &str) -> Result<Arm, String> {
    Arm::named(name)
        .ok_or_else(|| format!("expected one of {}", Arm::names().collect::<Vec<_>>().join(", ")))
}

fn proxy(text: &str) -> Result<(String, BackendUrl), &'static str> {
    let (name, url) =
        text.split_once('=').filter(|(name, _)| !name.contains(':')).unwrap_or(("", text));
    let BackendUrl(url) = url.parse()?;
    let name = if name.is_empty() {
        url.origin().ascii_serialization() + url.path().trim_end_matches('/')
    } else {
        name.to_owned()
    };
    Ok((format!("via {name}"), BackendUrl(url)))
}

fn temperature(text: &str) -> Result<f64, &'static str> {
    text.parse()
        .ok()
        .filter(|value| (0.0..=5.0).contains(value))
        .ok_or("expected a number from 0 to 5")
}

impl Arguments {
    pub(super) async fn run(mut self) -> anyhow::Result<()> {
        if self.list {
            let print = |case: &Case| {
                writeln!(
                    io::stdout(),
                    "{:36} {}",
                    excerpt(&case.name),
                    excerpt(&case.scenario.tier)
                )
            };
            return Ok(self.cases()?.iter().try_for_each(print)?);
        }
        let config = Config::load(std::mem::take(&mut self.options).or_default_profile())?;
        logging::start_as_told(&config);
        let mut results = Results::open(&self.results)?;
        if self.report && results.rows.is_empty() {
            return Err(Error::config(format_args!(
                "there are no results in {}",
                self.results.display()
            ))
            .into());
        }
        let ended = if self.report { Ok(()) } else { self.evaluate(&config, &mut results).await };
        let is_mistake = |error: &anyhow::Error| {
            error.downcast_ref().map(Error::kind) == Some(crate::ErrorKind::Config)
        };
        if !results.rows.is_empty() && !ended.as_ref().is_err_and(is_mistake) {
            self.write(&Report::new(&results.rows))?;
        }
        ended
    }

    fn cases(&self) -> Result<Vec<Case>, Error> {
        let mut cases = Case::all(&self.scenarios)?;
        if let Some(word) =
            self.only.iter().find(|word| !cases.iter().any(|case| case.answers_to(word)))
        {
            let known = cases.iter().flat_map(|case| [&*case.name, &case.scenario.tier]);
            return Err(suggest(
                Error::config(format_args!("there is no scenario or tier {word:?}")),
                word,
                known,
            ));
        }
        cases.retain(|case| match self.only[..] {
            [] => self.list || !case.answers_to("compaction"),
            _ => self.only.iter().any(|word| case.answers_to(word)),
        });
        Ok(cases)
    }

    fn write(&self, report: &Report<'_>) -> anyhow::Result<()> {
        // The files come first, since whoever reads the output may leave.
        self.markdown
            .iter()
            .try_for_each(|path| files::replace(path, report.markdown().as_bytes()))?;
        self.html.iter().try_for_each(|path| files::replace(path, report.html().as_bytes()))?;
        Ok(write!(io::stdout(), "{}", inert(&report.plain()))?)
    }
}
