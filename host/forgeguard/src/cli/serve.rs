//! `forgeguard proxy`.

use anyhow::Context;
use forgeguard_core::Guard;
use forgeguard_llm::Backend;
use forgeguard_proxy::{DEFAULT_MAX_BODY_BYTES, Proxy, Served};
use forgeguard_runner::{Audit, Ids};
use serde_json::{Value, json};
use tokio::net::TcpListener;

use super::logging;
use super::signals::Stop;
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
    let mut adaptations = options.adaptations();
    if options.inject_respond_tool {
        let respond = loaded
            .registry
            .enabled()
            .flat_map(|entry| &entry.tools)
            .find(|tool| tool.name == "respond");
        adaptations.added_tool = Some(
            respond.ok_or_else(|| mistake("no enabled plugin offers the `respond` tool"))?.clone(),
        );
    }
    let mut proxy = Proxy::new(Guard::new(loaded.registry.chain(), options.rules()), backend)
        .adaptations(adaptations)
        .max_body_bytes(options.max_body_mib.map_or(DEFAULT_MAX_BODY_BYTES, mib_to_bytes))
        .serialize(options.serialize);
    if let Some(audit) = loaded.audit(&config)? {
        proxy = proxy.observe(move |served| record(&audit, served));
    }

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
