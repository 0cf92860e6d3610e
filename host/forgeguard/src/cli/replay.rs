//! `forgeguard replay`.

use std::io::Write;
use std::path::PathBuf;
use std::process::ExitCode;

use clap::Args;
use forgeguard_authoring::Fixtures;
use forgeguard_core::{Guard, OnExhausted, Rules};

use super::logging;
use super::terminal::{excerpt, inert};
use crate::config::Config;
use crate::options::Options;
use crate::plugins::{self, Tools};

#[derive(Args)]
pub(super) struct Arguments {
    /// From `proxy --capture`, or in the format of `plugin test`
    #[arg(required = true, value_name = "FILE")]
    files: Vec<PathBuf>,
    #[command(flatten)]
    options: Options,
}

impl Arguments {
    pub(super) async fn run(self) -> anyhow::Result<ExitCode> {
        let config = Config::load(self.options)?;
        logging::start_as_told(&config);
        let files = self
            .files
            .iter()
            .map(|path| Fixtures::of_replies(path))
            .collect::<Result<Vec<_>, _>>()?;
        let loaded = plugins::load(&config, Tools::Only(&[])).await?;
        loaded.announce();
        let guard = Guard::new(
            loaded.registry.chain(),
            Rules {
                max_retries: 1,
                max_tool_errors: 1,
                on_exhausted: OnExhausted::Text,
                ..config.rules
            },
        );
        let (mut out, mut same, mut changed) = (std::io::stdout(), 0, 0);
        for case in files.iter().flat_map(|Fixtures(cases)| cases) {
            let Err(difference) = case.replay(&guard).await else {
                same += 1;
                continue;
            };
            changed += 1;
            writeln!(out, "changed  {}", excerpt(&case.id))?;
            inert(&difference).lines().try_for_each(|line| writeln!(out, "         {line}"))?;
        }
        writeln!(out, "{changed} changed, {same} unchanged")?;
        Ok(ExitCode::from(u8::from(changed > 0)))
    }
}
