//! Points each coding agent at the proxy, through its arguments and environment alone.

use std::io;
use std::path::Path;

use serde_json::{Value, json};
use tokio::process::Command;

/// The agents insist on a key. The backend gets the operator's instead, if there is one.
const PLACEHOLDER_KEY: &str = "forgeguard";
const PROVIDER: &str = "forgeguard";
const MAX_REPLY_TOKENS: u64 = 16_384;
/// Claude Code compacts this far below its window and its reply, which is more than a small context has.
const CLAUDE_MARGIN_TOKENS: u64 = 13_000;
/// Below this, the list of Claude Code's bundled skills takes the room that a task needs.
const CLAUDE_SKILLS_TOKENS: u64 = 16_384;
/// Claude Code would use each of these in place of the address that it is given.
const CLAUDE_PROVIDERS: [&str; 6] =
    ["ANTHROPIC_AWS", "ANTHROPIC_GOOGLE_CLOUD", "BEDROCK", "FOUNDRY", "MANTLE", "VERTEX"];

#[derive(Clone, Copy, clap::ValueEnum)]
pub(super) enum Agent {
    Claude,
    Codex,
    Opencode,
    Aider,
}

/// What the agent is to talk to.
pub(super) struct Target {
    pub(super) url: String,
    pub(super) model: String,
    pub(super) context_tokens: Option<u64>,
    /// The names and patterns of all routes.
    pub(super) routed: Vec<String>,
}

fn reply_tokens(context_tokens: u64) -> u64 {
    (context_tokens / 8).min(MAX_REPLY_TOKENS)
}

impl Agent {
    pub(super) fn program(self) -> &'static str {
        match self {
            Self::Claude => "claude",
            Self::Codex => "codex",
            Self::Opencode => "opencode",
            Self::Aider => "aider",
        }
    }

    pub(super) fn is_installed(self) -> bool {
        std::env::split_paths(&std::env::var_os("PATH").unwrap_or_default())
            .any(|folder| folder.join(self.program()).is_file())
    }

    /// `scratch` takes any file that the agent has to read, and lasts as long as it runs.
    pub(super) fn command(self, target: &Target, scratch: &Path) -> io::Result<Command> {
        let mut command = Command::new(self.program());
        // A web proxy of the user's must not get the conversation.
        let direct = ["no_proxy", "NO_PROXY"]
            .into_iter()
            .filter_map(|name| std::env::var(name).ok())
            .find(|hosts| !hosts.is_empty());
        let direct = direct.map_or("127.0.0.1".to_owned(), |hosts| {
            if hosts == "*" { hosts } else { format!("{hosts},127.0.0.1") }
        });
        command.env("no_proxy", &direct).env("NO_PROXY", &direct);
        match self {
            Self::Claude => claude(&mut command, target),
            Self::Codex => codex(&mut command, target),
            Self::Opencode => opencode(&mut command, target),
            Self::Aider => aider(&mut command, target, scratch)?,
        }
        Ok(command)
    }
}

