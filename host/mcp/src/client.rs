//! The operator's MCP servers.

mod connection;
mod naming;
mod program;
mod settings;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use forgeguard_core::{Call, Output, ToolSpec};
use forgeguard_sandbox::Enclosure;
use futures_util::future::join_all;
use rmcp::model::{
    CallToolRequest, CallToolRequestParams, CancelledNotificationParam, ClientRequest,
    PaginatedRequestParams, PingRequest, ReadResourceRequestParams, RequestId, ServerResult,
};
use rmcp::service::PeerRequestOptions;
use rmcp::{Peer, RoleClient, ServiceError};
use serde::Serialize;
use tokio::sync::{Mutex, watch};

use self::connection::{Connection, Listing};
pub use self::settings::ServerSettings;
use crate::results::to_output;

/// For a server to answer a ping, or to end when it is asked to.
const PATIENCE: Duration = Duration::from_secs(3);

/// A server that is wrongly set, or is `required` and did not start.
#[derive(Debug)]
pub struct StartError {
    /// Its name in the config.
    pub server: String,
    /// What is the matter with it.
    pub cause: String,
}

/// The operator's MCP servers. Dropping this ends the ones that it has started.
#[derive(Default)]
pub struct Servers {
    servers: Vec<Server>,
    absent: Vec<String>,
    changes: watch::Sender<u64>,
}

struct Server {
    listing: Arc<Listing>,
    connection: Mutex<Option<Connection>>,
    /// Held during a call, unless the server takes several at once.
    turn: Mutex<()>,
}

impl Servers {
    /// Starts them all at once. One that fails is left out with a warning, unless it is `required`.
    /// `enclosures` has the sandbox of each that asks for one.
    pub async fn start(
        all: &BTreeMap<String, ServerSettings>,
        mut enclosures: BTreeMap<String, Enclosure>,
    ) -> Result<Self, StartError> {
        let (changes, mut listings) = (watch::Sender::default(), Vec::new());
        for (name, settings) in all.iter().filter(|(_, settings)| settings.is_enabled()) {
            settings.check().map_err(|cause| StartError { server: name.clone(), cause })?;
            listings.push(Arc::new(Listing::new(
                name,
                settings,
                enclosures.remove(name),
                &changes,
            )));
        }
        let (connections, mut servers) =
            (join_all(listings.iter().map(Connection::open)).await, Vec::new());
        for (listing, connection) in listings.into_iter().zip(connections) {
            match connection {
                Ok(connection) => servers.push(Server {
                    listing,
                    connection: Some(connection).into(),
                    turn: Mutex::default(),
                }),
                Err(cause) if listing.settings.required => {
                    return Err(StartError { server: listing.name.clone(), cause });
                }
                Err(cause) => tracing::warn!(
                    "going on without MCP server `{}`, which {cause:?}",
                    listing.name
                ),
            }
        }
        let is_absent =
            |name: &&String| servers.iter().all(|server: &Server| server.listing.name != **name);
        Ok(Self { absent: all.keys().filter(is_absent).cloned().collect(), servers, changes })
    }

    /// Those that have started.
    pub fn names(&self) -> Vec<String> {
        self.servers.iter().map(|server| server.listing.name.clone()).collect()
    }

    /// Those that are disabled, or have not started.
    pub fn absent(&self) -> &[String] {
        &self.absent
    }

    /// Grows whenever a server's tools change.
    pub fn changes(&self) -> watch::Receiver<u64> {
        self.changes.subscribe()
    }

    /// Their tools, named `mcp__SERVER__TOOL`, each with its server's name.
    pub fn tools(&self) -> Vec<(ToolSpec, String)> {
        let of = |server: &Server| {
            let tools = server.listing.tools();
            tools
                .iter()
                .map(|tool| (tool.spec.clone(), server.listing.name.clone()))
                .collect::<Vec<_>>()
        };
        self.servers.iter().flat_map(of).collect()
    }

