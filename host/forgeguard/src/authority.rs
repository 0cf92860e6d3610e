//! Turns the operator's settings into grants and secrets.

use std::path::{Path, PathBuf};

use forgeguard_runner::Error;
use forgeguard_sandbox::{Attachment, Grants, Secrets};
use http::HeaderName;
use http::header::AUTHORIZATION;

use crate::config::{Config, PluginTable, SecretTable, mistake};
use crate::options::Origin;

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
        let options = &self.options;
        let mut grants = grants(&options.allow_read, &options.allow_write, &options.allow_net)
            .map_err(mistake)?;
        if let Some(path) = &options.workspace {
            grants.set_workspace(path).map_err(|cause| mistake(cannot_grant(path, &cause)))?;
        }
        Ok(grants)
    }

    pub(crate) fn plugin_grants(&self, name: &str, table: &PluginTable) -> Result<Grants, Error> {
        grants(&table.allow_read, &table.allow_write, &table.allow_net)
            .map_err(|cause| self.error_at_plugin(name, cause))
    }

    /// Those that the config names, and the keys of the backend and the callers.
    pub(crate) fn secrets(&self) -> Result<Secrets, Error> {
        let mut secrets = Secrets::default();
        if let Some(key) = self.options.api_key() {
            // A short one is a placeholder, as many local servers take.
            let _ = secrets.add(&key, None);
        }
        for key in
            self.options.callers.values().filter_map(|caller| std::env::var(&caller.key_env).ok())
        {
            let _ = secrets.add(key.trim(), None);
        }
        for (variable, table) in &self.options.secrets {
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
