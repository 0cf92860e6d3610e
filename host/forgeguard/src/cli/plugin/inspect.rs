//! `forgeguard plugin inspect`.

use std::io::{self, Write};
use std::path::Path;

use forgeguard_core::{Need, Plugin};
use forgeguard_sandbox::Entry;
use serde_json::json;

use super::list::{as_json, roles};
use crate::cli::logging;
use crate::cli::terminal::inert;
use crate::config::Config;
use crate::options::Options;

pub(super) async fn run(file: &Path, wants_json: bool, flags: Options) -> anyhow::Result<()> {
    let config = Config::load(flags)?;
    logging::start_as_told(&config);
    let (_, entry) = super::load_alone(&config, file).await?;
    let (about, imports, denied) = (entry.plugin.about(), entry.plugin.imports(), denied(&entry));
    let tools: Vec<_> = entry.tools.iter().map(|tool| tool.name.clone()).collect();
    if wants_json {
        let mut object = as_json(&entry);
        object["tools"] = json!(tools);
        object["imports"] = json!(imports);
        object["denied"] = json!(denied);
        return Ok(writeln!(io::stdout(), "{object:#}")?);
    }
    let needs: Vec<_> = about.needs.iter().map(|need| need.name()).collect();
    for (label, value) in [
        ("name", format!("{} {}", about.name, about.version)),
        ("description", about.description.clone()),
        ("roles", roles(&entry).join(", ")),
        ("tools", tools.join(", ")),
        ("needs", needs.join(", ")),
        ("size", super::size(file.metadata()?.len())),
        ("sha256", entry.digest.clone()),
        ("imports", imports.join("\n")),
        ("denied", denied.join("\n")),
    ] {
        let value = if value.is_empty() { "none".to_owned() } else { inert(&value) };
        writeln!(
            io::stdout(),
            "{label:13}{}",
            value.trim_end().replace('\n', &format!("\n{:13}", ""))
        )?;
    }
    Ok(())
}

/// Language runtimes import much that a plugin never calls, so an import alone is no need.
fn denied(Entry { plugin, .. }: &Entry) -> Vec<String> {
    let (about, imports) = (plugin.about(), plugin.imports());
    let has = |packages: &[&str]| {
        imports.iter().any(|import| packages.iter().any(|package| import.starts_with(package)))
    };
    let mut denied = Vec::new();
    let files = ["wasi:filesystem/", "forge:plugin/files"];
    for (need, what, packages) in [
        (Need::Read, "reading files", &files[..]),
        (Need::Write, "writing files", &files),
        (Need::Net, "HTTP", &["wasi:http/", "forge:plugin/http"]),
        (Need::Run, "commands", &["forge:plugin/process"]),
    ] {
        match (plugin.is_granted(need), need.is_among(&about.needs)) {
            (false, true) => denied.push(format!(
                "{what}, which it needs: pass --allow-{}, or add `{}` under [plugins.{}]",
                need.name(),
                grant_line(need).unwrap_or_default(),
                about.name
            )),
            (false, false) if has(packages) => {
                denied.push(format!("{what}, which it does not ask for"))
            }
            _ => {}
        }
    }
    for (package, what) in
        [("wasi:sockets/", "sockets"), ("wasi:cli/environment", "the environment")]
    {
        denied.extend(has(&[package]).then(|| format!("{what}, always")));
    }
    denied
}

/// `None` for a need that takes no grant of its own.
pub(super) fn grant_line(need: Need) -> Option<String> {
    let example = match need {
        Need::Read | Need::Write => r#"["FOLDER"]"#,
        Need::Net => r#"["https://HOST"]"#,
        Need::Run => "true",
        Need::Session | Need::Catalog | Need::Mcp | Need::Tools | Need::Conversation => {
            return None;
        }
    };
    Some(format!("allow_{} = {example}", need.name()))
}
