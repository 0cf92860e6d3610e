//! Finds the model server, its model and the size of its context.

use std::time::Duration;

use forgeguard_llm::{BACKEND_KINDS, Backend, BackendConfig, BackendKind, Credentials, only_model};
use url::Url;

use crate::Error;
use crate::config::Config;

/// The default ports of llama-server, Ollama, vLLM, LM Studio and SGLang.
const USUAL_SERVERS: [(u16, &str); 5] =
    [(8080, "openai"), (11434, "ollama"), (8000, "openai"), (1234, "openai"), (30000, "openai")];
const PATIENCE: Duration = Duration::from_secs(2);
/// Ollama's own choice can be as small as 4,096, which no coding agent fits in.
const OLLAMA_TOKENS: u64 = 32_768;

/// Fills in what the settings leave open about a server that is running already.
pub(super) async fn settle_backend(config: &mut Config) -> anyhow::Result<()> {
    let is_unnamed = |config: &Config| config.backend.kind.name == BACKEND_KINDS[0].name;
    if config.backend.url.is_none() && is_unnamed(config) {
        let (url, kind) = find_server(config.backend.port.map(u16::from)).await?;
        (config.backend.url, config.backend.kind, config.backend.serialize) =
            (Some(url), kind, false);
        // It may be meant for another server, and anything may listen there.
        config.backend.api_key = None;
    }
    let Some(plan) = config.plan()?.filter(|plan| plan.launch.is_none()) else { return Ok(()) };
    let model = model(&plan.backend).await?;
    let profile = Backend::new(plan.backend)?.profile(&model, &Credentials::default()).await;
    if let Some(kind) = profile.kind.filter(|_| is_unnamed(config)) {
        config.backend.kind = kind;
    }
    if let (None, Some(trained)) = (config.backend.budget_tokens, profile.trained_tokens) {
        config.backend.budget_tokens =
            Some(profile.context_tokens.unwrap_or(0).max(OLLAMA_TOKENS).min(trained));
    }
    config.backend.model = Some(model);
    Ok(())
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

pub(super) async fn model_and_context(
    backend: BackendConfig,
) -> anyhow::Result<(String, Option<u64>)> {
    let (model, set) = (model(&backend).await?, backend.window);
    let told = Backend::new(backend)?.profile(&model, &Credentials::default()).await.context_tokens;
    Ok((model, set.or(told)))
}
