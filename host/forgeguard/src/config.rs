//! The settings in force. They are resolved once, and no other code reads the options as they were written.

mod groups;

use std::path::PathBuf;

use forgeguard_core::Rules;
use forgeguard_tools::{Error, SourceFile, suggest};

use self::groups::{BackendGroup, LogGroup, PluginGroup, ProxyGroup, RunGroup, ToolGroup};
pub(crate) use self::groups::{NATS_PASSWORD, NATS_TOKEN, variable};
use crate::options::Options;
use crate::profiles;

/// The flags over the config file, with all defaults filled in.
pub(crate) struct Config {
    pub(crate) backend: BackendGroup,
    pub(crate) proxy: ProxyGroup,
    pub(crate) rules: Rules,
    pub(crate) tools: ToolGroup,
    pub(crate) plugins: PluginGroup,
    pub(crate) runs: RunGroup,
    pub(crate) log: LogGroup,
    /// The config file, if there is one.
    pub(crate) path: Option<PathBuf>,
    /// Its text, for errors that name a line.
    pub(crate) source: SourceFile,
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
            return Ok(Self::resolve(flags, SourceFile::default()));
        };
        let source = SourceFile::read(path)?;
        let file = source.parse()?;
        Self::merge(flags, file, source)
    }

    /// `file` has the settings that `source` holds.
    pub(crate) fn merge(
        flags: Options,
        mut file: Options,
        source: SourceFile,
    ) -> Result<Self, Error> {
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
        Ok(Self::resolve(flags.over(file), source))
    }

    /// An error about what the file says of this plugin.
    pub(crate) fn error_at_plugin(&self, name: &str, message: impl std::fmt::Display) -> Error {
        let has_own_table = ["policy", "nudges"].contains(&name) && self.source.has(name);
        self.source.error_at(&["plugins", name][usize::from(has_own_table)..], message)
    }
}
