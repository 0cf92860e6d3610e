//! Makes the runs that the results file lacks.

use std::time::{Duration, Instant};

use anyhow::Context;
use forgeguard_core::Meta;
use forgeguard_eval::{Arm, Case, Harness, Results, Row, Verdict};
use forgeguard_llm::{
    Backend, BackendConfig, Credentials, Destination, Routes, Routing, only_model,
};
use forgeguard_runner::no_backend;
use indicatif::{ProgressBar, ProgressStyle};

use super::Arguments;
use crate::cli::backend;
use crate::cli::signals::Stop;
use crate::cli::terminal::excerpt;
use crate::config::Config;
use crate::plugins::{self, SCENARIO, Tools};
use crate::{Error, ErrorKind};

/// Of one arm in a row. The backend or the proxy is then taken to be down.
const MAX_UNSCORED: usize = 3;
const PROGRESS: &str = "{bar:24} {pos}/{len}, {eta} left  {wide_msg}";

impl Arguments {
    pub(super) async fn evaluate(
        &self,
        config: &Config,
        results: &mut Results,
    ) -> anyhow::Result<()> {
        let (cases, plan) =
            (self.cases()?, config.plan()?.ok_or_else(no_backend)?.only_for(&[None])?);
        let loaded = plugins::load(config, Tools::Only(&[])).await?;
        loaded.announce();
        let mut sampling =
            Meta::from_iter([("max_tokens".to_owned(), self.max_tokens.get().into())]);
        sampling.extend(self.temperature.map(|value| ("temperature".to_owned(), value.into())));
        backend::with(plan, async |mut routing| {
            let model = name_model(&mut routing).await?;
            let destination = connect(routing)?;
            let arms = self.arms(&destination, &model)?;
            let harness = Harness {
                registry: &loaded.registry,
                setup: &loaded.loader.setup,
                component: SCENARIO[0].bytes,
                destination,
                model,
                rules: config.rules,
                sampling,
            };
            let mut stop = Stop::new()?;
            tokio::select! {
                ended = self.fill(&harness, &cases, &arms, results) => ended,
                () = stop.asked() => Err(Error::new(ErrorKind::Cancelled, "stopped; the same command goes on from here").into()),
            }
        })
        .await
    }

    fn arms(&self, destination: &Destination, model: &str) -> Result<Vec<Arm>, Error> {
        let (backend, has_stronger) =
            (&destination.first_backend().config, destination.stronger_backend().is_some());
        let mut arms =
            if self.arms.is_empty() { Arm::usual(has_stronger) } else { self.arms.clone() };
        for (name, url) in &self.via {
            let proxy = BackendConfig {
                model: Some(model.to_owned()),
                sampling: backend.sampling.clone(),
                ..BackendConfig::at(url.0.clone(), backend.timeout)
            };
            arms.push(Arm::via(name.clone(), connect(Routing::single(proxy))?));
        }
        if !has_stronger && arms.iter().any(Arm::escalates) {
            let error = Error::config("the arm `escalated` needs a stronger model");
            return Err(
                error.help("name one with --escalate-url, or with `escalate_to` in the route")
            );
        }
        match arms.iter().find(|arm| arms.iter().filter(|other| other.name == arm.name).count() > 1)
        {
            Some(arm) => Err(Error::config(format_args!("two arms are named `{}`", arm.name))),
            None => Ok(arms),
        }
    }

