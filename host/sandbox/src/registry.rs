//! Gathers the bundled plugins and the drop-ins into one set.

use std::collections::BTreeMap;
use std::fmt;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use forgeguard_core::{Chain, Plugin, ToolSpec};
use sha2::{Digest, Sha256};

use crate::{Grants, Limits, LoadError, Sandbox, Secrets, WasmPlugin};

/// Several times a plugin with a Python interpreter inside.
const MAX_FILE_BYTES: u64 = 128 << 20;
/// A file this large takes long enough to compile that the operator should be told why.
const SLOW_FILE_BYTES: usize = 2 << 20;

/// A plugin that is embedded in the binary.
#[derive(Debug, Clone, Copy)]
pub struct Bundled {
    /// The name that it declares.
    pub name: &'static str,
    /// The component.
    pub bytes: &'static [u8],
}

/// What the operator says about one plugin.
#[derive(Debug, Clone, Default)]
pub struct PluginConfig {
    /// Leaves it out. For a bundled plugin, this frees the name for a drop-in.
    pub disabled: bool,
    /// Overrides the order that it declares.
    pub order: Option<i32>,
    /// For each of its calls.
    pub limits: Limits,
    /// A JSON object for the plugin itself.
    pub settings: Option<String>,
    /// The only file that may have this name, in hex.
    pub sha256: Option<String>,
    /// For all of its calls.
    pub grants: Grants,
}

impl PluginConfig {
    fn pins(&self, digest: &str) -> bool {
        self.sha256.as_ref().is_some_and(|pin| pin.eq_ignore_ascii_case(digest))
    }
}

/// Where a plugin came from.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Origin {
    /// The binary.
    Bundled,
    /// The plugin folder.
    File(PathBuf),
}

impl fmt::Display for Origin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Bundled => f.pad("bundled"),
            Self::File(path) => f.pad(&path.to_string_lossy().replace(char::is_control, "?")),
        }
    }
}

/// A plugin that loaded.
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
}

/// A file that did not load.
#[derive(Debug, thiserror::Error)]
#[error("{origin} {cause}")]
pub struct Refused {
    /// The file.
    pub origin: Origin,
    /// Why not.
    pub cause: LoadError,
}

/// Why going on would leave the operator with less protection than they asked for.
#[derive(Debug, thiserror::Error)]
#[allow(missing_docs, reason = "each message says it")]
pub enum RegistryError {
    #[error("cannot read the plugin folder {}: {cause}", .path.display())]
    Folder { path: PathBuf, cause: std::io::Error },
    #[error("plugin `{name}` {cause}")]
    Plugin { name: String, cause: LoadError },
}

/// All the plugins, and the files that are not.
#[derive(Default)]
pub struct Registry {
    /// By order, then name.
    pub entries: Vec<Entry>,
    /// By file name.
    pub refused: Vec<Refused>,
}

/// What to load, and with which authority.
#[derive(Default)]
pub struct Setup<'a> {
    /// These must all load.
    pub bundled: Vec<Bundled>,
    /// Every `.wasm` at its top is a drop-in.
    pub folder: Option<&'a Path>,
    /// Whether a model or a cloned repository may have put files there, so that only the pinned load.
    pub needs_pins: bool,
    /// By plugin name.
    pub configs: BTreeMap<String, PluginConfig>,
    /// For the tools that declare the need.
    pub tool_grants: Grants,
    /// Never handed to a plugin.
    pub secrets: Arc<Secrets>,
}

impl Registry {
    /// Loads the plugins of `setup`. A bad drop-in costs only itself.
    pub async fn load(sandbox: &Sandbox, setup: &Setup<'_>) -> Result<Self, RegistryError> {
        let mut registry = Self::default();
        for &Bundled { name, bytes } in &setup.bundled {
            let admitted = match WasmPlugin::load(sandbox, bytes.to_vec()).await {
                Ok(plugin) => registry.admit(plugin, digest(bytes), Origin::Bundled, setup).await,
                Err(cause) => Err(cause),
            };
            admitted.map_err(|cause| RegistryError::Plugin { name: name.into(), cause })?;
        }
        for path in setup.folder.map(discover).transpose()?.unwrap_or_default() {
            let origin = Origin::File(path.clone());
            let cause = match registry.load_file(sandbox, &path, setup).await {
                Err(cause) => cause,
                Ok((plugin, digest)) => {
                    let name = plugin.about().name.clone();
                    match registry.admit(plugin, digest, origin.clone(), setup).await {
                        Ok(()) => continue,
                        Err(cause) if setup.configs.contains_key(&name) => {
                            return Err(RegistryError::Plugin { name, cause });
                        }
                        Err(cause) => cause,
                    }
                }
            };
            registry.refused.push(Refused { origin, cause });
        }
        let place = |entry: &Entry| (entry.plugin.about().order, entry.plugin.about().name.clone());
        registry.entries.sort_by_key(place);
        Ok(registry)
    }

