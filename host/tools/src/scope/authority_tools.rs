//! Runs the two tools that widen authority. Each acts only on a person's yes.

use std::path::{Path, PathBuf};

use forgeguard_core::{Call, Output};
use forgeguard_sandbox::Grants;
use serde_json::{Value, json};

use super::CallScope;
use crate::index::AuthorityTool;
use crate::{Consent, Installable, Proposal};

pub(super) async fn run(tool: AuthorityTool, call: &Call, scope: &CallScope) -> Output {
    let arguments = serde_json::from_str(&call.arguments).unwrap_or_default();
    let result = match tool {
        AuthorityTool::Permissions => permissions(&arguments, scope).await,
        AuthorityTool::Install => install(&arguments, scope).await,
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

fn failed(message: String) -> Output {
    Output::error("failed", message)
}

fn reason(written: &Value) -> String {
    format!("{:.500}", written.as_str().unwrap_or_default())
}

async fn ask(proposal: Proposal, scope: &CallScope) -> Result<(), Output> {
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

async fn permissions(arguments: &Value, scope: &CallScope) -> Result<Value, Output> {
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
    scope.state.plugin_state.grant(&grants);
    Ok(json!({"permissions": granted, "scope": "session"}))
}

async fn install(arguments: &Value, scope: &CallScope) -> Result<Value, Output> {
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
    scope.state.installed().extend(added);
    Ok(json!({"completed": true, "user_confirmed": true, "tool_id": id, "tools_registered": names}))
}
