//! `forgeguard proxy`.

use std::sync::Arc;

use anyhow::Context;
use forgeguard_core::Guard;
use forgeguard_llm::Backend;
use forgeguard_proxy::{DEFAULT_MAX_BODY_BYTES, Guarding, Proxy, Served};
use forgeguard_runner::{Audit, Ids};
use forgeguard_sandbox::Registry;
use serde_json::{Value, json};
use tokio::net::TcpListener;
use tokio::sync::watch;

use super::signals::Stop;
use super::{logging, reload};
use crate::Error;
use crate::config::{Config, mib_to_bytes, mistake};
use crate::options::Options;
use crate::plugins::{self, Tools};

const DEFAULT_HOST: &str = "127.0.0.1";
const DEFAULT_PORT: u16 = 8081;

pub(super) async fn run(flags: Options) -> anyhow::Result<()> {
    let config = Config::load(flags)?;
    let options = &config.options;
    logging::start(options.log_level());
    let backend = Backend::new(options.backend().ok_or_else(forgeguard_runner::no_backend)?)?;
    let loaded = plugins::load(&config, Tools::Only(&[])).await?;
    loaded.announce();
    let audit = loaded.audit(&config)?;
    let guarding = |registry: &Registry| guarding(options, registry, audit.as_ref()).map(Arc::new);
    let (latest, receiver) = watch::channel(guarding(&loaded.registry)?);
    let proxy = Proxy::new(receiver, backend)
        .max_body_bytes(options.max_body_mib.map_or(DEFAULT_MAX_BODY_BYTES, mib_to_bytes))
        .serialize(options.serialize);
    let reloading = reload::follow(&config, loaded, |registry| {
        guarding(registry).map(|next| drop(latest.send_replace(next)))
    });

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
        never = reloading => match never {},
        () = async { second.asked().await; second.asked().await } => {}
    }
    Ok(())
}

fn guarding(
    options: &Options,
    registry: &Registry,
    audit: Option<&Audit>,
) -> Result<Guarding, Error> {
    let mut adaptations = options.adaptations();
    if options.inject_respond_tool {
        let respond =
            registry.enabled().flat_map(|entry| &entry.tools).find(|tool| tool.name == "respond");
        adaptations.added_tool = Some(
            respond.ok_or_else(|| mistake("no enabled plugin offers the `respond` tool"))?.clone(),
        );
    }
    let guarding = Guarding::new(Guard::new(registry.chain(), options.rules()), adaptations);
    Ok(match audit.map(|audit| audit.of_plugins(registry)) {
        Some(audit) => guarding.observe(move |served| record(&audit, served)),
        None => guarding,
    })
}

fn record(audit: &Audit, served: &Served<'_>) {
    let ids = Ids {
        request: served.request_id.to_owned(),
        session: served.session_id.map(str::to_owned),
    };
    let body = || {
        let reply = served
            .result
            .ok()
            .flatten()
            .map(|delivery| json!({"content": delivery.text.prose, "calls": delivery.calls}));
        json!({"request": serde_json::from_slice::<Value>(served.body).ok(), "reply": reply})
    };
    audit.reply(
        &ids,
        served.report,
        served.duration,
        served.usage.clone(),
        served.result.err().map(|status| status.to_string()),
        body,
    );
}
