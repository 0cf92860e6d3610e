//! Gathers the bundled plugins and the drop-ins into one set.

mod reload;

use std::path::Path;
use std::sync::Arc;

use forgeguard_core::{Chain, Plugin, ToolSpec};

use crate::folder::{self, Stamp};
use crate::setup::Identity;
use crate::{Listing, LoadError, Origin, Setup, ToolSource, WasmPlugin};

/// A plugin that is embedded in the binary.
#[derive(Debug, Clone, Copy)]
pub struct Bundled {
    /// The name that it declares.
    pub name: &'static str,
    /// The component.
    pub bytes: &'static [u8],
    /// Its needs and its tools, as JSON, if it is to be compiled only when one of them is called.
    pub described: Option<&'static str>,
}

/// A plugin that loaded.
#[derive(Clone)]
pub struct Entry {
    /// The plugin.
    pub plugin: Arc<WasmPlugin>,
    /// Where it came from.
    pub origin: Origin,
    /// The SHA-256 of the bytes that were compiled, in hex.
    pub digest: String,
    /// Whether it takes part.
    pub enabled: bool,
    /// The tools that it offers.
    pub tools: Vec<ToolSpec>,
    stamp: Stamp,
}

impl From<&Entry> for ToolSource {
    fn from(Entry { plugin, digest, tools, .. }: &Entry) -> Self {
        Self::compiled(plugin, digest, tools)
    }
}

/// A file that did not load.
#[derive(Debug, thiserror::Error)]
#[error("{origin} {cause}")]
pub struct Refused {
    /// The file.
    pub origin: Origin,
    /// Why not.
    pub cause: LoadError,
    /// The name of the plugin in it, if the config has that name.
    pub counted_on: Option<String>,
}

/// A bundled plugin that did not load.
#[derive(Debug, thiserror::Error)]
#[error("plugin `{name}` {cause}")]
pub struct RegistryError {
    /// Its name.
    pub name: String,
    cause: LoadError,
}

/// All the plugins, and the files that are not.
#[derive(Default)]
pub struct Registry {
    /// By order, then name.
    pub entries: Vec<Entry>,
    /// By file name.
    pub refused: Vec<Refused>,
    /// The bundled plugins that are not compiled yet.
    pub(crate) dormant: Vec<Arc<ToolSource>>,
}

impl Registry {
    /// All of `bundled` must load. A bad drop-in is listed as refused.
    pub async fn load(
        setup: &Setup,
        bundled: &[Bundled],
        files: &Listing,
    ) -> Result<Self, RegistryError> {
        let mut registry = Self::default();
        for plugin in bundled {
            registry
                .add_bundled(plugin, setup)
                .await
                .map_err(|cause| RegistryError { name: plugin.name.into(), cause })?;
        }
        for (path, &stamp) in &files.0 {
            let origin = Origin::File(path.clone());
            let (cause, counted_on) = match setup.compile(path).await {
                Err(cause) => (cause, None),
                Ok((plugin, identity)) => {
                    let name = Some(plugin.about().name.clone());
                    let name = name.filter(|name| {
                        setup.configs.contains_key(name) && registry.check_name(name).is_ok()
                    });
                    match registry.admit(plugin, identity, origin.clone(), stamp, setup).await {
                        Ok(()) => continue,
                        Err(cause) => (cause, name),
                    }
                }
            };
            registry.refused.push(Refused { origin, cause, counted_on });
        }
        registry.sort();
        Ok(registry)
    }

    /// Puts a compiled plugin last in the set, if the config and the others allow it.
    pub async fn add(
        &mut self,
        plugin: WasmPlugin,
        bytes: &[u8],
        origin: Origin,
        setup: &Setup,
    ) -> Result<(), LoadError> {
        self.admit(plugin, setup.identify(bytes), origin, Stamp::default(), setup).await
    }

    /// The plugins that take part, in running order.
    pub fn enabled(&self) -> impl Iterator<Item = &Entry> {
        self.entries.iter().filter(|entry| entry.enabled)
    }

    /// Those that offer tools, compiled or not.
    pub fn tool_sources(&self) -> Vec<Arc<ToolSource>> {
        let awake = self.enabled().filter(|entry| !entry.tools.is_empty());
        awake.map(|entry| Arc::new(entry.into())).chain(self.dormant.iter().cloned()).collect()
    }

    /// The plugins that take part, ready for the guard loop.
    pub fn chain(&self) -> Chain {
        Chain::new(self.enabled().map(|entry| Arc::clone(&entry.plugin) as Arc<dyn Plugin>))
    }

    /// The plugins with this name: at most a disabled bundled one and a drop-in.
    pub fn named(&self, name: &str) -> impl Iterator<Item = &Entry> {
        self.entries.iter().filter(move |entry| entry.plugin.about().name == name)
    }

