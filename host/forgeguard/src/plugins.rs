//! Loads the bundled plugins and the drop-ins as the config says.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

use forgeguard_core::{Need, Plugin};
use forgeguard_sandbox::{
    Bundled, Entry, Grants, Listing, Origin, PluginConfig, Refused, Registry, Sandbox, Setup, Trust,
};
use forgeguard_tools::{Audit, Error, ErrorKind, suggest};

use crate::config::Config;
use crate::profiles;

const GUARDRAILS: &[Bundled] = include!(concat!(env!("OUT_DIR"), "/bundled.rs"));
const TOOLBOX: &[Bundled] = include!(concat!(env!("OUT_DIR"), "/toolbox.rs"));
pub(crate) const SCENARIO: &[Bundled] = include!(concat!(env!("OUT_DIR"), "/harness.rs"));
const DEFAULT_FOLDER: &str = "plugins";

/// The bundled plugins to load, besides those that the config names.
#[derive(Clone, Copy)]
pub(crate) enum Tools<'a> {
    /// All of them. The large ones are compiled only when they are called.
    All,
    /// The guardrails, and these tools and filters.
    Only(&'a [&'a str]),
    /// These, and not even the other guardrails.
    Listed(&'a [&'a str]),
}

/// The sandbox, and the authority that plugins are loaded with.
pub(crate) struct Loader {
    pub(crate) setup: Setup,
    /// Of all plugins and sandboxed servers together.
    pub(crate) grants: Grants,
}

pub(crate) struct Loaded {
    pub(crate) registry: Registry,
    pub(crate) loader: Loader,
    pub(crate) files: Listing,
}

pub(crate) fn bundled() -> Vec<Bundled> {
    [GUARDRAILS, TOOLBOX].concat()
}

/// Every drop-in must load, since any of them may be a guard that the operator counts on.
pub(crate) async fn load(config: &Config, tools: Tools<'_>) -> Result<Loaded, Error> {
    let loaded = load_what_loads(config, tools).await?;
    check_names(config, &loaded.registry)?;
    let refused: Vec<_> = loaded.registry.refused.iter().map(ToString::to_string).collect();
    if refused.is_empty() {
        return Ok(loaded);
    }
    Err(Error::config(format_args!("a plugin is not loaded:\n  {}", refused.join("\n  ")))
        .help("mend or pin the file, or take it out of the folder")
        .help("if the folder is not yours, pass --no-plugins"))
}

/// The files that do not load are only listed.
pub(crate) async fn load_what_loads(config: &Config, tools: Tools<'_>) -> Result<Loaded, Error> {
    Loader::new(config)?.load(config, tools, list_folder(config)?).await
}

pub(crate) fn folder(config: &Config) -> &Path {
    config.plugins.folder.as_deref().unwrap_or(Path::new(DEFAULT_FOLDER))
}

/// Only the default folder need not exist.
pub(crate) fn list_folder(config: &Config) -> Result<Listing, Error> {
    let folder = folder(config);
    if !config.plugins.loads_drop_ins || config.plugins.folder.is_none() && !folder.is_dir() {
        return Ok(Listing::default());
    }
    Listing::of_folder(folder).map_err(|cause| {
        Error::config(format_args!("cannot read the plugin folder {}: {cause}", folder.display()))
    })
}

