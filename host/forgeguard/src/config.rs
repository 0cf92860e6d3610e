//! The options in force, and the tables that only the config file has.

use std::num::NonZeroU32;
use std::path::PathBuf;
use std::time::Duration;

use forgeguard_runner::{Error, Source, suggest};
use forgeguard_sandbox::Limits;
use serde::Deserialize;

use crate::options::{Options, Origin};
use crate::profiles;

/// The options in force, and the file behind them.
#[derive(Default)]
pub(crate) struct Config {
    pub(crate) options: Options,
    pub(crate) source: Source,
}

impl Config {
    /// Reads the file that `flags` name, if any. None is ever picked up unasked.
    pub(crate) fn load(mut flags: Options) -> Result<Self, Error> {
        if let Some(name) = &flags.profile {
            let path = profiles::path(name)?;
            if !path.exists() {
                let error = Error::config(format_args!("there is no profile {}", path.display()));
                return Err(suggest(error, name, profiles::names()?.iter().map(String::as_str))
                    .help("`forgeguard init` makes one"));
            }
            flags.config = Some(path);
        }
        let Some(path) = &flags.config else {
            return Ok(Self { options: flags, ..Self::default() });
        };
        let source = Source::read(path)?;
        let mut file: Options = source.parse()?;
        file.paths().for_each(|path| *path = source.resolve(path));
        for plugin in file.installable.values_mut().filter(|plugin| !plugin.source.contains("://"))
        {
            plugin.source = source.resolve(plugin.source.as_ref()).display().to_string();
        }
        for (name, settings) in [("policy", file.policy.take()), ("nudges", file.nudges.take())] {
            let Some(settings) = settings else { continue };
            if file.plugins.entry(name.to_owned()).or_default().settings.replace(settings).is_some()
            {
                return Err(source.error_at(
                    &[name],
                    format_args!("[{name}] and [plugins.{name}.settings] are one table; keep one"),
                ));
            }
        }
        Ok(Self { options: flags.over(file), source })
    }

    /// An error about what the file says of this plugin.
    pub(crate) fn error_at_plugin(&self, name: &str, message: impl std::fmt::Display) -> Error {
        let has_own_table = ["policy", "nudges"].contains(&name) && self.source.has(name);
        self.source.error_at(&["plugins", name][usize::from(has_own_table)..], message)
    }
}

/// `[plugins.NAME]`.
#[derive(Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct PluginTable {
    pub(crate) enabled: Option<bool>,
    pub(crate) order: Option<i32>,
    timeout_ms: Option<NonZeroU32>,
    memory_mib: Option<NonZeroU32>,
    pub(crate) sha256: Option<String>,
    pub(crate) allow_read: Vec<PathBuf>,
    pub(crate) allow_write: Vec<PathBuf>,
    pub(crate) allow_net: Vec<Origin>,
    pub(crate) allow_run: bool,
    pub(crate) settings: Option<toml::Table>,
}

impl PluginTable {
    pub(crate) fn limits(&self) -> Limits {
        Limits {
            timeout: self.timeout_ms.map(|time| Duration::from_millis(time.get().into())),
            memory: self.memory_mib.map(mib_to_bytes),
        }
    }
}

/// `[callers.NAME]`.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct CallerTable {
    /// The environment variable that holds the key.
    pub(crate) key_env: String,
    pub(crate) requests_per_minute: Option<NonZeroU32>,
    pub(crate) allowed_tools: Option<Vec<String>>,
}

/// `[secrets.VARIABLE]`.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct SecretTable {
    pub(crate) plugin: Option<String>,
    pub(crate) origin: Option<Origin>,
    pub(crate) header: Option<String>,
    pub(crate) prefix: Option<String>,
}

pub(crate) fn mib_to_bytes(mib: NonZeroU32) -> usize {
    (mib.get() as usize).saturating_mul(1 << 20)
}
