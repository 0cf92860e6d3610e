//! `forgeguard plugin add`.

use std::io::{self, Write};
use std::path::{Path, PathBuf};

use anyhow::Context;
use clap::Args;
use forgeguard_authoring::Location;
use forgeguard_core::{About, Need, Plugin, Role};
use forgeguard_sandbox::{Entry, Listing, LoadError, Origin, Registry, Trust, WasmPlugin, digest};

use super::inspect::grant_line;
use super::installed::{Installed, Place};
use super::source;
use crate::config::Config;
use crate::plugins::{self, Loaded, Loader, Tools};
use crate::{Error, files};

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
    #[command(flatten)]
    place: Place,
}

fn parse_pin(text: &str) -> Result<String, &'static str> {
    let pin = text.trim().to_lowercase();
    let pin = pin.strip_prefix("sha256:").unwrap_or(&pin);
    let is_digest = pin.len() == 64 && pin.bytes().all(|digit| digit.is_ascii_hexdigit());
    is_digest.then(|| pin.to_owned()).ok_or("a SHA-256 is 64 hex digits")
}

impl Add {
    pub(super) async fn run(self) -> anyhow::Result<()> {
        let config = self.place.config()?;
        let added = self.add(&config).await;
        let (about, path, pin) = added.with_context(|| format!("cannot add {}", self.source))?;
        Ok(report(&about, &path, &pin, &config)?)
    }

    async fn add(&self, config: &Config) -> anyhow::Result<(About, PathBuf, String)> {
        let (loader, folder) = (Loader::new(config)?, plugins::folder(config));
        let bytes = self.source.fetch().await?;
        let pin = digest(&bytes);
        if let Some(wanted) = self.sha256.as_ref().filter(|wanted| **wanted != pin) {
            anyhow::bail!("it has the SHA-256 {pin}, not {wanted}");
        }
        let shown = Origin::File(self.source.to_string().into());
        let plugin = WasmPlugin::load(&loader.setup.sandbox, bytes.clone(), &shown)
            .await
            .map_err(refused)?;
        let about = plugin.about().clone();
        let Installed { files, registry } = Installed::load(config, &loader.setup).await?;
        let path = self.file(&registry, folder, &about.name, &pin)?;
        install(config, loader, files, plugin, &bytes, &path).await?;
        source::write(&path, &self.source, self.sha256.is_some())?;
        Ok((about, path, pin))
    }

    /// The file of the plugin with this name, or else a new one.
    fn file(
        &self,
        present: &Registry,
        folder: &Path,
        name: &str,
        pin: &str,
    ) -> Result<PathBuf, Error> {
        let old = present.named(name).next();
        let path = match old {
            Some(Entry { origin: Origin::File(path), .. }) => path.clone(),
            _ => folder.join(format!("{name}.wasm")),
        };
        let is_there = |entry: &&Entry| entry.origin == Origin::File(path.clone());
        if let Some(other) = present.entries.iter().find(is_there).filter(|_| old.is_none()) {
            let (file, other) = (&other.origin, &other.plugin.about().name);
            return Err(Error::config(format_args!("{file} holds the plugin `{other}`"))
                .help("rename that file"));
        }
        if path.exists() && !self.force && old.is_none_or(|old| old.digest != pin) {
            let error = Error::config(format_args!("{} is another version", path.display()));
            return Err(error.help("--force replaces it, and gives its grants to the new one"));
        }
        Ok(path)
    }
}

fn refused(cause: LoadError) -> anyhow::Error {
    anyhow::anyhow!("it {cause}")
}

/// Writes `bytes` to `path`, unless their `plugin` would not load beside the other `files`.
pub(super) async fn install(
    config: &Config,
    mut loader: Loader,
    files: Listing,
    plugin: WasmPlugin,
    bytes: &[u8],
    path: &Path,
) -> anyhow::Result<()> {
    loader.setup.trust = Trust::All;
    let Loaded { mut registry, loader, .. } =
        loader.load(config, Tools::All, files.without(path)).await?;
    registry
        .add(plugin, bytes, Origin::File(path.to_owned()), &loader.setup)
        .await
        .map_err(refused)?;
    let folder = plugins::folder(config);
    std::fs::create_dir_all(folder)
        .with_context(|| format!("cannot create {}", folder.display()))?;
    files::replace(path, bytes)
}

fn report(about: &About, path: &Path, pin: &str, config: &Config) -> io::Result<()> {
    let (mut out, name) = (io::stdout(), &about.name);
    let roles: Vec<_> = about.roles.iter().map(|role| role.name()).collect();
    writeln!(out, "Added `{name}` ({}) as {}.", roles.join(", "), path.display())?;
    if about.roles.iter().any(|role| [Role::Parser, Role::Validator].contains(role)) {
        writeln!(out, "It needs no grant to shape the calls that your client runs.")?;
    }
    if about.roles.contains(&Role::Preparer) {
        writeln!(out, "It needs no grant to change the requests that your model gets.")?;
    }
    if about.needs.contains(&Need::Conversation) {
        writeln!(out, "It can read every conversation.")?;
    }
    let needs: Vec<_> = about
        .needs
        .iter()
        .filter(|need| **need != Need::Conversation)
        .map(|need| need.name())
        .collect();
    if !needs.is_empty() {
        writeln!(
            out,
            "It needs: {}. The general grants of those kinds reach it.",
            needs.join(", ")
        )?;
    }
    if config.plugins.tables.contains_key(name) {
        writeln!(
            out,
            "It gets all that your config has under [plugins.{name}]. To pin it there:\n"
        )?;
    } else {
        let purpose = if needs.is_empty() { "pin it" } else { "pin it and grant its needs" };
        writeln!(
            out,
            "Adding grants nothing. To {purpose}, put this in your config:\n\n[plugins.{name}]"
        )?;
    }
    writeln!(out, "sha256 = \"{pin}\"")?;
    about.needs.iter().copied().filter_map(grant_line).try_for_each(|line| writeln!(out, "{line}"))
}
