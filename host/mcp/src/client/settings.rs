//! `[mcp_servers.NAME]`.

use std::collections::{BTreeMap, HashMap};
use std::num::NonZeroU32;
use std::path::PathBuf;
use std::time::Duration;

use http::header::AUTHORIZATION;
use http::{HeaderName, HeaderValue};
use serde::Deserialize;

const DEFAULT_STARTUP_SECONDS: u32 = 30;
const DEFAULT_TOOL_SECONDS: u32 = 120;
/// A shorter value would be found in ordinary words.
const MIN_SECRET_BYTES: usize = 8;

/// `[mcp_servers.NAME]`, with the keys that Codex uses.
#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct ServerSettings {
    /// The program, for a server on standard input and output.
    pub command: Option<PathBuf>,
    pub(super) args: Vec<String>,
    pub(super) env: BTreeMap<String, String>,
    pub(super) env_vars: Vec<String>,
    /// Where it starts.
    pub cwd: Option<PathBuf>,
    /// Whether the program runs in the shell's sandbox, with only the three grants below.
    pub sandbox: bool,
    /// Folders.
    pub allow_read: Vec<PathBuf>,
    /// Folders.
    pub allow_write: Vec<PathBuf>,
    /// Origins.
    pub allow_net: Vec<String>,
    pub(super) url: Option<String>,
    bearer_token_env_var: Option<String>,
    http_headers: BTreeMap<String, String>,
    env_http_headers: BTreeMap<String, String>,
    enabled: Option<bool>,
    pub(super) required: bool,
    startup_timeout_sec: Option<NonZeroU32>,
    tool_timeout_sec: Option<NonZeroU32>,
    enabled_tools: Option<Vec<String>>,
    disabled_tools: Vec<String>,
    pub(super) supports_parallel_tool_calls: bool,
}

impl ServerSettings {
    /// The environment variables whose values are sent to it as credentials.
    pub fn secret_variables(&self) -> impl Iterator<Item = &String> {
        self.bearer_token_env_var.iter().chain(self.env_http_headers.values())
    }

    /// Whether it is to be started.
    pub fn is_enabled(&self) -> bool {
        self.enabled != Some(false)
    }

    pub(super) fn check(&self) -> Result<(), String> {
        let has_program_keys = !self.args.is_empty()
            || !self.env.is_empty()
            || !self.env_vars.is_empty()
            || self.cwd.is_some()
            || self.sandbox;
        let has_web_keys =
            self.secret_variables().next().is_some() || !self.http_headers.is_empty();
        let has_grants = !(self.allow_read.is_empty()
            && self.allow_write.is_empty()
            && self.allow_net.is_empty());
        match (&self.command, &self.url) {
            _ if has_grants && !self.sandbox => {
                Err("has grants, which hold only with `sandbox = true`".into())
            }
            (Some(_), None) if has_web_keys => {
                Err("has a `command`, so it takes no token or headers".into())
            }
            (None, Some(_)) if has_program_keys => {
                Err("has a `url`, so it takes no `args`, `env`, `env_vars`, `cwd` or `sandbox`"
                    .into())
            }
            (Some(_), None) | (None, Some(_)) => Ok(()),
            _ => Err("needs either a `command` or a `url`".into()),
        }
    }

    pub(super) fn startup_timeout(&self) -> Duration {
        seconds(self.startup_timeout_sec, DEFAULT_STARTUP_SECONDS)
    }

    pub(super) fn tool_timeout(&self) -> Duration {
        seconds(self.tool_timeout_sec, DEFAULT_TOOL_SECONDS)
    }

    /// `text` without what this server was given, which may be secret.
    pub(super) fn masked(&self, text: &str) -> String {
        let variables = self
            .env_vars
            .iter()
            .chain(self.secret_variables())
            .filter_map(|name| std::env::var(name).ok());
        let query = self.url.iter().filter_map(|url| Some(url.split_once('?')?.1.to_owned()));
        let values = variables
            .chain(query)
            .chain(self.env.values().chain(self.http_headers.values()).cloned());
        values
            .filter(|value| value.trim().len() >= MIN_SECRET_BYTES)
            .fold(text.to_owned(), |text, value| text.replace(value.trim(), "***"))
    }

    /// The names that it lists and the server does not.
    pub(super) fn unknown_tools(&self, is_known: impl Fn(&str) -> bool) -> Vec<&String> {
        self.enabled_tools
            .iter()
            .flatten()
            .chain(&self.disabled_tools)
            .filter(|name| !is_known(name))
            .collect()
    }

    pub(super) fn offers(&self, tool: &str) -> bool {
        let has = |names: &Vec<String>| names.iter().any(|name| name == tool);
        self.enabled_tools.as_ref().is_none_or(has) && !has(&self.disabled_tools)
    }

    pub(super) fn headers(&self) -> Result<HashMap<HeaderName, HeaderValue>, String> {
        let read = |variable: &String| {
            let value = std::env::var(variable)
                .map_err(|_| format!("needs the environment variable {variable}"))?;
            Ok::<_, String>(value.trim().to_owned())
        };
        let mut texts = self.http_headers.clone();
        for (name, variable) in &self.env_http_headers {
            texts.insert(name.clone(), read(variable)?);
        }
        if let Some(variable) = &self.bearer_token_env_var {
            texts.insert(AUTHORIZATION.to_string(), format!("Bearer {}", read(variable)?));
        }
        let header = |(name, value): (String, String)| {
            let parsed = HeaderName::try_from(&name).ok().zip(HeaderValue::try_from(value).ok());
            let (name, mut value) =
                parsed.ok_or_else(|| format!("has a header `{name}` that cannot be sent"))?;
            value.set_sensitive(true);
            Ok((name, value))
        };
        texts.into_iter().map(header).collect()
    }
}

fn seconds(set: Option<NonZeroU32>, default: u32) -> Duration {
    Duration::from_secs(set.map_or(default, NonZeroU32::get).into())
}
