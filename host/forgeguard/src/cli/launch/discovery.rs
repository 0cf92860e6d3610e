//! Finds the model server, its model and the size of its context.

use std::num::NonZeroU64;
use std::sync::Arc;
use std::time::Duration;

use forgeguard_llm::{
    ApiError, BACKEND_KINDS, Backend, BackendConfig, BackendKind, Credentials, Routes, only_model,
};
use url::Url;

use super::agents::Target;
use crate::Error;
use crate::config::Config;
use crate::options::tables::BackendTable;
use crate::options::values::{BackendName, BackendUrl};

/// The default ports of llama-server, Ollama, vLLM, LM Studio and SGLang.
const USUAL_SERVERS: [(u16, &str); 5] =
    [(8080, "openai"), (11434, "ollama"), (8000, "openai"), (1234, "openai"), (30000, "openai")];
const PATIENCE: Duration = Duration::from_secs(2);
/// Ollama's own choice can be as small as 4,096, which no coding agent fits in.
const OLLAMA_TOKENS: u64 = 32_768;

/// Fills in what the settings leave open about the servers that are running already.
pub(super) async fn settle_backends(config: &mut Config) -> anyhow::Result<()> {
    let is_open = !config.has_routes() && config.backend.main.backend_url.is_none();
    if is_open && is_generic(&config.backend.main) {
        let main = &mut config.backend.main;
        let (url, kind) = find_server(main.backend_port.map(u16::from)).await?;
        (main.backend_url, main.backend) = (Some(BackendUrl(url)), Some(BackendName(kind)));
        // It may be meant for another server, and anything may listen there.
        config.backend.api_key = None;
    }
    let Some(plan) = config.plan()? else { return Ok(()) };
    for mut backend in plan.routing.backends.into_iter().filter(|backend| !backend.is_managed) {
        let table = match config.backend.named.get_mut(&*backend.name) {
            Some(table) => table,
            None if backend.is_named => continue,
            None => {
                backend.model = Some(model(&backend).await?);
                config.backend.main.model.clone_from(&backend.model);
                &mut config.backend.main
            }
        };
        let model = backend.model.clone().or(plan.routing.default_model.clone());
        let profile = Backend::new(backend)?
            .profile(&model.unwrap_or_default(), &Credentials::default())
            .await;
        if let Some(kind) = profile.kind.filter(|_| is_generic(table)) {
            table.backend = Some(BackendName(kind));
        }
        if let (None, Some(trained)) = (table.budget_tokens, profile.trained_tokens) {
            let tokens = profile.context_tokens.unwrap_or(0).max(OLLAMA_TOKENS).min(trained);
            table.budget_tokens = NonZeroU64::new(tokens);
        }
    }
    Ok(())
}

fn is_generic(table: &BackendTable) -> bool {
    table.kind().name == BACKEND_KINDS[0].name
}

async fn find_server(port: Option<u16>) -> anyhow::Result<(Url, &'static BackendKind)> {
    let candidates = port.map_or(USUAL_SERVERS.to_vec(), |port| vec![(port, "openai")]);
    for &(port, kind) in &candidates {
        let url = Url::parse(&format!("http://127.0.0.1:{port}"))?;
        if Backend::new(BackendConfig::at(url.clone(), PATIENCE))?
            .models(&Credentials::default())
            .await
            .is_ok()
        {
            return Ok((url, BackendKind::named(kind).unwrap_or(&BACKEND_KINDS[0])));
        }
    }
    let ports: Vec<_> = candidates.iter().map(|(port, _)| port.to_string()).collect();
    let error = Error::config(format_args!(
        "no server on this machine lists a model at port {}",
        ports.join(", ")
    ));
    Err(error.help("start one, or name it with --backend-url").into())
}

async fn model(backend: &BackendConfig) -> anyhow::Result<String> {
    if let Some(model) = &backend.model {
        return Ok(model.clone());
    }
    let served = Backend::new(backend.clone())?.models(&Credentials::default()).await;
    let served = served.map_err(|error| {
        Error::config(error.in_full())
            .help("check that the server runs, or name its model with --model")
    })?;
    Ok(only_model(&served).map_err(|error| Error::config(error.message()))?.to_owned())
}

/// What the agent is to ask the proxy at `url` for, and the backend that will answer.
pub(super) async fn target(routes: &Routes, url: String) -> anyhow::Result<(Target, Arc<Backend>)> {
    let (routing, credentials) = (routes.routing(), Credentials::default());
    let wrong = |error: ApiError| Error::config(error.message());
    let model = match &routing.default_model {
        Some(model) => model.clone(),
        None => {
            let names = routes.names_of(routing.find(None).map_err(wrong)?, &credentials).await;
            let unnamed =
                || Error::config("the routes name no model").help("choose one with --model");
            names.into_iter().next().ok_or_else(unnamed)?
        }
    };
    let destination = routes.find(Some(&model)).map_err(wrong)?;
    let served = destination.served_model(&credentials).await.unwrap_or(model.clone());
    let backend = Arc::clone(destination.backend());
    let context_tokens = backend.context(&served, &credentials).await.map(|(tokens, _)| tokens);
    let routed = routing.routes.iter().flat_map(|route| route.models.clone()).collect();
    Ok((Target { url, model, context_tokens, routed }, backend))
}
