//! `forgeguard proxy`.

use anyhow::Context;
use forgeguard_core::{Guard, Plugin};
use forgeguard_llm::Backend;
use forgeguard_proxy::{DEFAULT_MAX_BODY_BYTES, Proxy};
use forgeguard_sandbox::{Origin, Registry};
use tokio::net::TcpListener;
use tracing::Level;

use crate::config::{Config, mib_to_bytes};
use crate::options::Options;
use crate::{logging, plugins};

const DEFAULT_HOST: &str = "127.0.0.1";
const DEFAULT_PORT: u16 = 8081;

pub(crate) async fn run(flags: Options) -> anyhow::Result<()> {
    let config = Config::load(flags)?;
    let options = &config.options;
    logging::start(if options.verbose { Level::DEBUG } else { Level::INFO });
    let backend = Backend::new(options.backend()?)?;
    let registry = plugins::load(&config).await?;
    announce(&registry);
    let mut adaptations = options.adaptations();
    if options.inject_respond_tool {
        adaptations.added_tool = Some(plugins::tool(&registry, "respond").await?);
    }
    let proxy = Proxy::new(Guard::new(registry.chain(), options.rules()), backend)
        .adaptations(adaptations)
        .max_body_bytes(options.max_body_mib.map_or(DEFAULT_MAX_BODY_BYTES, mib_to_bytes))
        .serialize(options.serialize);

    let (host, port) =
        (options.host.as_deref().unwrap_or(DEFAULT_HOST), options.port.unwrap_or(DEFAULT_PORT));
    let listener = TcpListener::bind((host, port)).await;
    let listener = listener.with_context(|| format!("cannot listen on {host}:{port}"))?;
    // Each sees every signal, so the second one ends at the second signal.
    let (mut first, mut second) = (Stop::new()?, Stop::new()?);
    println!("http://{}", listener.local_addr()?);
    let drain = async {
        first.asked().await;
        tracing::info!("finishing the requests in flight; signal again to stop at once");
    };
    tokio::select! {
        () = proxy.serve(listener, drain) => {}
        () = async { second.asked().await; second.asked().await } => {}
    }
    Ok(())
}

/// A drop-in shapes the calls that clients run, so the operator sees exactly which ones do.
fn announce(registry: &Registry) {
    for entry in
        registry.entries.iter().filter(|entry| entry.enabled && entry.origin != Origin::Bundled)
    {
        let name = &entry.plugin.about().name;
        tracing::info!("plugin `{name}` from {}, sha256:{}", entry.origin, entry.digest);
    }
    for refused in &registry.refused {
        tracing::warn!("not loaded: {refused}");
    }
}

/// The signals that ask the process to end.
#[cfg(unix)]
struct Stop(tokio::signal::unix::Signal, tokio::signal::unix::Signal);

#[cfg(windows)]
struct Stop(tokio::signal::windows::CtrlC, tokio::signal::windows::CtrlBreak);

impl Stop {
    #[cfg(unix)]
    fn new() -> std::io::Result<Self> {
        use tokio::signal::unix::{SignalKind, signal};
        Ok(Self(signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?))
    }

    #[cfg(windows)]
    fn new() -> std::io::Result<Self> {
        use tokio::signal::windows::{ctrl_break, ctrl_c};
        Ok(Self(ctrl_c()?, ctrl_break()?))
    }

    async fn asked(&mut self) {
        tokio::select! {
            _ = self.0.recv() => {}
            _ = self.1.recv() => {}
        }
    }
}
