//! Offers tools to an MCP host.

mod http;
mod stdio;

use std::borrow::Cow;
use std::collections::HashSet;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use async_trait::async_trait;
use forgeguard_core::{Output, ToolSpec};
use rmcp::model::{
    CallToolRequestParams, CallToolResponse, CustomRequest, CustomResult, ElicitationAction,
    ErrorCode, ListToolsResult, PaginatedRequestParams, ProtocolVersion, ServerCapabilities,
    ServerConfig, Tool, ToolAnnotations,
};
use rmcp::service::{ElicitationMode, NotificationContext, RequestContext};
use rmcp::{ErrorData, Peer, RoleServer, ServerHandler};
use serde_json::{Value, json};
use tokio::sync::watch;
use tokio::task::JoinSet;

pub use self::http::{Door, Refusal, serve_http};
pub use self::stdio::serve_stdio;
use crate::results::from_output;
use crate::upstream::Upstream;

/// From the next version on, a server cannot ask the user during a call. Newer clients fall back.
const VERSIONS: &[ProtocolVersion] = &[
    ProtocolVersion::V_2024_11_05,
    ProtocolVersion::V_2025_03_26,
    ProtocolVersion::V_2025_06_18,
    ProtocolVersion::V_2025_11_25,
];

/// A tool that a host may call.
#[derive(PartialEq)]
pub struct Offered {
    /// What it is.
    pub spec: ToolSpec,
    /// False if a call would only be told why it is denied.
    pub is_listed: bool,
    /// Whether it can reach anything but files and its user.
    pub is_open_world: bool,
    /// Whether it could change or remove something that exists.
    pub is_destructive: bool,
}

impl Offered {
    fn describe(&self, all: &[ToolSpec]) -> Tool {
        let Self { spec, is_open_world, is_destructive, .. } = self;
        let schema: rmcp::model::JsonObject =
            serde_json::from_str(&spec.parameters).unwrap_or_default();
        let mut tool = Tool::new(spec.portable_name(all), spec.description.clone(), schema);
        if let Some(Upstream { title, annotations, output_schema }) = Upstream::of(spec) {
            (tool.title, tool.annotations, tool.output_schema) =
                (title, annotations, output_schema);
            return tool;
        }
        let hints =
            ToolAnnotations::new().read_only(spec.is("read-only")).destructive(*is_destructive);
        tool.with_annotations(hints.idempotent(spec.is("idempotent")).open_world(*is_open_world))
    }
}

fn specs(offered: &[Offered]) -> Vec<ToolSpec> {
    offered.iter().map(|tool| tool.spec.clone()).collect()
}

/// What is served.
#[async_trait]
pub trait Tools: Send + Sync {
    /// Those on offer now.
    fn list(&self) -> Vec<Offered>;

    /// It changes when the plugins have been reloaded, or a server has changed its tools.
    fn reloads(&self) -> watch::Receiver<()>;

    /// It is dropped if the host cancels it.
    async fn call(&self, name: &str, arguments: &str, person: Person) -> Output;
}

/// The user of the host that has made a call.
pub struct Person {
    peer: Peer<RoleServer>,
    approved: Arc<Mutex<HashSet<String>>>,
}

impl Person {
    /// What they have approved for as long as their host stays connected.
    pub fn approved(&self) -> MutexGuard<'_, HashSet<String>> {
        self.approved.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Whether the host can show forms.
    pub fn is_there(&self) -> bool {
        self.peer.supported_elicitation_modes().contains(&ElicitationMode::Form)
    }

    /// Shows a form whose fields have these JSON Schemas, and whose first is required. `None` unless it is filled in.
    pub async fn fill_in(&self, message: &str, fields: Value) -> Option<Value> {
        let required: Vec<_> = fields.as_object()?.keys().take(1).collect();
        let schema = json!({"type": "object", "properties": fields, "required": required});
        let request = serde_json::from_value(
            json!({"mode": "form", "message": message, "requestedSchema": schema}),
        );
        let answer = self.peer.create_elicitation(request.ok()?).await.ok()?;
        answer.content.filter(|_| answer.action == ElicitationAction::Accept)
    }
}

/// Serves one host.
struct Handler {
    tools: Arc<dyn Tools>,
    approved: Arc<Mutex<HashSet<String>>>,
    /// Tells the host of reloads, until this is dropped.
    herald: Mutex<JoinSet<()>>,
}

impl Handler {
    fn new(tools: Arc<dyn Tools>) -> Self {
        Self { tools, approved: Arc::default(), herald: Mutex::default() }
    }
}

impl ServerHandler for Handler {
    fn get_info(&self) -> ServerConfig {
        ServerConfig::new(
            ServerCapabilities::builder().enable_tools().enable_tool_list_changed().build(),
        )
        .with_server_info(crate::implementation())
        .with_protocol_version(ProtocolVersion::V_2025_11_25)
    }

    fn supported_protocol_versions(&self) -> Cow<'static, [ProtocolVersion]> {
        VERSIONS.into()
    }

    async fn on_initialized(&self, context: NotificationContext<RoleServer>) {
        let (mut reloads, mut herald) = (self.tools.reloads(), JoinSet::new());
        herald.spawn(async move {
            while reloads.changed().await.is_ok()
                && context.peer.notify_tool_list_changed().await.is_ok()
            {}
        });
        *self.herald.lock().unwrap_or_else(PoisonError::into_inner) = herald;
    }

    async fn list_tools(
        &self,
        _: Option<PaginatedRequestParams>,
        _: RequestContext<RoleServer>,
    ) -> Result<ListToolsResult, ErrorData> {
        let offered = self.tools.list();
        let (all, listed) = (specs(&offered), offered.iter().filter(|tool| tool.is_listed));
        Ok(ListToolsResult::with_all_items(listed.map(|tool| tool.describe(&all)).collect()))
    }

    async fn call_tool(
        &self,
        request: CallToolRequestParams,
        context: RequestContext<RoleServer>,
    ) -> Result<CallToolResponse, ErrorData> {
        let offered = self.tools.list();
        let all = specs(&offered);
        let spec = all
            .iter()
            .find(|spec| spec.portable_name(&all) == request.name || spec.name == request.name);
        let unknown =
            || ErrorData::invalid_params(format!("Unknown tool: {:.80}", request.name), None);
        let spec = spec.ok_or_else(unknown)?;
        let arguments = Value::Object(request.arguments.unwrap_or_default()).to_string();
        let person = Person { peer: context.peer.clone(), approved: Arc::clone(&self.approved) };
        let call = self.tools.call(&spec.name, &arguments, person);
        let output = context.ct.run_until_cancelled(call).await;
        if self.tools.list() != offered {
            // A host that has gone needs no list.
            let _ = context.peer.notify_tool_list_changed().await;
        }
        let output =
            output.ok_or_else(|| ErrorData::internal_error("the call was cancelled", None))?;
        let has_schema =
            Upstream::of(spec).is_some_and(|upstream| upstream.output_schema.is_some());
        Ok(from_output(output, has_schema).into())
    }

    async fn on_custom_request(
        &self,
        request: CustomRequest,
        _: RequestContext<RoleServer>,
    ) -> Result<CustomResult, ErrorData> {
        Err(match request.method.as_str() {
            stdio::TOO_LARGE => stdio::too_large(),
            _ => ErrorData::new(ErrorCode::METHOD_NOT_FOUND, request.method, None),
        })
    }
}