impl Loader {
    pub(crate) fn new(config: &Config) -> Result<Self, Error> {
        let (configs, mut tool_grants) = (configs(config)?, config.tool_grants()?);
        let grants =
            configs.values().fold(tool_grants.clone(), |all, plugin| all.and(&plugin.grants));
        let grants = config.server_grants()?.values().fold(grants, Grants::and);
        tool_grants.denied = config.deny_list(&grants)?.into();
        // A file may be a link that leads out of the folder.
        let files = list_folder(config).unwrap_or_default();
        let is_exposed = files
            .paths()
            .chain([folder(config)])
            .any(|path| grants.is_in_workspace(path) || grants.lets_change(path));
        let trust = match (&config.plugins.folder, is_exposed) {
            (Some(_), _) => Trust::All,
            (None, true) => Trust::PinnedOnly,
            (None, false) => Trust::Untracked,
        };
        // The default profile is read unasked.
        let profile = profiles::path(profiles::DEFAULT).ok();
        let trusted =
            [config.plugins.folder.as_deref(), config.path.as_deref(), profile.as_deref()];
        let named_files = files.paths().filter(|_| trust == Trust::All);
        for path in trusted.into_iter().flatten().chain(config.programs()).chain(named_files) {
            if !grants.lets_change(path) {
                continue;
            }
            // To protect a folder around a grant would undo that grant.
            let real = path.canonicalize().unwrap_or_else(|_| path.to_owned());
            if grants.paths(true).iter().any(|granted| granted.starts_with(&real)) {
                tracing::warn!(
                    "tools may write in {}; look at it before the next start",
                    path.display()
                );
                continue;
            }
            tool_grants.protect(path).map_err(|cause| {
                Error::config(format_args!("cannot protect {}: {cause}", path.display()))
            })?;
        }
        if let Some(program) =
            config.tools.shell.bubblewrap.as_ref().filter(|program| grants.lets_change(program))
        {
            return Err(Error::config(format_args!(
                "a write grant covers {}, which is the sandbox",
                program.display()
            )));
        }
        let cache = &config.plugins.cache;
        if let Some(cache) = cache.as_ref().filter(|cache| grants.lets_change(cache)) {
            let error = Error::config(format_args!(
                "a write grant covers {}, which holds native code",
                cache.display()
            ));
            return Err(error.help("grant a narrower folder, or move the cache with --cache-dir"));
        }
        let secrets = config.secrets()?.into();
        let sandbox =
            Sandbox::new(cache.as_deref()).map_err(|error| Error::new(ErrorKind::Plugin, error))?;
        let setup = Setup { sandbox, trust, configs, tool_grants, secrets, shell: None };
        Ok(Self { setup, grants })
    }

    /// The bundled plugins and `files`, whether or not the config names others.
    pub(crate) async fn load(
        mut self,
        config: &Config,
        tools: Tools<'_>,
        files: Listing,
    ) -> Result<Loaded, Error> {
        let mut bundled = bundled();
        match tools {
            Tools::All => self.setup.shell = config.shell(&self.grants).await,
            Tools::Only(names) | Tools::Listed(names) => {
                let has_secret = |name| {
                    config
                        .plugins
                        .secrets
                        .values()
                        .any(|secret| secret.plugin.as_deref() == Some(name))
                };
                let is_wanted = |name| {
                    names.contains(&name)
                        || config.plugins.tables.contains_key(name)
                        || has_secret(name)
                };
                bundled.retain(|plugin| {
                    is_wanted(plugin.name)
                        || matches!(tools, Tools::Only(_))
                            && GUARDRAILS.iter().any(|own| own.name == plugin.name)
                });
            }
        }
        let registry = Registry::load(&self.setup, &bundled, &files).await;
        let registry = registry.map_err(|error| config.error_at_plugin(&error.name, &error))?;
        Ok(Loaded { registry, loader: self, files })
    }
}

impl Loaded {
    /// A drop-in shapes the calls that are run, so the operator sees exactly which ones do.
    pub(crate) fn announce(&self) {
        announce_changes(&Registry::default(), &self.registry);
    }

    pub(crate) fn audit(&self, config: &Config) -> Result<Option<Audit>, Error> {
        let has_bodies = config.log.audit_bodies;
        let Some(path) = &config.log.audit_log else {
            return match (has_bodies, config.log.audit_max_bytes) {
                (true, _) => Err(Error::config("--audit-bodies needs --audit-log")),
                (_, Some(_)) => Err(Error::config("--audit-max-mib needs --audit-log")),
                _ => Ok(None),
            };
        };
        if self.loader.grants.lets_change(path) {
            return Err(Error::config(format_args!(
                "a write grant covers the audit log {}",
                path.display()
            ))
            .help("keep the log outside the granted folders"));
        }
        let opened = Audit::open(
            path,
            config.log.audit_max_bytes,
            has_bodies,
            &self.registry,
            Arc::clone(&self.loader.setup.secrets),
        );
        opened.map(Some).map_err(|cause| {
            Error::config(format_args!("cannot open the audit log {}: {cause}", path.display()))
        })
    }
}

