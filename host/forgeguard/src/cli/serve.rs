//! `forgeguard proxy`.

use std::io::Write;
use std::sync::{Arc, Mutex, PoisonError, Weak};

use forgeguard_core::{Caller, Guard, Plugin, Rules};
use forgeguard_llm::{BackendConfig, Routes, Routing, Sampling};
use forgeguard_proxy::{Access, Dashboard, Pipeline, Proxy, Served};
use forgeguard_runner::no_backend;
use forgeguard_sandbox::{Entry, LoadError, Refused, Registry};
use forgeguard_tools::{Audit, Ids, RuleTargets};
use serde_json::{Value, json};
use tokio::net::TcpListener;
use tokio::sync::watch;

use super::capture::{Capture, REDACT};
use super::signals::Stop;
use super::{backend, listening, logging, memory, metrics, reload, tls};
use crate::Error;
use crate::config::Config;
use crate::options::Options;
use crate::plugins::{self, Tools};
use crate::routes::Plan;

pub(super) async fn run(flags: Options) -> anyhow::Result<()> {
    let config = Config::load(flags.or_default_profile())?;
    logging::start_as_told(&config);
    let plan = config
        .plan()?
        .ok_or_else(|| no_backend().help("`forgeguard init` saves either as a profile"))?;
    let tls = tls::acceptor(&config)?;
    let scheme = tls::scheme(tls.as_ref());
    with_proxy(&config, plan, async |proxy, access, _| {
        let listener = listen(&config, &access).await?;
        serve(proxy.access(access).tls(tls), listener, scheme).await
    })
    .await
}

/// Has the plugins, the backends and a proxy for them ready while `work` lasts.
pub(super) async fn with_proxy<T>(
    config: &Config,
    plan: Plan,
    work: impl AsyncFnOnce(Proxy, Access, Arc<Routes>) -> anyhow::Result<T>,
) -> anyhow::Result<T> {
    let (metrics, budget) = (metrics::start()?, memory::budget(config)?);
    let loaded = plugins::load(
        config,
        Tools::Only(if config.proxy.capture.is_some() { &[REDACT] } else { &[] }),
    )
    .await?;
    loaded.announce();
    // An idle proxy would otherwise keep all that loading has freed.
    memory::release();
    let (audit, access) = (loaded.audit(config)?, access(config, &loaded.registry)?);
    let capture = Capture::start(config)?;
    let dashboard = config.proxy.has_dashboard.then(|| Dashboard::new(capture.is_some()));
    let pipeline = |registry: &Registry| {
        pipeline(config, registry, audit.as_ref(), capture.as_ref()).map(Arc::new)
    };
    let (latest, receiver) = watch::channel(pipeline(&loaded.registry)?);
    let reloading = reload::follow(config, loaded, |registry| {
        pipeline(registry).map(|next| drop(latest.send_replace(next)))
    });

    backend::with(plan, async |mut routing| {
        if config.proxy.only_observes {
            tracing::warn!(
                "only observing: no reply is repaired or refused, and no request is changed"
            );
            leave_traffic_alone(&mut routing);
        }
        routing.backends.iter_mut().for_each(|backend| backend.budget = budget.clone());
        let routes = Arc::new(Routes::new(routing).map_err(Error::config)?);
        let proxy =
            Proxy::new(receiver, Arc::clone(&routes), listening::limits(config.proxy.limits))
                .budget(budget)
                .keep_alive(config.proxy.keep_alive)
                .dashboard(dashboard)
                .metrics(move || metrics.render());
        tokio::select! {
            result = work(proxy, access, routes) => result,
            never = reloading => match never {},
            never = memory::keep_releasing() => match never {},
        }
    })
    .await
}

fn leave_traffic_alone(routing: &mut Routing) {
    routing.routes.iter_mut().for_each(|route| route.escalate_to = None);
    for backend in &mut routing.backends {
        *backend = BackendConfig {
            is_verbatim: true,
            prompted: false,
            reasoning_replay: None,
            sampling: Sampling::default(),
            ..backend.clone()
        };
    }
}

pub(super) fn access(config: &Config, registry: &Registry) -> Result<Access, Error> {
    let mut access = Access::default();
    access.origins.clone_from(&config.proxy.allow_origin);
    access.hosts.clone_from(&config.proxy.allow_host);
    for (name, table) in &config.proxy.callers {
        let wrong = |cause: &str| {
            config.source.error_at(&["callers", name], format_args!("caller {name:?} {cause}"))
        };
        let key = std::env::var(&table.key_env).unwrap_or_default();
        if key.trim().is_empty() {
            return Err(wrong("has no key: the variable that `key_env` names is not set"));
        }
        if table.allowed_tools.is_some() && !registry.named("policy").any(|entry| entry.enabled) {
            return Err(wrong("has `allowed_tools`, which need the plugin `policy`"));
        }
        if table.allowed_tools.is_some() && config.proxy.only_observes {
            return Err(wrong("has `allowed_tools`, which `observe` would not enforce"));
        }
        let caller = Caller { name: name.clone(), allowed_tools: table.allowed_tools.clone() };
        if !access.add_key(key.trim(), caller, table.requests_per_minute) {
            return Err(wrong("has the key of another"));
        }
    }
    Ok(access)
}

