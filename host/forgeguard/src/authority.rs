//! Turns the operator's settings into grants and secrets.

use std::collections::BTreeMap;
use std::fs::DirBuilder;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use forgeguard_llm::is_placeholder_key;
use forgeguard_mcp::ServerSettings;
use forgeguard_sandbox::{Attachment, DenyList, Enclosure, Grants, Secrets, ShellSetup};
use forgeguard_shell::Shell;
use forgeguard_tools::Error;
use http::HeaderName;
use http::header::AUTHORIZATION;
use serde_json::{Value, json};

use crate::config::{Config, NATS_PASSWORD, NATS_TOKEN, variable};
use crate::options::Origin;
use crate::options::tables::{PluginTable, SecretTable};

/// The environment variable with the token of `mcp --http`.
pub(crate) const MCP_TOKEN: &str = "FORGE_MCP_TOKEN";

fn shown(paths: Vec<PathBuf>) -> Value {
    paths.iter().map(|path| path.to_string_lossy()).collect()
}

fn cannot_grant(path: &Path, cause: &std::io::Error) -> String {
    format!("cannot grant the folder {}: {cause}", path.display())
}

fn grants(read: &[PathBuf], write: &[PathBuf], origins: &[Origin]) -> Result<Grants, String> {
    let mut grants = Grants::default();
    for (path, is_writable) in
        read.iter().map(|path| (path, false)).chain(write.iter().map(|path| (path, true)))
    {
        grants.add_folder(path, is_writable).map_err(|cause| cannot_grant(path, &cause))?;
    }
    origins.iter().for_each(|Origin(origin)| grants.add_origin(origin.clone()));
    Ok(grants)
}

impl Config {
    /// For the tools that declare the need.
    pub(crate) fn tool_grants(&self) -> Result<Grants, Error> {
        let mut grants =
            grants(&self.tools.allow_read, &self.tools.allow_write, &self.tools.allow_net)
                .map_err(Error::config)?;
        if let Some(path) = &self.tools.workspace {
            grants
                .set_workspace(path)
                .map_err(|cause| Error::config(cannot_grant(path, &cause)))?;
        }
        grants.may_run = self.tools.allow_run;
        Ok(grants)
    }

    /// `grants` are those of all plugins together.
    pub(crate) fn deny_list(&self, grants: &Grants) -> Result<DenyList, Error> {
        if !self.tools.deny.is_empty() && grants.may_run && !self.tools.is_shell_confined {
            return Err(Error::config("--deny cannot hold for commands under --unconfined-shell"));
        }
        DenyList::new(&self.tools.deny, grants).map_err(|(pattern, cause)| {
            self.source.error_at(
                &["deny", pattern],
                format_args!("the `deny` pattern {pattern:?} {cause}"),
            )
        })
    }

    pub(crate) fn plugin_grants(&self, name: &str, table: &PluginTable) -> Result<Grants, Error> {
        let grants = grants(&table.allow_read, &table.allow_write, &table.allow_net);
        let mut grants = grants.map_err(|cause| self.error_at_plugin(name, cause))?;
        grants.may_run = table.allow_run;
        Ok(grants)
    }

    /// Of each MCP server that runs in the sandbox.
    pub(crate) fn server_grants(&self) -> Result<BTreeMap<String, Grants>, Error> {
        let confined = self
            .tools
            .mcp_servers
            .iter()
            .filter(|(_, server)| server.sandbox && server.is_enabled());
        let own = |(name, server): (&String, &ServerSettings)| {
            let origins = server
                .allow_net
                .iter()
                .map(|text| text.parse().map_err(|cause| format!("{text:?}: {cause}")));
            let own = origins
                .collect::<Result<Vec<_>, _>>()
                .and_then(|origins| grants(&server.allow_read, &server.allow_write, &origins));
            Ok((
                name.clone(),
                own.map_err(|cause| self.source.error_at(&["mcp_servers", name], cause))?,
            ))
        };
        confined.map(own).collect()
    }

    /// Their sandboxes, in which what the `general` grants deny or protect stays so.
    pub(crate) async fn enclosures(
        &self,
        general: &Grants,
    ) -> Result<BTreeMap<String, Enclosure>, Error> {
        let grants = self.server_grants()?;
        let Some(first) = grants.keys().next() else { return Ok(BTreeMap::new()) };
        let shell =
            Shell::new(self.tools.shell.bare(), true).await.map(Arc::new).map_err(|cause| {
                self.source.error_at(
                    &["mcp_servers", first, "sandbox"],
                    format_args!("MCP server `{first}` needs a sandbox, but {cause}"),
                )
            })?;
        Ok(grants
            .into_iter()
            .map(|(name, own)| (name, Enclosure::new(Arc::clone(&shell), general, &own)))
            .collect())
    }

