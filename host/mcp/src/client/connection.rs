//! One connection to a server, and the tools that it has listed.

use std::error::Error;
use std::sync::Arc;

use forgeguard_core::ToolSpec;
use forgeguard_sandbox::Enclosure;
use rmcp::model::{ClientCapabilities, ClientConfig, ProtocolVersion, Tool};
use rmcp::service::{
    ClientInitializeError, ClientLifecycleMode, ClientServiceExt, NotificationContext,
    RunningService,
};
use rmcp::transport::StreamableHttpClientTransport;
use rmcp::transport::async_rw::AsyncRwTransport;
use rmcp::transport::streamable_http_client::StreamableHttpClientTransportConfig;
use rmcp::{ClientHandler, Peer, RoleClient, ServiceError};
use serde_json::json;
use tokio::sync::watch;

use super::program::Program;
use super::{ServerSettings, naming};
use crate::MAX_MESSAGE_BYTES;
use crate::upstream::Upstream;

const MAX_TOOLS: usize = 1000;
const MAX_DESCRIPTION_CHARS: usize = 8000;

#[derive(Clone)]
pub(super) struct Listed {
    pub(super) spec: ToolSpec,
    /// What the server calls it.
    pub(super) own_name: String,
}

/// What is known of a server, whether or not it is connected.
pub(super) struct Listing {
    pub(super) name: String,
    pub(super) settings: ServerSettings,
    pub(super) enclosure: Option<Enclosure>,
    tools: watch::Sender<Arc<[Listed]>>,
    changes: watch::Sender<u64>,
}

impl Listing {
    pub(super) fn new(
        name: &str,
        settings: &ServerSettings,
        enclosure: Option<Enclosure>,
        changes: &watch::Sender<u64>,
    ) -> Self {
        Self {
            name: name.into(),
            settings: settings.clone(),
            enclosure,
            tools: watch::Sender::default(),
            changes: changes.clone(),
        }
    }

    pub(super) fn tools(&self) -> Arc<[Listed]> {
        Arc::clone(&self.tools.borrow())
    }

    /// What went wrong, in words that are fit for a log or a model.
    pub(super) fn explain(&self, error: &(dyn Error + 'static)) -> String {
        let too_large = format!("is larger than {} MiB", MAX_MESSAGE_BYTES >> 20);
        match error.downcast_ref() {
            Some(ServiceError::ResponseTooLarge { .. }) => {
                return format!("its answer {too_large}");
            }
            // The library ends a stream of events in the same way for both.
            Some(ServiceError::TransportClosed) if self.settings.url.is_some() => {
                return format!("its answer broke off, or {too_large}");
            }
            _ => {}
        }
        let root = std::iter::successors(Some(error), |&error| error.source())
            .last()
            .unwrap_or(error)
            .to_string();
        // The library names the Rust type of its transport.
        let cause = root.rsplit_once("] error: ").map_or(&*root, |(_, cause)| cause);
        format!("{:.500}", self.settings.masked(cause))
    }

    async fn refresh(&self, peer: &Peer<RoleClient>) -> Result<(), ServiceError> {
        let has_tools = peer.peer_info().is_some_and(|info| info.capabilities.tools.is_some());
        let mut all = if has_tools { peer.list_all_tools().await? } else { Vec::new() };
        for name in self.settings.unknown_tools(|name| all.iter().any(|tool| tool.name == name)) {
            tracing::warn!("MCP server `{}` has no tool {name:?} to enable or disable", self.name);
        }
        all.retain(|tool| self.settings.offers(&tool.name) && is_for_models(tool));
        if all.len() > MAX_TOOLS {
            tracing::warn!(
                "MCP server `{}` has {} tools, and only the first {MAX_TOOLS} are offered; choose them with `enabled_tools`",
                self.name,
                all.len()
            );
        }
        let mut listed: Vec<Listed> = Vec::new();
        for tool in all.into_iter().take(MAX_TOOLS) {
            let name = naming::offered(&self.name, &tool.name, |name| {
                listed.iter().any(|other| other.spec.name == name)
            });
            let mut schema = (*tool.input_schema).clone();
            schema.entry("properties").or_insert(json!({}));
            // Its hint that a tool is idempotent is not taken, since a wrong one would repeat an effect.
            let is_read_only =
                tool.annotations.as_ref().is_some_and(|hints| hints.read_only_hint == Some(true));
            let upstream = Upstream {
                title: tool.title,
                annotations: tool.annotations,
                output_schema: tool.output_schema,
            };
            let meta = json!({"parallel-safe": self.settings.supports_parallel_tool_calls, "read-only": is_read_only, Upstream::KEY: upstream});
            let description =
                format!("{:.MAX_DESCRIPTION_CHARS$}", tool.description.unwrap_or_default());
            let spec = ToolSpec {
                name,
                description,
                parameters: json!(schema).to_string(),
                meta: meta.to_string(),
            };
            listed.push(Listed { spec, own_name: tool.name.into() });
        }
        self.tools.send_replace(listed.into());
        self.changes.send_modify(|count| *count += 1);
        Ok(())
    }
}

fn is_for_models(tool: &Tool) -> bool {
    json!(tool.meta)["ui"]["visibility"]
        .as_array()
        .is_none_or(|readers| readers.contains(&json!("model")))
}

struct Handler(Arc<Listing>);

impl ClientHandler for Handler {
    fn get_info(&self) -> ClientConfig {
        ClientConfig::new(ClientCapabilities::default(), crate::implementation())
            .with_protocol_version(ProtocolVersion::LATEST_WITH_INITIALIZE)
    }