pub(super) async fn listen(config: &Config, access: &Access) -> anyhow::Result<TcpListener> {
    let listener = listening::listen(config).await?;
    let address = listener.local_addr()?.ip();
    if !address.is_loopback() && !access.has_keys() {
        tracing::warn!(
            "anyone who can reach {address} can use the model; add [callers] with keys to the config"
        );
    }
    Ok(listener)
}

async fn serve(proxy: Proxy, listener: TcpListener, scheme: &str) -> anyhow::Result<()> {
    // Each sees every signal, so the second one ends at the second signal.
    let (mut first, mut second) = (Stop::new()?, Stop::new()?);
    // A log on a full disk must not keep it from serving.
    let _ = writeln!(std::io::stdout(), "{scheme}://{}", listener.local_addr()?);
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

fn pipeline(
    config: &Config,
    registry: &Registry,
    audit: Option<&Audit>,
    capture: Option<&Capture>,
) -> Result<Pipeline, Error> {
    let guard =
        Guard::new(registry.chain(), Rules { compacts: config.proxy.compacts, ..config.rules });
    let pipeline = if config.proxy.only_observes {
        Pipeline::shadowing(guard)
    } else if config.proxy.inject_respond_tool {
        let respond =
            registry.enabled().flat_map(|entry| &entry.tools).find(|tool| tool.name == "respond");
        let respond =
            respond.ok_or_else(|| Error::config("no enabled plugin offers the `respond` tool"))?;
        Pipeline::new(guard).answering_with(respond.clone())
    } else {
        Pipeline::new(guard)
    };
    let mut pipeline = pipeline.listing(listing(registry));
    let mentions = RuleTargets::of(registry);
    if !mentions.is_empty() {
        pipeline = pipeline.observe(idle_rule_warner(mentions));
    }
    if let Some(capture) = capture {
        pipeline = pipeline.keep_replies().observe(capture.observer(registry, config)?);
    }
    Ok(match audit.map(|audit| audit.of_plugins(registry)) {
        Some(audit) => pipeline.observe(move |served| record(&audit, served)),
        None => pipeline,
    })
}

/// Only a request tells which tools there are. A client sends the same ones each time.
fn idle_rule_warner(mentions: RuleTargets) -> impl Fn(&Served<'_>) {
    let last_checked = Mutex::new(Weak::new());
    move |served| {
        let tools = &served.request.tools;
        let earlier = std::mem::replace(
            &mut *last_checked.lock().unwrap_or_else(PoisonError::into_inner),
            Arc::downgrade(tools),
        );
        if !tools.is_empty() && earlier.as_ptr() != Arc::as_ptr(tools) {
            mentions.warn_of_idle(&tools.specs().collect::<Vec<_>>());
        }
    }
}

/// The plugins as the dashboard shows them.
fn listing(registry: &Registry) -> Value {
    let failed = registry.refused.iter().map(|Refused { origin, cause, .. }| {
        // What a guest has said is for the operator's log alone.
        let cause = match cause {
            LoadError::Failed(_) | LoadError::Declined(_) => "does not start; the log says why",
            _ => &cause.to_string(),
        };
        json!({"state": "failed", "from": origin.to_string(), "cause": cause})
    });

    let loaded = registry.entries.iter().map(|Entry { plugin, origin, digest, enabled, .. }| {
        let roles: Vec<_> = plugin.about().roles.iter().map(|role| role.name()).collect();
        json!({
            "state": if *enabled { "enabled" } else { "disabled" }, "name": plugin.about().name, "roles": roles,
            "grants": plugin.grants(), "from": origin.to_string(), "sha256": digest,
        })
    });
    failed.chain(loaded).collect()
}

fn record(audit: &Audit, served: &Served<'_>) {
    if served.is_cancelled {
        return;
    }
    let ids = Ids {
        request: served.request_id.to_owned(),
        session: served.session_id.map(str::to_owned),
        caller: served.caller.map(str::to_owned),
        traceparent: served.traceparent.map(str::to_owned),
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
        served.result.err().map(|error| error.status.as_u16().to_string()),
        body,
    );
}
