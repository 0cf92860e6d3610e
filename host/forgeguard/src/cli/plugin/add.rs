//! `forgeguard plugin add`.

use std::io::{self, Write};
use std::path::{Path, PathBuf};

use anyhow::Context;
use clap::Args;
use forgeguard_authoring::Location;
use forgeguard_core::{About, Plugin, Role};
use forgeguard_sandbox::{Listing, Origin, WasmPlugin, digest};

use super::inspect::grant_line;
use crate::cli::logging;
use crate::config::{Config, mistake};
use crate::options::Options;
use crate::plugins::{self, Loaded, Tools};

#[derive(Args)]
pub(in crate::cli) struct Add {
    /// A file, an https:// URL, or oci://REGISTRY/NAME:TAG
    source: Location,
    /// Refuse it unless the .wasm has this digest
    #[arg(long, value_name = "HEX", value_parser = parse_pin)]
    sha256: Option<String>,
    /// Replace another version, whose grants then go to this one
    #[arg(long)]
    force: bool,
    /// The folder of drop-in plugins [default: ./plugins]
    #[arg(long, value_name = "DIR")]
    plugins: Option<PathBuf>,
    /// A TOML file of settings, which it must agree with
    #[arg(long, value_name = "PATH")]
    config: Option<PathBuf>,
}

fn parse_pin(text: &str) -> Result<String, &'static str> {
    let pin = text.trim().to_lowercase();
    let pin = pin.strip_prefix("sha256:").unwrap_or(&pin);
    let is_digest = pin.len() == 64 && pin.bytes().all(|digit| digit.is_ascii_hexdigit());
    is_digest.then(|| pin.to_owned()).ok_or("a SHA-256 is 64 hex digits")
}

impl Add {
    pub(super) async fn run(self) -> anyhow::Result<()> {
        logging::start(tracing::Level::INFO);
        let mut flags = Options::default();
        (flags.config, flags.plugins_dir) = (self.config.clone(), self.plugins.clone());
        let config = Config::load(flags)?;
        let loaded = Loaded::prepare(&config)?;
        let added = self.install(&config, loaded).await;
        let (about, path, pin) = added.with_context(|| format!("cannot add {}", self.source))?;
        Ok(report(&about, &path, &pin)?)
    }

    /// Nothing is written unless the plugin would load beside the others.
    async fn install(
        &self,
        config: &Config,
        loaded: Loaded,
    ) -> anyhow::Result<(About, PathBuf, String)> {
        let bytes = self.source.fetch().await?;
        let pin = digest(&bytes);
        if let Some(wanted) = self.sha256.as_ref().filter(|wanted| **wanted != pin) {
            anyhow::bail!("it has the SHA-256 {pin}, not {wanted}");
        }
        let refused = |cause| anyhow::anyhow!("it {cause}");
        let shown = Origin::File(self.source.to_string().into());
        let plugin = WasmPlugin::load(&loaded.setup.sandbox, bytes.clone(), &shown)
            .await
            .map_err(refused)?;
        let (about, folder) = (plugin.about().clone(), plugins::folder(config));
        let path = folder.join(format!("{}.wasm", about.name));
        let is_same = || forgeguard_sandbox::read(&path).is_ok_and(|old| old == bytes);
        if path.exists() && !self.force && !is_same() {
            let error = mistake(format_args!("{} is another file", path.display()));
            return Err(error
                .help("--force replaces it, and gives its grants to the new one")
                .into());
        }
        let others =
            if folder.exists() { plugins::list_folder(config)? } else { Listing::default() };
        let Loaded { mut registry, setup, .. } =
            loaded.load(config, Tools::All, others.without(&path)).await?;
        registry.add(plugin, pin.clone(), shown, &setup).await.map_err(refused)?;
        std::fs::create_dir_all(folder)
            .with_context(|| format!("cannot create {}", folder.display()))?;
        super::replace(&path, &bytes)?;
        Ok((about, path, pin))
    }
}

fn report(about: &About, path: &Path, pin: &str) -> io::Result<()> {
    let (mut out, name) = (io::stdout(), &about.name);
    let roles: Vec<_> = about.roles.iter().map(|role| role.name()).collect();
    writeln!(
        out,
        "Added `{name}` ({}) as {}. Nothing was granted.",
        roles.join(", "),
        path.display()
    )?;
    if about.roles.iter().any(|role| [Role::Parser, Role::Validator].contains(role)) {
        writeln!(out, "Even so, it shapes the calls that your client runs.")?;
    }
    if about.needs.is_empty() {
        writeln!(out, "To pin it, put this in your config:")?;
    } else {
        let needs: Vec<_> = about.needs.iter().map(|need| need.name()).collect();
        writeln!(
            out,
            "It needs: {}. The general grants of those kinds reach it.",
            needs.join(", ")
        )?;
        writeln!(out, "To pin it and give it grants of its own, put this in your config:")?;
    }
    writeln!(out, "\n[plugins.{name}]\nsha256 = \"{pin}\"")?;
    about.needs.iter().try_for_each(|&need| writeln!(out, "{}", grant_line(need)))
}
