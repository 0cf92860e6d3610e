//! `forgeguard check`.

mod probe;

use std::io::{self, Write};
use std::process::ExitCode;
use std::time::Duration;

use clap::Args;
use forgeguard_core::{Chain, Guard, Rules};
use forgeguard_llm::{Routes, Routing};
use forgeguard_proxy::{Pipeline, Proxy};
use forgeguard_runner::no_backend;
use tokio::net::TcpListener;
use tokio::sync::watch;

use super::terminal::inert;
use super::{logging, serve, tls};
use crate::config::Config;
use crate::options::Options;
use crate::plugins::{self, Tools};
use crate::profiles;

#[derive(Args)]
pub(super) struct Arguments {
    /// Also ask the model for a tool call, and say what to change if it makes none
    #[arg(long)]
    probe: bool,
    #[command(flatten)]
    options: Box<Options>,
}

impl Arguments {
    /// With no flag that names a backend or a file, it checks every profile.
    pub(super) async fn run(self) -> anyhow::Result<ExitCode> {
        logging::start(tracing::Level::WARN);
        let bundled_only = Config::load(Options { no_plugins: true, ..Options::default() })?;
        let runtime = plugins::load(&bundled_only, Tools::Only(&[])).await;
        let runtime = runtime
            .map(|loaded| format!("{} plugins run in the sandbox", loaded.registry.entries.len()));
        let mut is_sound = report("runtime", runtime.map_err(Into::into))?;
        let flags = *self.options;
        let subjects = if self.probe || flags.names_backend_or_file() {
            vec![("settings".to_owned(), flags.or_default_profile())]
        } else {
            let profile = |name: String| (format!("profile {name}"), Options::of_profile(name));
            profiles::names()?.into_iter().map(profile).collect()
        };
        if subjects.is_empty() {
            is_sound &= report(
                "profiles",
                Err(anyhow::anyhow!("there is none; `forgeguard init` makes one")),
            )?;
        }
        for (subject, flags) in subjects {
            let checked = check(flags).await;
            let shown = checked
                .as_ref()
                .map(|_| "valid".to_owned())
                .map_err(|error| anyhow::anyhow!("{error:#}"));
            is_sound &= report(&subject, shown)?;
            if let (true, Ok(config)) = (self.probe, checked) {
                for (subject, finding) in probe::run(&config).await {
                    is_sound &= report(&subject, finding)?;
                }
            }
        }
        is_sound &= report("listener", listen().await)?;
        Ok(ExitCode::from(u8::from(!is_sound)))
    }
}

fn report(subject: &str, result: anyhow::Result<String>) -> io::Result<bool> {
    let line = match &result {
        Ok(finding) => format!("OK     {subject}: {finding}"),
        Err(error) => format!("ERROR  {subject}: {error:#}"),
    };
    writeln!(io::stdout(), "{}", inert(&line)).map(|()| result.is_ok())
}

async fn check(flags: Options) -> anyhow::Result<Config> {
    let config = Config::load(flags)?;
    config.plan()?.ok_or_else(no_backend)?;
    tls::acceptor(&config)?;
    serve::access(&config, &plugins::load(&config, Tools::Only(&[])).await?.registry)?;
    Ok(config)
}

/// The route that it asks never reaches the backend.
async fn listen() -> anyhow::Result<String> {
    let listener = TcpListener::bind("127.0.0.1:0").await?;
    let url = format!("http://{}", listener.local_addr()?);
    let pipeline = Pipeline::new(Guard::new(Chain::new([]), Rules::default()));
    let routes = Routes::new(Routing::at(url.parse()?, Duration::from_secs(1)))?;
    tokio::spawn(
        Proxy::new(watch::channel(pipeline.into()).1, routes.into(), Default::default())
            .serve(listener, std::future::pending()),
    );
    let client = reqwest::Client::builder().no_proxy().tls_certs_only([]).build()?;
    client.get(format!("{url}/forge/health")).send().await?.error_for_status()?;
    Ok("/forge/health answers on loopback".to_owned())
}
