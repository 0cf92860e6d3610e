//! Finds out whether a backend's model can call a tool, and in which way.

use std::convert::Infallible;

use forgeguard_core::{Guard, GuardError, Outcome, Report, Rules};
use forgeguard_llm::{
    BackendConfig, BackendError, ClientRequest, Credentials, Router, Routes, Routing,
};
use forgeguard_runner::no_backend;
use serde_json::json;

use crate::cli::backend;
use crate::config::Config;
use crate::plugins::{self, Tools};

const SUBJECT: &str = "tool calling";

/// A finding for each backend, with its subject.
pub(super) async fn run(config: &Config) -> Vec<(String, anyhow::Result<String>)> {
    let findings = async {
        let registry = plugins::load(config, Tools::Only(&[])).await?.registry;
        let guard = Guard::new(registry.chain(), Rules { max_retries: 1, ..config.rules });
        backend::with(config.plan()?.ok_or_else(no_backend)?, async |routing| {
            let mut findings = Vec::new();
            for backend in routing.backends {
                let subject = if backend.is_named {
                    format!("{SUBJECT} on {}", backend.name)
                } else {
                    SUBJECT.into()
                };
                findings.push((subject, probe(&guard, backend).await));
            }
            Ok(findings)
        })
        .await
    };
    findings.await.unwrap_or_else(|error| vec![(SUBJECT.into(), Err(error))])
}

async fn probe(guard: &Guard, backend: BackendConfig) -> anyhow::Result<String> {
    let (prompted, capabilities) = (backend.prompted, backend.kind.capabilities);
    let routes = Routes::new(Routing::single(backend))?;
    let cause = match ask(guard, &routes, prompted).await {
        Ok(Some(Outcome::Passed)) => return Ok("the model calls tools natively".to_owned()),
        Ok(Some(Outcome::Repaired)) => {
            return Ok("the model's call works once it is rescued or repaired".to_owned());
        }
        Ok(Some(_)) => return Ok("the model's call works after a retry".to_owned()),
        Ok(None) => "the model made no call".to_owned(),
        Err(error @ BackendError::Refused(_)) => error.in_full(),
        Err(error) => anyhow::bail!("{error}\n  help: check that the server runs at --backend-url"),
    };
    let can_prompt = !prompted && capabilities.takes_prompt_mode;
    let help = if can_prompt && matches!(ask(guard, &routes, true).await, Ok(Some(_))) {
        "it does call tools with --backend-capability prompt"
    } else {
        let usual = "check --model and --backend-api-key, or choose a model that was trained \
                     to call tools";
        capabilities.tool_calling_help.filter(|_| can_prompt).unwrap_or(usual)
    };
    anyhow::bail!("{cause}\n  help: {help}")
}

/// How the call came about, if there was one.
async fn ask(
    guard: &Guard,
    routes: &Routes,
    prompted: bool,
) -> Result<Option<Outcome>, BackendError> {
    let city =
        json!({"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]});
    let tool = json!({"name": "get_weather", "description": "Get the weather in a city.", "parameters": city});
    let body = json!({
        "messages": [{"role": "user", "content": "What is the weather in Oslo now?"}],
        "tools": [{"type": "function", "function": tool}],
        "max_tokens": 512,
    });
    let client = ClientRequest::from_json(&body)?;
    let (mut request, mut report) = (client.request.clone(), Report::default());
    request.facts.prompted = prompted;
    let mut router = Router::new(routes.find(None)?, client.into(), Credentials::default()).await?;
    match guard.run(request, &mut router, None::<&mut Infallible>, &mut report).await {
        Err(GuardError::Model(error)) => Err(error),
        result => {
            Ok(result.is_ok_and(|delivery| !delivery.calls.is_empty()).then_some(report.outcome))
        }
    }
}
