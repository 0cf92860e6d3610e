//! Takes secrets out of a tool's result, before the model or a log sees it.

use forgeguard_plugin::{About, Call, Filter, Output, Plugin, Turn};
use forgeguard_toolkit::secrets::{self, MASK};
use regex_lite::Regex;
use serde::Deserialize;
use serde_json::Value;

/// The arguments that say which file a result comes from.
#[derive(Deserialize)]
struct Subject {
    #[serde(alias = "path")]
    file_path: String,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Settings {
    #[serde(default)]
    patterns: Vec<String>,
}

struct Redact {
    patterns: Vec<Regex>,
    /// Empty if the call names no file.
    path: String,
    has_masked: bool,
}

impl Redact {
    fn configured() -> Result<Self, String> {
        let Settings { patterns } = forgeguard_plugin::settings()?;
        let compile = |pattern: &String| {
            Regex::new(pattern)
                .map_err(|error| format!("`{pattern}` is not a valid pattern: {error}"))
        };
        let patterns = patterns.iter().map(compile).collect::<Result<_, _>>()?;
        Ok(Self { patterns, path: String::new(), has_masked: false })
    }

    fn text(&mut self, text: &mut String) {
        let mut secrets = forgeguard_plugin::find_secrets(text);
        // In JSON, the letter of an escaped line break would be the start of the next word.
        let spaced = text.replace("\\n", " \n").replace("\\r", "  ").replace("\\t", " \t");
        for form in [&*text, &spaced].into_iter().take(1 + usize::from(spaced != *text)) {
            secrets.extend(secrets::find(form, &self.path));
            secrets.extend(
                self.patterns
                    .iter()
                    .flat_map(|pattern| pattern.find_iter(form))
                    .map(|found| found.range()),
            );
        }
        secrets.retain(|secret| !secret.is_empty());
        if secrets.is_empty() {
            return;
        }
        self.has_masked = true;
        forgeguard_plugin::note("redacted", &format!("{} secrets", secrets.len()));
        secrets.sort_by_key(|secret| secret.start);
        let (mut kept, mut end) = (String::new(), 0);
        for secret in secrets {
            if secret.start >= end {
                kept.extend([&text[end..secret.start], MASK]);
            }
            end = end.max(secret.end);
        }
        *text = kept + &text[end..];
    }

    fn json(&mut self, value: &mut Value) {
        match value {
            Value::String(text) => self.text(text),
            Value::Array(items) => items.iter_mut().for_each(|item| self.json(item)),
            Value::Object(members) => {
                for (mut key, mut value) in std::mem::take(members) {
                    self.text(&mut key);
                    self.json(&mut value);
                    members.insert(key, value);
                }
            }
            _ => {}
        }
    }
}

impl Plugin for Redact {
    fn about() -> Result<About, String> {
        Self::configured()?;
        // Ahead of any filter that could cut a secret in two.
        Ok(forgeguard_plugin::about!().order(600))
    }
}

impl Filter for Redact {
    #[expect(
        clippy::expect_used,
        reason = "both were checked by the host, and a trap fails closed"
    )]
    fn apply(call: &Call, mut output: Output, _: &Turn) -> Output {
        let mut redact = Self::configured().expect("the settings are valid");
        redact.path = call.decode().map(|Subject { file_path }| file_path).unwrap_or_default();
        redact.text(&mut output.content);
        if let Some(json) = &mut output.structured {
            let mut value = serde_json::from_str(json).expect("it is JSON");
            // In megabytes of base64, a pattern would match by chance and break the image.
            let images: Vec<_> =
                forgeguard_toolkit::images(&mut value).map(std::mem::take).collect();
            redact.json(&mut value);
            forgeguard_toolkit::images(&mut value)
                .zip(images)
                .for_each(|(place, url)| *place = url);
            *json = value.to_string();
        }
        if redact.has_masked { secrets::remember_masking(output) } else { output }
    }
}

forgeguard_plugin::export!(Redact: Filter);