pub(crate) fn announce_changes(before: &Registry, after: &Registry) {
    let name = |entry: &Entry| entry.plugin.about().name.clone();
    let is_new =
        |entry: &Entry| !before.enabled().any(|old| Arc::ptr_eq(&old.plugin, &entry.plugin));
    let can_send_conversation = |Entry { plugin, .. }: &Entry| {
        plugin.about().needs.contains(&Need::Conversation) && plugin.is_granted(Need::Net)
    };
    for entry in after.enabled().filter(|entry| entry.origin != Origin::Bundled) {
        if is_new(entry) {
            tracing::info!(
                "plugin `{}` from {}, sha256:{}",
                name(entry),
                entry.origin,
                entry.digest
            );
        }
    }
    for entry in after.enabled().filter(|entry| is_new(entry) && can_send_conversation(entry)) {
        tracing::warn!("plugin `{}` can read the conversation, and reach the network", name(entry));
    }
    for old in before.enabled().filter(|old| after.enabled().all(|entry| name(entry) != name(old)))
    {
        tracing::warn!("plugin `{}` is removed", name(old));
    }
    for refused in &after.refused {
        tracing::warn!("not loaded: {refused}");
    }
}

fn configs(config: &Config) -> Result<BTreeMap<String, PluginConfig>, Error> {
    let mut configs = BTreeMap::new();
    for (name, table) in &config.plugins.tables {
        let own = PluginConfig {
            disabled: table.enabled == Some(false),
            order: table.order,
            limits: table.limits(),
            settings: table
                .settings
                .as_ref()
                .map(|settings| serde_json::json!(settings).to_string()),
            sha256: table.sha256.clone(),
            trusted_keys: table.trusted_keys.clone(),
            grants: config.plugin_grants(name, table)?,
        };
        configs.insert(name.clone(), own);
    }
    for name in config.plugins.secrets.values().filter_map(|secret| secret.plugin.clone()) {
        configs.entry(name).or_default();
    }
    for (name, plugin) in &config.plugins.installable {
        configs.entry(name.clone()).or_default().sha256.get_or_insert(plugin.sha256.clone());
    }
    for (name, settings, grants) in config.shorthands()? {
        let own = configs.entry(name.to_owned()).or_default();
        if own.settings.replace(settings.to_string()).is_some() {
            return Err(config.error_at_plugin(
                name,
                format_args!("plugin `{name}` is set both here and by its flag or key; keep one"),
            ));
        }
        own.grants = grants.and(&own.grants);
    }
    Ok(configs)
}

/// Going on without a plugin that the config names would leave the operator with less than they asked for.
pub(crate) fn check_counted_on(config: &Config, registry: &Registry) -> Result<(), Error> {
    for Refused { origin, cause, counted_on } in &registry.refused {
        if let Some(name) = counted_on {
            return Err(
                config.error_at_plugin(name, format_args!("plugin `{name}` ({origin}) {cause}"))
            );
        }
    }
    Ok(())
}

pub(crate) fn check_names(config: &Config, registry: &Registry) -> Result<(), Error> {
    check_counted_on(config, registry)?;
    let unknown = |name: &str, keys: &[&str]| {
        let error =
            config.source.error_at(keys, format_args!("no plugin named {name:?} is loaded"));
        let names = registry.entries.iter().map(|entry| entry.plugin.about().name.as_str());
        let names =
            names.chain([GUARDRAILS, TOOLBOX].into_iter().flatten().map(|plugin| plugin.name));
        registry.refused.iter().fold(suggest(error, name, names), Error::help)
    };
    let is_due = |name: &String| !config.plugins.installable.contains_key(name);
    for (name, table) in config.plugins.tables.iter().filter(|(name, _)| is_due(name)) {
        if registry.named(name).next().is_none() {
            return Err(unknown(name, &["plugins", name]));
        }
        if table.settings.is_some() && !registry.named(name).any(|entry| entry.enabled) {
            return Err(config.error_at_plugin(
                name,
                format_args!("plugin `{name}` is disabled, so its settings would do nothing"),
            ));
        }
    }
    for (variable, secret) in &config.plugins.secrets {
        if let Some(name) = secret
            .plugin
            .as_ref()
            .filter(|name| is_due(name) && registry.named(name).next().is_none())
        {
            return Err(unknown(name, &["secrets", variable, "plugin"]));
        }
    }
    Ok(())
}