fn claude(command: &mut Command, Target { url, model, context_tokens, routed }: &Target) {
    let mut variables = json!({
        "ANTHROPIC_BASE_URL": url,
        "ANTHROPIC_AUTH_TOKEN": PLACEHOLDER_KEY,
        "ANTHROPIC_API_KEY": "",
        "ANTHROPIC_MODEL": model,
        "CLAUDE_CODE_SUBAGENT_MODEL": model,
        "CLAUDE_CODE_ATTRIBUTION_HEADER": "0",
        "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
    });
    for size in ["HAIKU", "SONNET", "OPUS", "FABLE"] {
        // A size that has a route of its own gets a name which that route matches.
        let own = routed.iter().find(|name| name.to_ascii_uppercase().contains(size));
        let name = own.map_or(model.clone(), |pattern| pattern.replace('*', "any"));
        variables[format!("ANTHROPIC_DEFAULT_{size}_MODEL")] = name.into();
    }
    for provider in CLAUDE_PROVIDERS {
        variables[format!("CLAUDE_CODE_USE_{provider}")] = "".into();
    }
    if let Some(tokens) = *context_tokens {
        let window = tokens.saturating_add(CLAUDE_MARGIN_TOKENS.saturating_sub(tokens / 8));
        variables["CLAUDE_CODE_MAX_CONTEXT_TOKENS"] = window.to_string().into();
        if tokens < CLAUDE_SKILLS_TOKENS {
            variables["CLAUDE_CODE_DISABLE_BUNDLED_SKILLS"] = "1".into();
        }
        variables["CLAUDE_CODE_MAX_OUTPUT_TOKENS"] = reply_tokens(tokens).to_string().into();
        variables["CLAUDE_CODE_FILE_READ_MAX_OUTPUT_TOKENS"] = (tokens / 4).to_string().into();
    }
    let pairs = variables.as_object().into_iter().flatten();
    command.envs(pairs.map(|(name, value)| (name, value.as_str().unwrap_or_default())));
    // The `env` of the user's own settings would override the environment.
    command.args(["--settings", &json!({"env": variables}).to_string()]);
}

fn codex(command: &mut Command, Target { url, model, context_tokens, .. }: &Target) {
    let provider = |key: &str| format!("model_providers.{PROVIDER}.{key}");
    let mut settings: Vec<(String, Value)> = vec![
        ("model".into(), json!(model)),
        ("model_provider".into(), PROVIDER.into()),
        (provider("name"), PROVIDER.into()),
        (provider("base_url"), format!("{url}/v1").into()),
        (provider("wire_api"), "responses".into()),
        // Only OpenAI's servers can run it.
        ("web_search".into(), "disabled".into()),
    ];
    if let Some(tokens) = *context_tokens {
        settings.extend([
            ("model_context_window".into(), tokens.into()),
            ("model_auto_compact_token_limit".into(), (tokens - reply_tokens(tokens)).into()),
            ("tool_output_token_limit".into(), reply_tokens(tokens).into()),
        ]);
    }
    // These JSON values are TOML too.
    for (key, value) in settings {
        command.args(["--config", &format!("{key}={value}")]);
    }
}

fn opencode(command: &mut Command, Target { url, model, context_tokens, .. }: &Target) {
    let details = context_tokens.map_or(
        json!({}),
        |tokens| json!({"limit": {"context": tokens, "output": reply_tokens(tokens)}}),
    );
    let provider = json!({
        "npm": "@ai-sdk/openai-compatible",
        "options": {"baseURL": format!("{url}/v1"), "apiKey": PLACEHOLDER_KEY},
        "models": {model: details},
    });
    let name = format!("{PROVIDER}/{model}");
    let config = json!({"model": name, "small_model": name, "enabled_providers": [PROVIDER], "provider": {PROVIDER: provider}});
    // opencode fills in `{env:NAME}` and `{file:PATH}` before it parses the text, and a server chooses the model's name.
    let text = config.to_string().replace("{env:", "\\u007benv:").replace("{file:", "\\u007bfile:");
    command.env("OPENCODE_CONFIG_CONTENT", text);
}

fn aider(
    command: &mut Command,
    Target { url, model, context_tokens, .. }: &Target,
    scratch: &Path,
) -> io::Result<()> {
    let name = format!("openai/{model}");
    command
        .args(["--model", "--weak-model", "--editor-model"].map(|flag| format!("{flag}={name}")));
    command.args([
        "--openai-api-base",
        &format!("{url}/v1"),
        "--openai-api-key",
        PLACEHOLDER_KEY,
        "--no-show-model-warnings",
    ]);
    if let Some(tokens) = *context_tokens {
        let (reply, file) = (reply_tokens(tokens), scratch.join("models.json"));
        let limits = json!({"max_input_tokens": tokens - reply, "max_output_tokens": reply, "litellm_provider": "openai", "mode": "chat"});
        std::fs::write(&file, json!({name: limits}).to_string())?;
        command.arg("--model-metadata-file").arg(file);
    }
    Ok(())
}