    /// The arms take turns, so that the results are paired wherever it stops.
    async fn fill(
        &self,
        harness: &Harness<'_>,
        cases: &[Case],
        arms: &[Arm],
        results: &mut Results,
    ) -> anyhow::Result<()> {
        let cannot_write = || format!("cannot write {}", self.results.display());
        results.prepare().with_context(cannot_write)?;
        let seeds = (0..self.runs.get()).map_while(|run| self.seed.checked_add(run));
        let due = |results: &Results, case: &Case, seed| {
            let applies = |arm: &&Arm| arm.compacts() || case.scenario.budget_tokens.is_none();
            arms.iter()
                .filter(applies)
                .filter(|arm| !results.has_scored(&harness.key(case, arm, seed)))
                .collect::<Vec<_>>()
        };
        let rounds = || seeds.clone().flat_map(|seed| cases.iter().map(move |case| (case, seed)));
        let total: usize = rounds().map(|(case, seed)| due(results, case, seed).len()).sum();
        let bar = ProgressBar::new(total as u64)
            .with_style(ProgressStyle::with_template(PROGRESS)?)
            .with_finish(indicatif::ProgressFinish::AndClear);
        let (start, earlier) = (Instant::now(), results.rows.len());
        let limit =
            self.minutes.map_or(Duration::MAX, |minutes| Duration::from_mins(minutes.get().into()));
        for (case, seed) in rounds().take_while(|_| start.elapsed() < limit) {
            for arm in due(results, case, seed) {
                bar.set_message(excerpt(&format!("{}, {}", case.name, arm.name)));
                results.add(harness.run(case, arm, seed).await?).with_context(cannot_write)?;
                bar.inc(1);
                let rows = &results.rows[earlier..];
                rows.last().inspect(|row| show(row, &bar));
                // A run that always fails must not keep the evaluation from those behind it.
                let is_first_try =
                    |row: &&Row| results.rows[..earlier].iter().all(|old| old.key != row.key);
                let own =
                    rows.iter().rev().filter(|row| row.key.arm == arm.name).filter(is_first_try);
                if own.take_while(|row| row.verdict == Verdict::Unscored).count() == MAX_UNSCORED {
                    let error = Error::new(
                        ErrorKind::Backend,
                        format_args!(
                            "{MAX_UNSCORED} runs of `{}` in a row could not be scored",
                            arm.name
                        ),
                    );
                    return Err(error
                        .help("when that is mended, the same command goes on from here")
                        .into());
                }
            }
        }
        Ok(())
    }
}

fn connect(routing: Routing) -> Result<Destination, Error> {
    Routes::new(routing)
        .map_err(Error::config)?
        .find(None)
        .map_err(|error| Error::config(error.message()))
}

/// The name that the results are filed under. A backend that was given none gets it.
async fn name_model(routing: &mut Routing) -> Result<String, Error> {
    if let Some(model) = &routing.default_model {
        return Ok(model.clone());
    }
    let route = routing.find(None).map_err(|error| Error::config(error.message()))?;
    let backend = &mut routing.backends[routing.routes[route].to[0][0]];
    let model = model_of(backend).await?;
    Ok(backend.model.insert(model).clone())
}

async fn model_of(config: &BackendConfig) -> Result<String, Error> {
    if let Some(model) = &config.model {
        return Ok(model.clone());
    }
    let listed = Backend::new(config.clone())
        .map_err(Error::config)?
        .models(&Credentials::default())
        .await
        .map_err(|error| {
            Error::new(ErrorKind::Backend, error.in_full())
                .help("if the backend lists no models, name one with --model")
        })?;
    only_model(&listed).map(str::to_owned).map_err(|error| Error::config(error.message()))
}

/// With no terminal there is no bar, so each run gets a line.
fn show(Row { key, verdict, cause, .. }: &Row, bar: &ProgressBar) {
    let run = excerpt(&format!("{}, {}, seed {}", key.scenario, key.arm, key.seed));
    let (done, total) = (bar.position(), bar.length().unwrap_or_default());
    let left = indicatif::HumanDuration(bar.elapsed().mul_f64((total - done) as f64 / done as f64));
    match verdict {
        Verdict::Unscored => bar.suspend(|| {
            tracing::warn!("{run} is not scored: {}", excerpt(cause.as_deref().unwrap_or_default()))
        }),
        _ if bar.is_hidden() => tracing::info!("{done}/{total}, {left} left: {run}: {verdict:?}"),
        _ => {}
    }
}
