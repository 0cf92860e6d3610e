//! Reads the config file, and says where it is wrong.

use std::fmt;
use std::num::NonZeroU32;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::time::Duration;

use forgeguard_sandbox::{Limits, PluginConfig};
use serde::Deserialize;
use toml::Spanned;

use crate::options::Options;

/// Below this, a suggestion would be a guess.
const MIN_LIKENESS: f64 = 0.75;

/// A mistake in the flags or the config file. It ends the program with status 2.
#[derive(Debug)]
pub(crate) struct ConfigError(String);

impl ConfigError {
    pub(crate) fn new(message: impl ToString) -> Self {
        Self(message.to_string())
    }

    pub(crate) fn help(self, help: impl fmt::Display) -> Self {
        Self(format!("{}\n  help: {help}", self.0))
    }

    /// Points to the one of `known` that is most like `written`, if any is.
    pub(crate) fn suggest<'a>(self, written: &str, known: impl Iterator<Item = &'a str>) -> Self {
        let written = written.to_lowercase();
        let scored = known.map(|name| (strsim::jaro_winkler(&written, name), name));
        match scored.max_by(|a, b| a.0.total_cmp(&b.0)) {
            Some((likeness, name)) if likeness >= MIN_LIKENESS => {
                self.help(format_args!("did you mean `{name}`?"))
            }
            _ => self,
        }
    }
}

impl fmt::Display for ConfigError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for ConfigError {}

/// The options in force, and the file behind them.
#[derive(Default)]
pub(crate) struct Config {
    pub(crate) options: Options,
    path: PathBuf,
    text: String,
}

impl Config {
    /// Reads the file that `flags` name, if any. None is ever picked up unasked.
    pub(crate) fn load(flags: Options) -> Result<Self, ConfigError> {
        let Some(path) = flags.config.clone() else {
            return Ok(Self { options: flags, ..Self::default() });
        };
        let text = std::fs::read_to_string(&path).map_err(|error| {
            ConfigError::new(format_args!("cannot read {}: {error}", path.display()))
        })?;
        let source = Self { path, text, ..Self::default() };
        let mut file: Options =
            toml::from_str(&source.text).map_err(|error| source.explain(&error))?;
        let folder = source.path.parent().unwrap_or(Path::new(""));
        file.plugins_dir = file.plugins_dir.map(|directory| folder.join(directory));
        for (name, settings) in [("policy", file.policy.take()), ("nudges", file.nudges.take())] {
            let Some(settings) = settings else { continue };
            let key = Spanned::new(settings.span(), name.to_owned());
            let mut table = file.plugins.remove(&key).unwrap_or_default();
            if table.settings.replace(settings.into_inner()).is_some() {
                let message =
                    format_args!("[{name}] and [plugins.{name}.settings] are one table; keep one");
                return Err(source.error_at(key.span(), message));
            }
            file.plugins.insert(key, table);
        }
        Ok(Self { options: flags.over(file), ..source })
    }

    /// An error about these bytes of the file.
    pub(crate) fn error_at(&self, place: Range<usize>, message: impl fmt::Display) -> ConfigError {
        let line = self.text.bytes().take(place.start).filter(|&byte| byte == b'\n').count() + 1;
        ConfigError::new(format_args!("{}:{line}: {message}", self.path.display()))
    }

    fn explain(&self, error: &toml::de::Error) -> ConfigError {
        let (place, message) = (error.span().unwrap_or_default(), error.message());
        // Serde's form is: unknown field `a`, expected one of `b`, `c`
        let mut names = message.split('`').skip(1).step_by(2);
        let Some(written) = names.next().filter(|_| message.starts_with("unknown ")) else {
            return self.error_at(place, message);
        };
        if !message.starts_with("unknown field") {
            return self.error_at(place, message).suggest(written, names);
        }
        let error = self.error_at(place, format_args!("unknown key `{}`", written.escape_debug()));
        match written {
            "backend_api_key" => {
                error.help("a config file holds no secret; set FORGE_BACKEND_API_KEY")
            }
            _ => error.suggest(written, names),
        }
    }
}

/// The version of the file's format, of which there is one.
#[derive(Clone, Copy, Deserialize)]
#[serde(try_from = "i64")]
pub(crate) struct SchemaVersion;

impl TryFrom<i64> for SchemaVersion {
    type Error = String;

    fn try_from(version: i64) -> Result<Self, String> {
        match version {
            1 => Ok(Self),
            _ => Err(format!("this forgeguard reads `schema_version` 1, not {version}")),
        }
    }
}

/// `[plugins.NAME]`.
#[derive(Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct PluginTable {
    enabled: Option<bool>,
    order: Option<i32>,
    timeout_ms: Option<NonZeroU32>,
    memory_mib: Option<NonZeroU32>,
    pub(crate) settings: Option<toml::Table>,
}

impl From<&PluginTable> for PluginConfig {
    fn from(table: &PluginTable) -> Self {
        let default = Limits::default();
        let timeout = table.timeout_ms.map(|time| Duration::from_millis(time.get().into()));
        Self {
            disabled: table.enabled == Some(false),
            order: table.order,
            limits: Limits {
                timeout: timeout.unwrap_or(default.timeout),
                memory: table.memory_mib.map_or(default.memory, mib_to_bytes),
            },
            settings: table
                .settings
                .as_ref()
                .map(|settings| serde_json::json!(settings).to_string()),
        }
    }
}

pub(crate) fn mib_to_bytes(mib: NonZeroU32) -> usize {
    (mib.get() as usize).saturating_mul(1 << 20)
}
