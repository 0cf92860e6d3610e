//! Offers tools to an MCP host.

mod http;

use std::borrow::Cow;
use std::sync::Arc;

use async_trait::async_trait;
use forgeguard_core::{Output, ToolSpec};
use rmcp::model::{
    CallToolRequestParams, CallToolResponse, ElicitationAction, ListToolsResult,
    PaginatedRequestParams, ProtocolVersion, ServerCapabilities, ServerConfig, Tool,
    ToolAnnotations,
};
use rmcp::service::{ElicitationMode, RequestContext};
use rmcp::transport::async_rw::AsyncRwTransport;
use rmcp::{ErrorData, Peer, RoleServer, ServerHandler, ServiceExt};
use serde_json::{Value, json};

pub use self::http::serve_http;
use crate::MAX_MESSAGE_BYTES;
use crate::results::from_output;

/// From the next version on, a server cannot ask the user during a call. Newer clients fall back.
const VERSIONS: &[ProtocolVersion] = &[
    ProtocolVersion::V_2024_11_05,
    ProtocolVersion::V_2025_03_26,
    ProtocolVersion::V_2025_06_18,
    ProtocolVersion::V_2025_11_25,
];

/// What is served.
#[async_trait]
pub trait Tools: Send + Sync {
    /// Those on offer now.
    fn list(&self) -> Vec<ToolSpec>;

    /// It is dropped if the host cancels it.
    async fn call(&self, name: &str, arguments: &str, person: Person) -> Output;
}

/// The user of the host that has made a call.
pub struct Person(Peer<RoleServer>);

impl Person {
    /// Whether the host can show forms.
    pub fn is_there(&self) -> bool {
        self.0.supported_elicitation_modes().contains(&ElicitationMode::Form)
    }

    /// Shows a form whose fields have these JSON Schemas. `None` unless it is filled in.
    pub async fn fill_in(&self, message: &str, fields: Value) -> Option<Value> {
        let required: Vec<_> = fields.as_object()?.keys().collect();
        let schema = json!({"type": "object", "properties": fields, "required": required});
        let request = serde_json::from_value(
            json!({"mode": "form", "message": message, "requestedSchema": schema}),
        );
        let answer = self.0.create_elicitation(request.ok()?).await.ok()?;
        answer.content.filter(|_| answer.action == ElicitationAction::Accept)
    }
}

#[derive(Clone)]
struct Handler(Arc<dyn Tools>);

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

    async fn list_tools(
        &self,
        _: Option<PaginatedRequestParams>,
        _: RequestContext<RoleServer>,
    ) -> Result<ListToolsResult, ErrorData> {
        let all = self.0.list();
        let describe = |spec: &ToolSpec| {
            let schema: rmcp::model::JsonObject =
                serde_json::from_str(&spec.parameters).unwrap_or_default();
            Tool::new(spec.portable_name(&all), spec.description.clone(), schema).with_annotations(
                ToolAnnotations::new()
                    .read_only(spec.is("read-only"))
                    .idempotent(spec.is("idempotent")),
            )
        };
        Ok(ListToolsResult::with_all_items(all.iter().map(describe).collect()))
    }

    async fn call_tool(
        &self,
        request: CallToolRequestParams,
        context: RequestContext<RoleServer>,
    ) -> Result<CallToolResponse, ErrorData> {
        let all = self.0.list();
        let spec = all
            .iter()
            .find(|spec| spec.portable_name(&all) == request.name || spec.name == request.name);
        let unknown =
            || ErrorData::invalid_params(format!("Unknown tool: {:.80}", request.name), None);
        let name = &spec.ok_or_else(unknown)?.name;
        let arguments = Value::Object(request.arguments.unwrap_or_default()).to_string();
        let call = self.0.call(name, &arguments, Person(context.peer.clone()));
        let output = context.ct.run_until_cancelled(call).await;
        if self.0.list() != all {
            // A host that has gone needs no list.
            let _ = context.peer.notify_tool_list_changed().await;
        }
        let output =
            output.ok_or_else(|| ErrorData::internal_error("the call was cancelled", None))?;
        Ok(from_output(output).into())
    }
}

/// Serves until the input ends.
pub async fn serve_stdio(tools: Arc<dyn Tools>) -> Result<(), String> {
    let (input, output) = rmcp::transport::stdio();
    let transport =
        AsyncRwTransport::new_server(input, output).with_max_line_length(MAX_MESSAGE_BYTES);
    let service = Handler(tools).serve(transport).await.map_err(|error| error.to_string())?;
    service.waiting().await.map(drop).map_err(|error| error.to_string())
}
