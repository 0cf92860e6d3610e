//! Who may use `mcp --http`.

use forgeguard_core::Caller;
use forgeguard_mcp::{Door, Refusal};
use forgeguard_proxy::Access;
use forgeguard_sandbox::Registry;
use http::HeaderMap;
use metrics_exporter_prometheus::PrometheusHandle;

use crate::Error;
use crate::authority::MCP_TOKEN;
use crate::cli::serve;
use crate::config::{Config, variable};

const MIN_TOKEN_BYTES: usize = 8;
/// The name of whoever has the token.
const TOKEN_HOLDER: &str = "token";

/// The token, or `None` if the config's callers come in instead.
pub(super) fn token(config: &Config) -> Result<Option<String>, Error> {
    match variable(MCP_TOKEN) {
        None if !config.proxy.callers.is_empty() => Ok(None),
        Some(token) if token.len() >= MIN_TOKEN_BYTES => Ok(Some(token)),
        _ => Err(Error::config(format_args!(
            "--http needs a token of at least {MIN_TOKEN_BYTES} bytes in {MCP_TOKEN}, or [callers] in the config"
        ))
        .help(format_args!("export {MCP_TOKEN}=$(openssl rand -hex 32)"))),
    }
}

pub(super) struct Keys {
    pub(super) access: Access,
    metrics: PrometheusHandle,
}

impl Keys {
    /// A key that was given out for the model alone must not open the tools unasked, so a token shuts the callers out.
    pub(super) fn new(
        token: Option<String>,
        config: &Config,
        registry: &Registry,
        metrics: PrometheusHandle,
    ) -> Result<Self, Error> {
        let Some(token) = token else {
            return Ok(Self { access: serve::access(config, registry)?, metrics });
        };
        if !config.proxy.callers.is_empty() {
            tracing::info!(
                "only {MCP_TOKEN} opens this server; unset it to let the config's callers in"
            );
        }
        let mut access = Access::default();
        access.add_key(&token, Caller { name: TOKEN_HOLDER.into(), allowed_tools: None }, None);
        Ok(Self { access, metrics })
    }
}

impl Door for Keys {
    fn admit(&self, headers: &HeaderMap, counts: bool) -> Result<String, Refusal> {
        match self.access.admit(headers, counts) {
            Ok(caller) => Ok(caller.map(|caller| caller.name.clone()).unwrap_or_default()),
            Err(error) => Err(Refusal {
                status: error.status,
                message: error.message().to_owned(),
                headers: error.headers,
            }),
        }
    }

    fn metrics(&self) -> String {
        self.metrics.render()
    }
}
