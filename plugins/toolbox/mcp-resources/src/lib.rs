//! The resources of the operator's MCP servers.

use forgeguard_plugin::{About, Call, Need, Output, Plugin, Tool, ToolSpec, Turn, mcp};
use forgeguard_toolkit::{given, lookup, text, words};
use serde::Deserialize;
use serde_json::{Value, json};

const MAX_URI_BYTES: usize = 8 << 10;
const MAX_RESOURCE_BYTES: usize = 2 << 20;
/// The server's own timeout, which names it, is to come first.
const TIMEOUT_MS: u32 = 900_000;

#[derive(Deserialize)]
struct Arguments {
    server: Option<String>,
    cursor: Option<String>,
    #[serde(default)]
    uri: String,
}

struct Resources;

impl Plugin for Resources {
    fn about() -> Result<About, String> {
        Ok(forgeguard_plugin::about!().order(575).needs(Need::Mcp))
    }
}

impl Tool for Resources {
    fn specs() -> Vec<ToolSpec> {
        let page = json!({"server": text("All by default"), "cursor": text("The nextCursor of that server's last page")});
        let specs = [
            lookup(
                "list_mcp_resources",
                "List the documents that MCP servers offer.",
                page.clone(),
                &[],
            ),
            lookup(
                "list_mcp_resource_templates",
                "List the URI patterns that MCP servers answer.",
                page,
                &[],
            ),
            lookup(
                "read_mcp_resource",
                "Read a document from an MCP server.",
                json!({"server": words(), "uri": words()}),
                &["server", "uri"],
            ),
        ];
        specs.map(|spec| spec.with("timeout-ms", TIMEOUT_MS)).into()
    }

    fn run(call: &Call, _: &Turn) -> Output {
        let result = call.decode().and_then(|arguments| match call.name.as_str() {
            "list_mcp_resources" => list(arguments, mcp::list_resources),
            "list_mcp_resource_templates" => list(arguments, mcp::list_templates),
            _ => read(arguments),
        });
        result.map_or_else(|error| error, |value| Output::json(&value))
    }
}

fn decoded(json: &str) -> Value {
    serde_json::from_str(json).unwrap_or_default()
}

fn list(
    Arguments { server, cursor, .. }: Arguments,
    page: fn(&str, Option<&str>) -> Result<String, String>,
) -> Result<Value, Output> {
    let first_page = |server: String| {
        let listed =
            page(&server, None).map_or_else(|error| json!({"error": error}), |json| decoded(&json));
        (server, listed)
    };
    match (given(server), given(cursor)) {
        (Some(server), cursor) => Ok(decoded(&page(server.trim(), cursor.as_deref())?)),
        (None, Some(_)) => Err(Output::error("A `cursor` needs its `server`.")),
        (None, None) => Ok(mcp::servers()?.into_iter().map(first_page).collect()),
    }
}

fn read(Arguments { server, uri, .. }: Arguments) -> Result<Value, Output> {
    if uri.len() > MAX_URI_BYTES || !uri.contains(':') {
        return Err(format!("`uri` must be a whole URI of at most {MAX_URI_BYTES} bytes.").into());
    }
    let json = mcp::read_resource(server.unwrap_or_default().trim(), &uri)?;
    if json.len() > MAX_RESOURCE_BYTES {
        return Err(format!("The resource is larger than {} MiB.", MAX_RESOURCE_BYTES >> 20).into());
    }
    Ok(decoded(&json))
}

forgeguard_plugin::export!(Resources: Tool);