    async fn on_tool_list_changed(&self, context: NotificationContext<RoleClient>) {
        let refreshed =
            tokio::time::timeout(self.0.settings.startup_timeout(), self.0.refresh(&context.peer))
                .await;
        if !matches!(refreshed, Ok(Ok(()))) {
            tracing::warn!(
                "MCP server `{}` has changed its tools, and does not list them",
                self.0.name
            );
        }
    }
}

pub(super) struct Connection {
    service: RunningService<RoleClient, Handler>,
    _program: Option<Program>,
}

impl Connection {
    /// The error goes on from the server's name.
    pub(super) async fn open(listing: &Arc<Listing>) -> Result<Self, String> {
        // The library's own fallback asks the new way first, which ends or stalls some older servers.
        let mut was_refused = false;
        match Self::open_with(listing, ClientLifecycleMode::Initialize, &mut was_refused).await {
            Err(cause) if was_refused => {
                let lifecycle = ClientLifecycleMode::Discover {
                    preferred_versions: vec![ProtocolVersion::V_2026_07_28],
                };
                Self::open_with(listing, lifecycle, &mut was_refused).await.map_err(|_| cause)
            }
            opened => opened,
        }
    }

    /// `was_refused` tells whether the server was there, and turned the handshake down.
    async fn open_with(
        listing: &Arc<Listing>,
        lifecycle: ClientLifecycleMode,
        was_refused: &mut bool,
    ) -> Result<Self, String> {
        let settings = &listing.settings;
        let (program, streams) = match &settings.command {
            Some(command) => Some(Program::start(command, listing).await?),
            None => None,
        }
        .unzip();
        let connecting = async {
            let handler = Handler(Arc::clone(listing));
            let service = match streams {
                Some((output, input)) => {
                    handler
                        .serve_with_lifecycle(
                            AsyncRwTransport::new_client(output, input)
                                .with_max_line_length(MAX_MESSAGE_BYTES),
                            lifecycle,
                        )
                        .await
                }
                None => handler.serve_with_lifecycle(web_transport(settings)?, lifecycle).await,
            };
            // Over HTTP, a refusal can be a bare status.
            *was_refused = service.as_ref().is_err_and(|error| {
                settings.url.is_some() || matches!(error, ClientInitializeError::JsonRpcError(_))
            });
            let service =
                service.map_err(|error| format!("did not start: {}", listing.explain(&error)))?;
            listing
                .refresh(service.peer())
                .await
                .map_err(|error| format!("did not list its tools: {}", listing.explain(&error)))?;
            Ok(service)
        };
        let timeout = settings.startup_timeout();
        // Unboxed, the futures of a caller would nest deeper than the compiler allows.
        let connected = tokio::time::timeout(timeout, Box::pin(connecting)).await;
        match (connected.unwrap_or_else(|_| Err(format!("was not ready in {timeout:?}"))), program)
        {
            (Ok(service), program) => Ok(Self { service, _program: program }),
            (Err(cause), Some(program)) => Err(cause + &program.last_words().await),
            (Err(cause), None) => Err(cause),
        }
    }

    pub(super) fn peer(&self) -> &Peer<RoleClient> {
        self.service.peer()
    }
}

fn web_transport(
    settings: &ServerSettings,
) -> Result<StreamableHttpClientTransport<reqwest::Client>, String> {
    let url = settings.url.as_deref().unwrap_or_default();
    // A redirect could carry the headers elsewhere.
    let client = reqwest::Client::builder().redirect(reqwest::redirect::Policy::none());
    let client = client.default_headers(settings.headers()?.into_iter().collect());
    let client =
        if url.starts_with("http:") { client.no_proxy().tls_certs_only([]) } else { client };
    let config = StreamableHttpClientTransportConfig::with_uri(url)
        .max_sse_event_size(MAX_MESSAGE_BYTES)
        .max_json_response_size(MAX_MESSAGE_BYTES);
    Ok(StreamableHttpClientTransport::with_client(
        client.build().map_err(|error| error.to_string())?,
        config,
    ))
}
