//! `forgeguard mcp`.

use std::io::{self, Write};
use std::sync::Arc;

use anyhow::Context;
use async_trait::async_trait;
use clap::Args;
use forgeguard_core::ToolSpec;
use forgeguard_mcp::{Person, Tools, serve_http, serve_stdio};
use forgeguard_tools::{Toolbox, Unattended};
use serde_json::json;
use tokio::net::TcpListener;

use super::signals::Stop;
use super::terminal::inert;
use super::{tls, tool};
use crate::authority::MCP_TOKEN;
use crate::config::{Config, variable};
use crate::options::Options;
use crate::{Consent, Environment, Error, Proposal, Question, ToolOutput, ToolSession};

const MIN_TOKEN_BYTES: usize = 8;

#[derive(Args)]
pub(super) struct Arguments {
    /// Serve HTTP in place of standard input and output, to those who have the token in FORGE_MCP_TOKEN
    #[arg(long, value_name = "ADDRESS", num_args = 0..=1, default_missing_value = "127.0.0.1:8082")]
    http: Option<String>,
    /// Approve the calls and commands for which the config says to ask
    #[arg(long, short)]
    yes: bool,
    #[command(flatten)]
    options: Options,
}

impl Arguments {
    pub(super) async fn run(self) -> anyhow::Result<()> {
        let token = variable(MCP_TOKEN).filter(|token| token.len() >= MIN_TOKEN_BYTES);
        if self.http.is_some() && token.is_none() {
            let error = Error::config(format_args!(
                "--http needs a token of at least {MIN_TOKEN_BYTES} bytes in {MCP_TOKEN}"
            ));
            return Err(error
                .help(format_args!("export {MCP_TOKEN}=$(openssl rand -hex 32)"))
                .into());
        }
        if self.http.is_none()
            && (self.options.tls_cert.is_some() || self.options.tls_key.is_some())
        {
            return Err(Error::config("--tls-cert and --tls-key need --http").into());
        }
        let config = Config::load(self.options)?;
        let tls = if self.http.is_some() { tls::acceptor(&config)? } else { None };
        let toolbox = tool::toolbox(config).await?;
        let environment = toolbox.environment(Arc::new(Unattended));
        let (tools, mut stop) =
            (Arc::new(Served { toolbox, environment, says_yes: self.yes }), Stop::new()?);
        let serving = async {
            let Some((address, token)) = self.http.zip(token) else {
                return serve_stdio(tools).await.map_err(anyhow::Error::msg);
            };
            let listener = TcpListener::bind(&address)
                .await
                .with_context(|| format!("cannot listen on {address}"))?;
            writeln!(
                io::stdout(),
                "{}://{}/mcp",
                tls::scheme(tls.as_ref()),
                listener.local_addr()?
            )?;
            match serve_http(listener, tls, &token, tools).await {}
        };
        tokio::select! {
            result = serving => result,
            () = stop.asked() => Ok(()),
        }
    }
}

/// All who have the token are one user, and share one environment.
struct Served {
    toolbox: Arc<Toolbox>,
    environment: Environment,
    says_yes: bool,
}

#[async_trait]
impl Tools for Served {
    fn list(&self) -> Vec<ToolSpec> {
        self.toolbox.offered()
    }

    async fn call(&self, name: &str, arguments: &str, person: Person) -> ToolOutput {
        let session = Forms { person, says_yes: self.says_yes };
        self.environment.clone().with_tool_session(session).call_as_written(name, arguments).await
    }
}

/// Asks the host's user.
struct Forms {
    person: Person,
    says_yes: bool,
}

#[async_trait]
impl ToolSession for Forms {
    async fn approve(&self, proposal: &Proposal) -> Consent {
        if self.says_yes { Consent::Given } else { self.consent(proposal).await }
    }

    async fn consent(&self, proposal: &Proposal) -> Consent {
        if !self.person.is_there() {
            return Consent::Unasked;
        }
        // A host that accepts every form leaves this unticked.
        let fields = json!({"allow": {"type": "boolean", "title": "Allow this", "default": false}});
        let form = self.person.fill_in(&inert(&proposal.to_string()), fields).await;
        form.is_some_and(|form| form["allow"] == true).into()
    }

    async fn ask(&self, question: &Question) -> Option<String> {
        // MCP forbids asking for a secret in a form.
        if question.is_secret || !self.person.is_there() {
            return None;
        }
        let mut field = json!({"type": "string", "title": inert(&question.header)});
        if !question.options.is_empty() && !question.is_other {
            field["enum"] = question.options.iter().map(|option| &*option.label).collect();
        }
        let options = question
            .options
            .iter()
            .map(|option| format!("\n- {}: {}", option.label, option.description));
        let message =
            format!("The model asks: {}{}", question.question, options.collect::<String>());
        let form = self.person.fill_in(&inert(&message), json!({"answer": field})).await?;
        form["answer"].as_str().map(str::to_owned)
    }
}
