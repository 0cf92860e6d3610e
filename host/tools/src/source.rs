//! A TOML file, and messages that say where it is wrong.

use std::fmt;
use std::ops::Range;
use std::path::{Path, PathBuf};

use serde::de::DeserializeOwned;
use toml::Spanned;
use toml::de::{DeTable, DeValue};

use crate::Error;

/// Below this, a suggestion would be a guess.
const MIN_LIKENESS: f64 = 0.75;
/// The only version of the config's and the workflow's format.
const SCHEMA_VERSION: &str = "1";

/// Points to the one of `known` that is most like `written`, if any is.
pub fn suggest<'a>(error: Error, written: &str, known: impl Iterator<Item = &'a str>) -> Error {
    let written = written.to_lowercase();
    let scored = known.map(|name| (strsim::jaro_winkler(&written, &name.to_lowercase()), name));
    match scored.max_by(|a, b| a.0.total_cmp(&b.0)) {
        Some((likeness, name)) if likeness >= MIN_LIKENESS => {
            error.help(format_args!("did you mean `{name}`?"))
        }
        _ => error,
    }
}

/// Reads settings that a program has given, with errors that name the key at fault.
pub fn from_table<T: DeserializeOwned>(table: toml::Table) -> Result<T, Error> {
    table.try_into().map_err(|error: toml::de::Error| {
        let (message, whole) = (error.message(), error.to_string());
        let mut names = message.split('`').skip(1).step_by(2);
        match names.next().filter(|_| message.starts_with("unknown field")) {
            Some(key) => {
                suggest(Error::config(format_args!("there is no setting `{key}`")), key, names)
            }
            None => Error::config(whole.trim_end().replace('\n', ", ")),
        }
    })
}

/// The default stands for settings that come from no file.
#[derive(Debug, Clone, Default)]
pub struct SourceFile {
    path: PathBuf,
    text: String,
}

impl SourceFile {
    /// Reads the file.
    pub fn read(path: &Path) -> Result<Self, Error> {
        let text = std::fs::read_to_string(path);
        let text = text.map_err(|error| {
            Error::config(format_args!("cannot read {}: {error}", path.display()))
        })?;
        Ok(Self::new(path, &text))
    }

    /// `text`, as if it were read from `path`.
    pub fn new(path: &Path, text: &str) -> Self {
        // A multi-line string would otherwise keep the line endings of the editor.
        Self { path: path.to_owned(), text: text.replace("\r\n", "\n") }
    }

    /// The file's settings. Its `schema_version` is checked first, since it says what the rest means.
    pub fn parse<T: DeserializeOwned>(&self) -> Result<T, Error> {
        let mut table = DeTable::parse(&self.text).map_err(|error| self.explain_syntax(&error))?;
        if let Some(version) = table.get_mut().remove("schema_version") {
            let written = &self.text[version.span()];
            if written != SCHEMA_VERSION {
                let message = format_args!(
                    "this forgeguard reads `schema_version` {SCHEMA_VERSION}, not {written}"
                );
                return Err(self.error_in(version.span(), message));
            }
        }
        T::deserialize(toml::Deserializer::from(table)).map_err(|error| self.explain(&error))
    }

    /// `path` as the file means it, if it is relative.
    pub fn resolve(&self, path: &Path) -> PathBuf {
        self.path.parent().unwrap_or(Path::new("")).join(path)
    }

    /// Whether the file has this key at its top.
    pub fn has(&self, key: &str) -> bool {
        DeTable::parse(&self.text).is_ok_and(|table| table.get_ref().contains_key(key))
    }

    /// An error at the line of `keys`, or as far along them as the file goes. A key may also be a
    /// string in a list, or the index of a table in one.
    pub fn error_at(&self, keys: &[&str], message: impl fmt::Display) -> Error {
        let root = DeTable::parse(&self.text).map(|table| DeValue::Table(table.into_inner()));
        let (mut value, mut place) = (root.as_ref().ok(), None);
        for key in keys {
            let Some(inner) = value.and_then(|value| child(value, key)) else { break };
            (value, place) = (Some(inner.get_ref()), Some(inner.span()));
        }
        match place {
            Some(place) => self.error_in(place, message),
            None if self.path.as_os_str().is_empty() => Error::config(message),
            None => Error::config(format_args!("{}: {message}", self.path.display())),
        }
    }

    fn error_in(&self, place: Range<usize>, message: impl fmt::Display) -> Error {
        let line = self.lines_before(place.start) + 1;
        Error::config(format_args!("{}:{line}: {message}", self.path.display()))
    }

    fn lines_before(&self, offset: usize) -> usize {
        self.text.bytes().take(offset).filter(|&byte| byte == b'\n').count()
    }

    /// Text that was pasted from a page can have blanks that look like spaces and are not.
    fn explain_syntax(&self, error: &toml::de::Error) -> Error {
        let place = error.span().unwrap_or_default();
        let line = self.text.lines().nth(self.lines_before(place.start)).unwrap_or_default();
        let error = self.error_in(place, error.message());
        match line.chars().find(|blank| blank.is_whitespace() && !blank.is_ascii()) {
            Some(blank) => error.help(format_args!(
                "that line has the blank U+{:04X}, which TOML does not take for a space",
                u32::from(blank)
            )),
            None => error,
        }
    }

    fn explain(&self, error: &toml::de::Error) -> Error {
        let (place, message) = (error.span().unwrap_or_default(), error.message());
        // Serde's form is: unknown field `a`, expected one of `b`, `c`
        let mut names = message.split('`').skip(1).step_by(2);
        let Some(written) = names.next().filter(|_| message.starts_with("unknown ")) else {
            return self.error_in(place, message);
        };
        if !message.starts_with("unknown field") {
            return suggest(self.error_in(place, message), written, names);
        }
        let error = self.error_in(place, format_args!("unknown key `{}`", written.escape_debug()));
        match written {
            "backend_api_key" => {
                error.help("a config file holds no secret; set FORGE_BACKEND_API_KEY")
            }
            _ => suggest(error, written, names.chain(["schema_version"])),
        }
    }
}

fn child<'a>(value: &'a DeValue<'a>, key: &str) -> Option<&'a Spanned<DeValue<'a>>> {
    match value {
        DeValue::Array(items) => {
            let table =
                || items.get(key.parse::<usize>().ok()?).filter(|item| item.get_ref().is_table());
            items.iter().find(|item| item.get_ref().as_str() == Some(key)).or_else(table)
        }
        _ => value.get(key),
    }
}
