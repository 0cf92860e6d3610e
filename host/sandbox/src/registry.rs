//! Gathers the bundled plugins and the drop-ins into one set.

use std::collections::BTreeMap;
use std::fmt;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use forgeguard_core::{Chain, Plugin};
use sha2::{Digest, Sha256};

use crate::{Limits, LoadError, Sandbox, WasmPlugin};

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

impl Registry {
    /// Loads `bundled`, and every `.wasm` at the top of `folder`. A bad file costs only itself.
    pub async fn load(
        sandbox: &Sandbox,
        bundled: &[Bundled],
        folder: Option<&Path>,
        configs: &BTreeMap<String, PluginConfig>,
    ) -> Result<Self, RegistryError> {
        let mut registry = Self::default();
        for &Bundled { name, bytes } in bundled {
            let loaded = compile(sandbox, bytes.to_vec()).await;
            let loaded =
                loaded.map_err(|cause| RegistryError::Plugin { name: name.into(), cause })?;
            registry.admit(loaded, Origin::Bundled, configs).await?;
        }
        for path in folder.map(discover).transpose()?.unwrap_or_default() {
            let loaded = registry.load_file(sandbox, &path).await;
            let origin = Origin::File(path);
            match loaded {
                Ok(loaded) => registry.admit(loaded, origin, configs).await?,
                Err(cause) => registry.refused.push(Refused { origin, cause }),
            }
        }
        let place = |entry: &Entry| (entry.plugin.about().order, entry.plugin.about().name.clone());
        registry.entries.sort_by_key(place);
        Ok(registry)
    }

    /// The enabled plugins, ready for the guard loop.
    pub fn chain(&self) -> Chain {
        let enabled = self.entries.iter().filter(|entry| entry.enabled);
        Chain::new(enabled.map(|entry| Arc::clone(&entry.plugin) as Arc<dyn Plugin>))
    }

    /// The plugins with this name: at most a disabled bundled one and a drop-in.
    pub fn named(&self, name: &str) -> impl Iterator<Item = &Entry> {
        self.entries.iter().filter(move |entry| entry.plugin.about().name == name)
    }

    async fn load_file(&self, sandbox: &Sandbox, path: &Path) -> Result<Compiled, LoadError> {
        let bytes = read(path)?;
        if bytes.len() > SLOW_FILE_BYTES {
            let file = Origin::File(path.to_owned());
            tracing::info!("loading {file}; a large plugin takes a while the first time");
        }
        let compiled = compile(sandbox, bytes).await?;
        let name = compiled.plugin.about().name.clone();
        let owner = match self.named(&name).find(|e| e.enabled || e.origin != Origin::Bundled) {
            Some(Entry { origin: Origin::Bundled, .. }) => "an enabled bundled plugin".to_owned(),
            Some(entry) => entry.origin.to_string(),
            None => return Ok(compiled),
        };
        Err(LoadError::NameTaken { name, owner })
    }

    async fn admit(
        &mut self,
        Compiled { mut plugin, digest }: Compiled,
        origin: Origin,
        configs: &BTreeMap<String, PluginConfig>,
    ) -> Result<(), RegistryError> {
        let name = plugin.about().name.clone();
        let config = configs.get(&name);
        let replaces_bundled = self.named(&name).next().is_some();
        let enabled = replaces_bundled || !config.is_some_and(|config| config.disabled);
        if let Some(config) = config.filter(|_| enabled) {
            plugin
                .configure(config)
                .await
                .map_err(|cause| RegistryError::Plugin { name, cause })?;
        }
        self.entries.push(Entry { plugin: Arc::new(plugin), origin, digest, enabled });
        Ok(())
    }
}

struct Compiled {
    plugin: WasmPlugin,
    digest: String,
}

async fn compile(sandbox: &Sandbox, bytes: Vec<u8>) -> Result<Compiled, LoadError> {
    let digest = hex::encode(Sha256::digest(&bytes));
    Ok(Compiled { plugin: WasmPlugin::load(sandbox, bytes).await?, digest })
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
