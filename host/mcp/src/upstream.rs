//! What a server has said of one of its tools, and a host is told in turn.

use std::sync::Arc;

use forgeguard_core::ToolSpec;
use rmcp::model::{JsonObject, ToolAnnotations};
use serde::{Deserialize, Serialize};

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) struct Upstream {
    pub(crate) title: Option<String>,
    pub(crate) annotations: Option<ToolAnnotations>,
    pub(crate) output_schema: Option<Arc<JsonObject>>,
}

impl Upstream {
    /// In a tool's `meta`.
    pub(crate) const KEY: &str = "mcp";

    pub(crate) fn of(tool: &ToolSpec) -> Option<Self> {
        serde_json::from_value(tool.meta(Self::KEY)?).ok()
    }
}
