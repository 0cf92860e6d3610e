//! `forgeguard mcp`.

mod door;
mod forms;

use std::io::{self, Write};
use std::sync::{Arc, PoisonError, RwLock};

use anyhow::Context;
use async_trait::async_trait;
use clap::Args;
use forgeguard_core::Caller;
use forgeguard_mcp::{Offered, Person, Tools, serve_http, serve_stdio};
use forgeguard_tools::{ToolEntry, Toolbox, Unattended};
use tokio::net::TcpListener;
use tokio::sync::watch;

use self::door::Keys;
use self::forms::Forms;
use super::signals::Stop;
use super::{metrics, reload, tls, tool};
use crate::config::Config;
use crate::options::Options;
use crate::{Environment, Error, ToolOutput};

#[derive(Args)]
pub(super) struct Arguments {
    /// Serve HTTP in place of standard input and output, to those who have FORGE_MCP_TOKEN or else a caller's key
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
        if self.http.is_none()
            && (self.options.tls_cert.is_some() || self.options.tls_key.is_some())
        {
            return Err(Error::config("--tls-cert and --tls-key need --http").into());
        }
        let config = Config::load(self.options)?;
        let web = match self.http {
            Some(address) => {
                Some((address, door::token(&config)?, tls::acceptor(&config)?, metrics::start()?))
            }
            None => None,
        };
        let loaded = tool::load(&config).await?;
        let toolbox = config.toolbox(&loaded).await?;
        tool::check_rules(&config, &toolbox)?;
        let latest =
            Arc::new(Latest { toolbox: toolbox.into(), reloads: watch::Sender::default() });
        let serve = |caller: Option<&Caller>| -> Arc<dyn Tools> {
            let environment =
                latest.toolbox().environment(Arc::new(Unattended)).with_caller(caller.cloned());
            Arc::new(Served { latest: Arc::clone(&latest), environment, says_yes: self.yes })
        };
        let (registry, mut stop) = (loaded.registry.copy(), Stop::new()?);
        let serving = async {
            let Some((address, token, tls, metrics)) = web else {
                return serve_stdio(serve(None)).await.map_err(anyhow::Error::msg);
            };
            let keys = Keys::new(token, &config, &{ registry }, metrics)?;
            let tools = keys
                .access
                .callers()
                .map(|caller| (caller.name.clone(), serve(Some(caller))))
                .collect();
            let listener = TcpListener::bind(&address)
                .await
                .with_context(|| format!("cannot listen on {address}"))?;
            writeln!(
                io::stdout(),
                "{}://{}/mcp",
                tls::scheme(tls.as_ref()),
                listener.local_addr()?
            )?;
            match serve_http(listener, tls, Box::new(keys), tools).await {}
        };
        let reloading = reload::follow(&config, loaded, |registry| {
            let next = latest.toolbox().reloaded(config.tool_guard(registry), registry);
            tool::check_rules(&config, &next).map(|()| latest.replace(next))
        });
        let mut server_changes = latest.toolbox().server_changes();
        let passing_on = async {
            while server_changes.changed().await.is_ok() {
                latest.reloads.send_replace(());
            }
            std::future::pending().await
        };
        tokio::select! {
            result = passing_on => result,
            result = serving => result,
            never = reloading => match never {},
            () = stop.asked() => Ok(()),
        }
    }
}

/// The tools of the plugins as they are now. A call keeps those that it began with.
struct Latest {
    toolbox: RwLock<Arc<Toolbox>>,
    reloads: watch::Sender<()>,
}

impl Latest {
    fn toolbox(&self) -> Arc<Toolbox> {
        Arc::clone(&self.toolbox.read().unwrap_or_else(PoisonError::into_inner))
    }

    fn replace(&self, toolbox: Toolbox) {
        *self.toolbox.write().unwrap_or_else(PoisonError::into_inner) = toolbox.into();
        self.reloads.send_replace(());
    }
}

/// All who have one key are one user, and share one environment.
struct Served {
    latest: Arc<Latest>,
    environment: Environment,
    says_yes: bool,
}

#[async_trait]
impl Tools for Served {
    fn list(&self) -> Vec<Offered> {
        let offer = |tool: ToolEntry| Offered {
            is_listed: self.environment.can_use(&tool),
            is_open_world: tool.plugin().is_none_or(|plugin| plugin.reaches_outside()),
            is_destructive: !tool.spec.is("read-only")
                && tool
                    .plugin()
                    .is_none_or(|plugin| plugin.may_write() || plugin.reaches_outside()),
            spec: tool.spec,
        };
        self.latest.toolbox().tools().into_iter().filter(ToolEntry::is_offered).map(offer).collect()
    }

    fn reloads(&self) -> watch::Receiver<()> {
        self.latest.reloads.subscribe()
    }

    async fn call(&self, name: &str, arguments: &str, person: Person) -> ToolOutput {
        let environment = self.environment.clone().with_toolbox(self.latest.toolbox());
        environment
            .with_tool_session(Forms { person, says_yes: self.says_yes })
            .call_as_written(name, arguments)
            .await
    }
}
