//! The two tools that widen authority, and so are no plugins. Each acts only on a person's yes.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};

use forgeguard_core::{Call, Output, ToolSpec};
use forgeguard_sandbox::{Grants, ToolSource};
use futures_util::future::BoxFuture;
use serde::Deserialize;
use serde_json::{Value, json};

use super::{Callee, Stocked};
use crate::scope::Scope;
use crate::{Consent, Proposal};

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
pub struct WideningLimits {
    /// Those that are not installed yet.
    pub installable: Mutex<BTreeMap<String, Installable>>,
    /// Does it.
    pub installer: Installer,
    /// Says where relative paths start.
    pub grants: Grants,
    /// What the next start trusts, so that no write grant may cover it.
    pub protected: Vec<PathBuf>,
}

/// Nothing can be installed.
impl Default for WideningLimits {
    fn default() -> Self {
        let installer: Installer =
            Box::new(|_| Box::pin(async { Err("there is no catalog".to_owned()) }));
        Self {
            installable: Mutex::default(),
            installer,
            grants: Grants::default(),
            protected: Vec::new(),
        }
    }
}

impl WideningLimits {
    fn catalog(&self) -> std::sync::MutexGuard<'_, BTreeMap<String, Installable>> {
        self.installable.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(crate) fn catalog_json(&self) -> String {
        let entry = |(id, plugin): (&String, &Installable)| json!({"id": id, "description": plugin.description});
        self.catalog().iter().map(entry).collect::<Value>().to_string()
    }
}

#[derive(Clone, Copy)]
pub(crate) enum Widening {
    Permissions,
    Install,
}

impl Widening {
    pub(super) fn tools(limits: &WideningLimits) -> [Stocked; 2] {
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
            limits.catalog().is_empty().then(|| "needs a plugin under [installable]".to_owned());
        [
            Stocked::new(permissions, Callee::Host(Self::Permissions)),
            Stocked { lack, ..Stocked::new(install, Callee::Host(Self::Install)) },
        ]
    }

    pub(crate) async fn run(self, call: &Call, scope: &Scope) -> Output {
        let arguments = serde_json::from_str(&call.arguments).unwrap_or_default();
        let result = match self {
            Self::Permissions => permissions(&arguments, scope).await,
            Self::Install => install(&arguments, scope).await,
        };
        result.map_or_else(
            |error| error,
            |value| {
                let mut output = Output::text(value.to_string());
                output.structured = Some(value);
                output
            },
        )
    }
}

fn failed(message: String) -> Output {
    Output::error("failed", message)
}

fn reason(written: &Value) -> String {
    format!("{:.500}", written.as_str().unwrap_or_default())
}

async fn ask(proposal: Proposal, scope: &Scope) -> Result<(), Output> {
    let consent = scope.session.consent(&proposal).await;
    scope.trail.add_approval(&proposal, consent);
    Err(Output::error(
        "denied",
        match consent {
            Consent::Given => return Ok(()),
            Consent::Refused => "The user has said no.",
            Consent::Unasked => "Only a person can allow this, and there is nobody to ask.",
        },
    ))
}

async fn permissions(arguments: &Value, scope: &Scope) -> Result<Value, Output> {
    let (wanted, limits) = (&arguments["permissions"], &scope.toolbox.limits);
    // The folders are opened first, so what is granted is what the person was shown.
    let mut grants = Grants::default();
    for (key, is_writable) in [("read", false), ("write", true)] {
        for path in
            wanted["file_system"][key].as_array().into_iter().flatten().filter_map(Value::as_str)
        {
            let added = grants.add_folder(&limits.grants.resolve(Path::new(path)), is_writable);
            // Nothing is said about what lies outside the grants.
            added.map_err(|_| {
                failed(format!("{path:.200} cannot be granted. Name a folder that exists."))
            })?;
        }
    }
    if let Some(path) = limits.protected.iter().find(|path| grants.lets_change(path)) {
        return Err(Output::error(
            "denied",
            format!("That would let tools change {}. Ask for less.", path.display()),
        ));
    }
    let network = wanted["network"]["enabled"] == true;
    if network {
        grants.runs_online = true;
        "*".parse().into_iter().for_each(|public| grants.add_origin(public));
    }
    let (read, write) = (grants.paths(false), grants.paths(true));
    if read.is_empty() && write.is_empty() && !network {
        return Err(failed("Nothing is asked for.".into()));
    }
    let shown =
        |paths: &[PathBuf]| paths.iter().map(|path| path.to_string_lossy()).collect::<Value>();
    let granted = json!({"network": {"enabled": network}, "file_system": {"read": shown(&read), "write": shown(&write)}});
    ask(
        Proposal::Permissions { read, write, network, reason: reason(&arguments["reason"]) },
        scope,
    )
    .await?;
    scope.held.holdings.grant(&grants);
    Ok(json!({"permissions": granted, "scope": "session"}))
}

async fn install(arguments: &Value, scope: &Scope) -> Result<Value, Output> {
    let (id, limits) = (arguments["tool_id"].as_str().unwrap_or_default(), &scope.toolbox.limits);
    let Some(Installable { source, sha256, .. }) = limits.catalog().get(id).cloned() else {
        return Err(Output::error("not-found", format!("No plugin `{id:.80}` can be installed.")));
    };
    ask(
        Proposal::Plugin {
            name: id.into(),
            source,
            sha256,
            reason: reason(&arguments["suggest_reason"]),
        },
        scope,
    )
    .await?;
    let plugin = (limits.installer)(id.into())
        .await
        .map_err(|cause| failed(format!("`{id}` is not installed: {cause}")))?;
    limits.catalog().remove(id);
    let added = scope.toolbox.add(&plugin);
    let names: Value = added.iter().map(|tool| &*tool.spec.name).collect();
    scope.held.installed().extend(added);
    Ok(json!({"completed": true, "user_confirmed": true, "tool_id": id, "tools_registered": names}))
}