    async fn add_bundled(
        &mut self,
        &Bundled { name, bytes, described }: &Bundled,
        setup: &Setup,
    ) -> Result<(), LoadError> {
        // What the config says of a plugin is checked at the start.
        if let Some(described) = described.filter(|_| !setup.configs.contains_key(name)) {
            self.dormant.push(Arc::new(ToolSource::dormant(name, bytes, described, setup)?));
            return Ok(());
        }
        let plugin = WasmPlugin::load(&setup.sandbox, bytes.to_vec(), &Origin::Bundled).await?;
        self.add(plugin, bytes, Origin::Bundled, setup).await
    }

    async fn admit(
        &mut self,
        mut plugin: WasmPlugin,
        Identity { digest, signed_for }: Identity,
        origin: Origin,
        stamp: Stamp,
        setup: &Setup,
    ) -> Result<(), LoadError> {
        let name = &plugin.about().name;
        self.check_name(name)?;
        let config = setup.configs.get(name).cloned().unwrap_or_default();
        let enabled = !config.disabled || self.named(name).next().is_some();
        let mut tools: Vec<ToolSpec> = Vec::new();
        if enabled {
            if config.sha256.is_some() && !config.pins(&digest) {
                return Err(LoadError::OtherDigest(digest));
            }
            if !config.trusted_keys.is_empty() && !signed_for.contains(name) {
                return Err(LoadError::Unsigned);
            }
            plugin.configure(&config, setup).await?;
            tools = plugin.tools().await?;
        }
        self.check_tools(&plugin, &tools)?;
        if let Some(tool) = tools.iter().find(|tool| tool.meta("becomes-text").is_some())
            && !(plugin.about().needs.is_empty() && config.grants.is_empty())
        {
            return Err(LoadError::AnswersWithAuthority(tool.name.clone()));
        }
        self.entries.push(Entry {
            plugin: Arc::new(plugin),
            origin,
            digest,
            enabled,
            tools,
            stamp,
        });
        Ok(())
    }

    fn check_name(&self, name: &str) -> Result<(), LoadError> {
        let owner =
            match self.named(name).find(|entry| entry.enabled || entry.origin != Origin::Bundled) {
                None if self.dormant.iter().all(|source| source.name != name) => return Ok(()),
                None | Some(Entry { origin: Origin::Bundled, .. }) => {
                    "an enabled bundled plugin".to_owned()
                }
                Some(entry) => entry.origin.to_string(),
            };
        Err(LoadError::NameTaken { name: name.to_owned(), owner })
    }

    fn check_tools(&self, plugin: &WasmPlugin, tools: &[ToolSpec]) -> Result<(), LoadError> {
        for (index, tool) in tools.iter().enumerate() {
            let offers = |others: &[ToolSpec]| others.iter().any(|other| other.name == tool.name);
            let awake =
                self.entries.iter().map(|entry| (&entry.plugin.about().name, &entry.tools[..]));
            let dormant = self.dormant.iter().map(|source| (&source.name, &source.tools[..]));
            let mut others = awake.chain(dormant).chain([(&plugin.about().name, &tools[..index])]);
            if let Some((owner, _)) = others.find(|(_, tools)| offers(tools)) {
                return Err(LoadError::ToolTaken { tool: tool.name.clone(), owner: owner.clone() });
            }
        }
        Ok(())
    }

    fn sort(&mut self) {
        self.entries
            .sort_by_key(|entry| (entry.plugin.about().order, entry.plugin.about().name.clone()));
    }
}

impl Setup {
    async fn compile(&self, path: &Path) -> Result<(WasmPlugin, Identity), LoadError> {
        let (file, setup) = (path.to_owned(), self.clone());
        let read = tokio::task::spawn_blocking(move || {
            folder::read(&file)
                .map(|bytes| (setup.identify(&bytes), bytes, setup.trust.objection(&file)))
        });
        let (identity, bytes, objection) = read.await.map_err(std::io::Error::from)??;
        let objection = objection
            .filter(|_| !self.configs.values().any(|config| config.pins(&identity.digest)));
        let require = |is_signed: bool| match objection {
            Some(cause) if !is_signed => {
                Err(LoadError::Unpinned { cause, digest: identity.digest.clone() })
            }
            _ => Ok(()),
        };
        require(!identity.signed_for.is_empty())?;
        let plugin = WasmPlugin::load(&self.sandbox, bytes, &Origin::File(path.to_owned())).await?;
        // A key is trusted for one plugin, and not for all that its owner has ever signed.
        require(identity.signed_for.contains(&plugin.about().name))?;
        Ok((plugin, identity))
    }
}
