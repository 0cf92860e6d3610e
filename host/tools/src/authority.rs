//! What a person may add to the tools' authority, and the two tools with which a model asks for that.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, PoisonError};

use forgeguard_core::ToolSpec;
use forgeguard_sandbox::{Grants, ToolSource};
use futures_util::future::BoxFuture;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::ToolEntry;
use crate::index::{AuthorityTool, Executor};

/// `[installable.NAME]`.
#[derive(Debug, Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Installable {
    /// As `plugin add` takes it.
    pub source: String,
    /// Of the `.wasm`, in hex.
    pub sha256: String,
    #[serde(default)]
    description: String,
}

/// Fetches, checks, stores and loads the installable plugin of this name.
pub type Installer =
    Box<dyn Fn(String) -> BoxFuture<'static, Result<Arc<ToolSource>, String>> + Send + Sync>;

/// What a person may add, and what not.
pub struct AuthorityLimits {
    /// The plugins that may be installed, and are not yet.
    pub installable: Mutex<BTreeMap<String, Installable>>,
    /// Installs one of them.
    pub installer: Installer,
    /// The general grants, which also say where relative paths start.
    pub grants: Grants,
    /// Those, and each plugin's own.
    pub all_grants: Grants,
    /// What the next start trusts, so that no write grant may cover it.
    pub protected: Vec<PathBuf>,
}

/// Nothing can be installed.
impl Default for AuthorityLimits {
    fn default() -> Self {
        let installer: Installer =
            Box::new(|_| Box::pin(async { Err("there is no catalog".to_owned()) }));
        Self {
            installable: Mutex::default(),
            installer,
            grants: Grants::default(),
            all_grants: Grants::default(),
            protected: Vec::new(),
        }
    }
}

impl AuthorityLimits {
    pub(crate) fn catalog(&self) -> std::sync::MutexGuard<'_, BTreeMap<String, Installable>> {
        self.installable.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(crate) fn catalog_json(&self) -> String {
        let entry = |(id, plugin): (&String, &Installable)| json!({"id": id, "description": plugin.description});
        self.catalog().iter().map(entry).collect::<Value>().to_string()
    }

    pub(crate) fn tools(&self) -> [ToolEntry; 2] {
        let object = |properties, required: &[&str]| json!({"type": "object", "properties": properties, "required": required, "additionalProperties": false});
        let spec = |name: &str, description: &str, parameters: Value, meta: Value| ToolSpec {
            name: name.into(),
            description: description.into(),
            parameters: parameters.to_string(),
            meta: meta.to_string(),
        };
        let (text, folders) = (
            json!({"type": "string"}),
            json!({"type": "array", "items": {"type": "string"}, "maxItems": 8}),
        );
        let permissions = json!({
            "network": object(json!({"enabled": {"type": "boolean"}}), &[]),
            "file_system": object(json!({"read": folders, "write": folders}), &[]),
        });
        let permissions = spec(
            "request_permissions",
            "Ask the user to let your tools reach more folders, or the network.",
            object(
                json!({"permissions": object(permissions, &[]), "reason": text}),
                &["permissions"],
            ),
            json!({}),
        );
        let install = json!({
            "tool_id": text, "suggest_reason": {"type": "string", "minLength": 1},
            "tool_type": {"type": "string", "enum": ["plugin"]}, "action_type": {"type": "string", "enum": ["install"]},
        });
        let install = spec(
            "request_plugin_install",
            "Ask the user to install a plugin from list_available_plugins_to_install.",
            object(install, &["tool_id", "suggest_reason"]),
            json!({"aliases": {"plugin_id": "tool_id", "reason": "suggest_reason"}}),
        );
        let lack =
            self.catalog().is_empty().then(|| "needs a plugin under [installable]".to_owned());
        [
            ToolEntry::new(permissions, Executor::Host(AuthorityTool::Permissions)),
            ToolEntry { lack, ..ToolEntry::new(install, Executor::Host(AuthorityTool::Install)) },
        ]
    }
}