    /// Calls one of a server's [`tools`](Self::tools), once.
    pub async fn call(&self, server: &str, call: &Call, timeout: Option<Duration>) -> Output {
        let refusal = |message| Output::error("unavailable", message).without_effect();
        let server = match self.named(server) {
            Ok(server) => server,
            Err(message) => return refusal(message),
        };
        let Listing { name, settings, .. } = &*server.listing;
        let Some(tool) =
            server.listing.tools().iter().find(|tool| tool.spec.name == call.name).cloned()
        else {
            return refusal(format!("MCP server `{name}` no longer has this tool."));
        };
        let _turn = if settings.supports_parallel_tool_calls {
            None
        } else {
            Some(server.turn.lock().await)
        };
        let peer = match server.peer().await {
            Ok(peer) => peer,
            Err(message) => return refusal(message),
        };
        let mut parameters = CallToolRequestParams::new(tool.own_name);
        parameters.arguments = serde_json::from_str(&call.arguments).ok();
        let timeout = timeout.unwrap_or(settings.tool_timeout());
        let answer = async {
            let request = ClientRequest::CallToolRequest(CallToolRequest::new(parameters));
            let sent =
                peer.send_cancellable_request(request, PeerRequestOptions::no_options()).await?;
            let mut pending = Pending(Some((peer.clone(), sent.id.clone())));
            let answer = sent.await_response().await;
            pending.0 = None;
            answer
        };
        let unsure = |class, what: String| {
            Output::error(
                class,
                format!("MCP server `{name}` {what}. The call may have had its effect."),
            )
        };
        match tokio::time::timeout(timeout, answer).await {
            Ok(Ok(ServerResult::CallToolResult(result))) => to_output(result),
            Ok(Ok(_)) => unsure("failed", "gave no tool result".into()),
            Ok(Err(ServiceError::McpError(error))) => {
                Output::error("failed", format!("MCP server `{name}` says: {}", error.message))
            }
            Err(_) => {
                server.drop_if_stuck(&peer).await;
                unsure("timeout", format!("did not answer in {timeout:?}"))
            }
            Ok(Err(error)) => unsure("lost", format!("failed: {}", server.listing.explain(&error))),
        }
    }

    /// A page of a server's resources, as JSON.
    pub async fn list_resources(
        &self,
        server: &str,
        cursor: Option<String>,
    ) -> Result<String, String> {
        self.named(server)?.query(async |peer| peer.list_resources(page(cursor)).await).await
    }

    /// The same for its templates.
    pub async fn list_templates(
        &self,
        server: &str,
        cursor: Option<String>,
    ) -> Result<String, String> {
        self.named(server)?
            .query(async |peer| peer.list_resource_templates(page(cursor)).await)
            .await
    }

    /// The contents of a resource, as JSON.
    pub async fn read_resource(&self, server: &str, uri: String) -> Result<String, String> {
        self.named(server)?
            .query(async |peer| peer.read_resource(ReadResourceRequestParams::new(uri)).await)
            .await
    }

    fn named(&self, name: &str) -> Result<&Server, String> {
        let server = self.servers.iter().find(|server| server.listing.name == name);
        server.ok_or_else(|| {
            format!("There is no MCP server `{name:.80}`. There are: {:?}.", self.names())
        })
    }
}

/// Tells the server if nobody waits for the answer any more.
struct Pending(Option<(Peer<RoleClient>, RequestId)>);

impl Drop for Pending {
    fn drop(&mut self) {
        if let Some(((peer, id), runtime)) =
            self.0.take().zip(tokio::runtime::Handle::try_current().ok())
        {
            runtime.spawn(async move {
                peer.notify_cancelled(CancelledNotificationParam::new(Some(id), None)).await
            });
        }
    }
}

fn page(cursor: Option<String>) -> Option<PaginatedRequestParams> {
    Some(PaginatedRequestParams::default().with_cursor(cursor))
}

impl Server {
    async fn drop_if_stuck(&self, peer: &Peer<RoleClient>) {
        let ping = peer.send_request(ClientRequest::PingRequest(PingRequest::default()));
        if tokio::time::timeout(PATIENCE, ping).await.is_err() {
            self.connection.lock().await.take();
        }
    }

    /// Starts it again if it has ended.
    async fn peer(&self) -> Result<Peer<RoleClient>, String> {
        let mut connection = self.connection.lock().await;
        connection.take_if(|connection| connection.peer().is_transport_closed());
        if let Some(connection) = &*connection {
            return Ok(connection.peer().clone());
        }
        let opened = Connection::open(&self.listing).await;
        let opened =
            opened.map_err(|cause| format!("MCP server `{}` {cause}.", self.listing.name))?;
        Ok(connection.insert(opened).peer().clone())
    }

    async fn query<T: Serialize>(
        &self,
        ask: impl AsyncFnOnce(Peer<RoleClient>) -> Result<T, ServiceError>,
    ) -> Result<String, String> {
        let (name, timeout) = (&self.listing.name, self.listing.settings.tool_timeout());
        match tokio::time::timeout(timeout, ask(self.peer().await?)).await {
            Ok(Ok(result)) => serde_json::to_string(&result).map_err(|error| error.to_string()),
            Ok(Err(ServiceError::McpError(error))) => {
                Err(format!("MCP server `{name}` says: {}", error.message))
            }
            Ok(Err(error)) => {
                Err(format!("MCP server `{name}` failed: {}.", self.listing.explain(&error)))
            }
            Err(_) => Err(format!("MCP server `{name}` did not answer in {timeout:?}.")),
        }
    }
}
