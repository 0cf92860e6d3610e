//! A plugin that offers tools. A large bundled one is compiled when it is first called.

use std::pin::pin;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use forgeguard_core::{Need, Plugin, ToolSpec};
use serde::Deserialize;
use serde_json::Value;
use tokio::sync::OnceCell;

use crate::access::Authority;
use crate::{LoadError, Origin, PluginConfig, PluginState, Setup, WasmPlugin, digest};

const NOTICEABLE: Duration = Duration::from_secs(1);

/// A plugin that offers tools.
pub struct ToolSource {
    /// The plugin's name.
    pub name: String,
    /// What it has declared.
    pub needs: Vec<Need>,
    /// What it offers.
    pub tools: Vec<ToolSpec>,
    authority: Arc<Authority>,
    code: Code,
}

enum Code {
    Compiled {
        plugin: Arc<WasmPlugin>,
        digest: String,
    },
    Dormant {
        bytes: &'static [u8],
        setup: Box<Setup>,
        plugin: OnceCell<Arc<WasmPlugin>>,
        digest: OnceLock<String>,
    },
}

#[derive(Deserialize)]
struct Described {
    needs: Vec<Need>,
    tools: Vec<DescribedTool>,
}

#[derive(Deserialize)]
struct DescribedTool {
    name: String,
    description: String,
    parameters: Value,
    meta: Value,
}

impl ToolSource {
    pub(crate) fn compiled(plugin: &Arc<WasmPlugin>, digest: &str, tools: &[ToolSpec]) -> Self {
        Self {
            name: plugin.about().name.clone(),
            needs: plugin.about().needs.clone(),
            tools: tools.to_vec(),
            authority: Arc::clone(&plugin.tool_authority),
            code: Code::Compiled { plugin: Arc::clone(plugin), digest: digest.to_owned() },
        }
    }

    pub(crate) fn dormant(
        name: &str,
        bytes: &'static [u8],
        described: &str,
        setup: &Setup,
    ) -> Result<Self, LoadError> {
        let Described { needs, tools } = serde_json::from_str(described)
            .map_err(|error| LoadError::Description(error.to_string()))?;
        let spec = |DescribedTool { name, description, parameters, meta }| ToolSpec {
            name,
            description,
            parameters: parameters.to_string(),
            meta: meta.to_string(),
        };
        Ok(Self {
            name: name.to_owned(),
            authority: setup.authority(name, &needs).into(),
            needs,
            tools: tools.into_iter().map(spec).collect(),
            code: Code::Dormant {
                bytes,
                setup: Box::new(setup.clone()),
                plugin: OnceCell::new(),
                digest: OnceLock::new(),
            },
        })
    }

    /// Why its tools cannot work with the operator's grants, and those that a person has added to `state`.
    pub fn lack(&self, state: &PluginState) -> Option<String> {
        self.authority.widened_by(state).lack()
    }

    /// Whether its tools could change a file, themselves or through others.
    pub fn may_write(&self) -> bool {
        let grants = &self.authority.grants;
        Need::Write.is_among(&self.needs)
            || self.needs.contains(&Need::Tools)
            || !grants.paths(true).is_empty()
    }

    /// Whether its tools can reach anything but files and their user.
    pub fn reaches_outside(&self) -> bool {
        let leads_out =
            |need: &Need| matches!(need, Need::Net | Need::Run | Need::Mcp | Need::Tools);
        self.needs.iter().any(leads_out) || !self.authority.grants.origins.is_empty()
    }

    /// The SHA-256 of its file, in hex.
    pub fn digest(&self) -> &str {
        match &self.code {
            Code::Compiled { digest, .. } => digest,
            Code::Dormant { bytes, digest: known, .. } => known.get_or_init(|| digest(bytes)),
        }
    }

    /// Compiles it, if that is still to do.
    pub async fn plugin(&self) -> Result<&Arc<WasmPlugin>, LoadError> {
        let (bytes, setup, plugin) = match &self.code {
            Code::Compiled { plugin, .. } => return Ok(plugin),
            Code::Dormant { bytes, setup, plugin, .. } => (bytes, setup, plugin),
        };
        let load = async || {
            let mut loading =
                pin!(WasmPlugin::load(&setup.sandbox, bytes.to_vec(), &Origin::Bundled));
            let mut plugin = match tokio::time::timeout(NOTICEABLE, &mut loading).await {
                Ok(loaded) => loaded?,
                Err(_) => {
                    tracing::info!("compiling plugin `{}`, which is needed only once", self.name);
                    loading.await?
                }
            };
            plugin.configure(&PluginConfig::default(), setup).await?;
            if plugin.about().needs != self.needs || plugin.tools().await? != self.tools {
                return Err(LoadError::Description("it differs from its described.json".into()));
            }
            Ok(Arc::new(plugin))
        };
        plugin.get_or_try_init(load).await
    }
}