    /// The plugins that take part, in running order.
    pub fn enabled(&self) -> impl Iterator<Item = &Entry> {
        self.entries.iter().filter(|entry| entry.enabled)
    }

    /// The same, ready for the guard loop.
    pub fn chain(&self) -> Chain {
        Chain::new(self.enabled().map(|entry| Arc::clone(&entry.plugin) as Arc<dyn Plugin>))
    }

    /// The plugins with this name: at most a disabled bundled one and a drop-in.
    pub fn named(&self, name: &str) -> impl Iterator<Item = &Entry> {
        self.entries.iter().filter(move |entry| entry.plugin.about().name == name)
    }

    async fn load_file(
        &self,
        sandbox: &Sandbox,
        path: &Path,
        setup: &Setup<'_>,
    ) -> Result<(WasmPlugin, String), LoadError> {
        let bytes = read(path)?;
        let digest = digest(&bytes);
        if setup.needs_pins && !setup.configs.values().any(|config| config.pins(&digest)) {
            return Err(LoadError::Unpinned(digest));
        }
        if bytes.len() > SLOW_FILE_BYTES {
            let file = Origin::File(path.to_owned());
            tracing::info!("loading {file}; a large plugin takes a while the first time");
        }
        let plugin = WasmPlugin::load(sandbox, bytes).await?;
        let name = plugin.about().name.clone();
        let owner = match self.named(&name).find(|e| e.enabled || e.origin != Origin::Bundled) {
            Some(Entry { origin: Origin::Bundled, .. }) => "an enabled bundled plugin".to_owned(),
            Some(entry) => entry.origin.to_string(),
            None => return Ok((plugin, digest)),
        };
        Err(LoadError::NameTaken { name, owner })
    }

    async fn admit(
        &mut self,
        mut plugin: WasmPlugin,
        digest: String,
        origin: Origin,
        setup: &Setup<'_>,
    ) -> Result<(), LoadError> {
        let name = &plugin.about().name;
        let config = setup.configs.get(name).cloned().unwrap_or_default();
        let enabled = !config.disabled || self.named(name).next().is_some();
        let mut tools: Vec<ToolSpec> = Vec::new();
        if enabled {
            if config.sha256.is_some() && !config.pins(&digest) {
                return Err(LoadError::OtherDigest(digest));
            }
            plugin.configure(&config, setup).await?;
            tools = plugin.tools().await?;
        }
        for (index, tool) in tools.iter().enumerate() {
            let offers = |others: &[ToolSpec]| others.iter().any(|other| other.name == tool.name);
            let owner =
                self.entries.iter().find(|entry| offers(&entry.tools)).map(|entry| &*entry.plugin);
            if let Some(owner) = owner.or(offers(&tools[..index]).then_some(&plugin)) {
                return Err(LoadError::ToolTaken {
                    tool: tool.name.clone(),
                    owner: owner.about().name.clone(),
                });
            }
        }
        self.entries.push(Entry { plugin: Arc::new(plugin), origin, digest, enabled, tools });
        Ok(())
    }
}

fn digest(bytes: &[u8]) -> String {
    hex::encode(Sha256::digest(bytes))
}

fn discover(folder: &Path) -> Result<Vec<PathBuf>, RegistryError> {
    let listing = std::fs::read_dir(folder).and_then(|entries| {
        entries.map(|entry| Ok(entry?.path())).collect::<std::io::Result<Vec<_>>>()
    });
    let mut paths =
        listing.map_err(|cause| RegistryError::Folder { path: folder.into(), cause })?;
    paths.retain(|path| {
        let is_hidden =
            path.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"."));
        !is_hidden && path.extension().is_some_and(|ending| ending.eq_ignore_ascii_case("wasm"))
    });
    paths.sort();
    Ok(paths)
}

fn read(path: &Path) -> Result<Vec<u8>, LoadError> {
    // Opening a pipe would wait for ever.
    if !path.metadata()?.is_file() {
        return Err(std::io::Error::other("it is not a regular file").into());
    }
    let mut bytes = Vec::new();
    std::fs::File::open(path)?.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes)?;
    if bytes.len() as u64 > MAX_FILE_BYTES {
        return Err(LoadError::TooLarge(MAX_FILE_BYTES));
    }
    Ok(bytes)
}