    /// The settings and the grants that a flag stands for, by plugin.
    pub(crate) fn shorthands(&self) -> Result<Vec<(&'static str, Value, Grants)>, Error> {
        let mut all = Vec::new();
        if !self.tools.skills.is_empty() {
            let grants = grants(&self.tools.skills, &[], &[]).map_err(Error::config)?;
            all.push(("skills", json!({"folders": shown(grants.paths(false))}), grants));
        }
        if let Some(folder) = &self.tools.memories {
            let created = DirBuilder::new().recursive(true).mode(0o700).create(folder);
            created.map_err(|cause| Error::config(cannot_grant(folder, &cause)))?;
            let grants = grants(&[], std::slice::from_ref(folder), &[]).map_err(Error::config)?;
            all.push(("memories", json!({"folder": shown(grants.paths(true))[0]}), grants));
        }
        if let Some(url) = &self.tools.search_url {
            let origin = url.origin().ascii_serialization().parse().map_err(Error::config)?;
            all.push((
                "web-search",
                json!({"url": url.as_str()}),
                grants(&[], &[], &[origin]).map_err(Error::config)?,
            ));
        }
        Ok(all)
    }

    pub(crate) async fn shell(&self, grants: &Grants) -> ShellSetup {
        let is_confined = self.tools.is_shell_confined;
        if !grants.may_run {
            return None;
        }
        if !is_confined {
            tracing::warn!("shell commands run with no sandbox, and so reach all that you can");
        }
        let advice = |cause| {
            format!(
                "needs a sandbox, but {cause}; install bubblewrap, or opt out with --unconfined-shell"
            )
        };
        Some(Shell::new(self.tools.shell.clone(), is_confined).await.map(Arc::new).map_err(advice))
    }

    /// Those that hold the keys of the callers and the servers.
    pub(crate) fn key_variables(&self) -> impl Iterator<Item = &str> {
        let callers = self.proxy.callers.values().map(|caller| &caller.key_env);
        let servers = self.tools.mcp_servers.values().flat_map(ServerSettings::secret_variables);
        callers.chain(servers).map(String::as_str).chain([MCP_TOKEN, NATS_TOKEN, NATS_PASSWORD])
    }

    /// Those that the config names, and the keys of the backend, the callers and the servers.
    pub(crate) fn secrets(&self) -> Result<Secrets, Error> {
        let mut secrets = Secrets::default();
        for key in
            self.backend_key_variables().filter_map(variable).chain(self.backend.api_key.clone())
        {
            match is_placeholder_key(&key) {
                true => secrets.add_placeholder(&key),
                false => _ = secrets.add(&key, None),
            }
        }
        for key in self.key_variables().filter_map(variable) {
            let _ = secrets.add(&key, None);
        }
        for (variable, table) in &self.plugins.secrets {
            let wrong = |cause: &str| {
                self.source.error_at(
                    &["secrets", variable],
                    format_args!("the secret {variable:?} {cause}"),
                )
            };
            let attachment = attachment(table).map_err(wrong)?;
            let value =
                std::env::var(variable).map_err(|_| wrong("is not set in the environment"))?;
            secrets.add(value.trim(), attachment).map_err(wrong)?;
        }
        Ok(secrets)
    }
}

fn attachment(
    SecretTable { plugin, origin, header, prefix }: &SecretTable,
) -> Result<Option<Attachment>, &'static str> {
    let (Some(plugin), Some(Origin(origin))) = (plugin.clone(), origin.clone()) else {
        let is_only_hidden =
            plugin.is_none() && origin.is_none() && header.is_none() && prefix.is_none();
        return if is_only_hidden {
            Ok(None)
        } else {
            Err("needs both `plugin` and `origin` to be sent")
        };
    };
    if origin.is_wildcard() {
        return Err("can be sent to one origin, not to a wildcard");
    }
    let header = header
        .as_deref()
        .map_or(Ok(AUTHORIZATION), HeaderName::try_from)
        .map_err(|_| "has a `header` that is no header's name")?;
    let prefix = prefix
        .clone()
        .unwrap_or_else(|| if header == AUTHORIZATION { "Bearer " } else { "" }.to_owned());
    Ok(Some(Attachment { plugin, origin, header, prefix }))
}
