//! The options in force, and the tables that only the config file has.

use forgeguard_tools::{Error, Source, suggest};

use crate::options::Options;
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
