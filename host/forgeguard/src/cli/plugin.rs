//! `forgeguard plugin`.

mod add;
mod inspect;
mod installed;
mod list;
mod remove;
mod source;
mod test;
mod update;

use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::Context;
use clap::{Args, Subcommand};
use forgeguard_authoring::{Kind, Language, Location, Project, SigningKey};
use forgeguard_core::Plugin;
use forgeguard_sandbox::{
    Entry, Listing, Origin, Refused, Sandbox, Setup, Trust, WasmPlugin, digest,
};
use tracing::Level;

use super::{logging, terminal};
use crate::config::Config;
use crate::options::Options;
use crate::plugins::{Loaded, Loader, Tools};
use crate::{Error, files};

#[derive(Subcommand)]
pub(super) enum Command {
    /// Start a working project in ./NAME.
    New {
        /// The plugin's name, of a-z, 0-9, - and _
        name: String,
        /// Its role
        #[arg(long, ignore_case = true)]
        kind: Kind,
        /// Its language
        #[arg(long, ignore_case = true, default_value = "rust")]
        lang: Language,
    },
    /// Compile a project to DIR/NAME.wasm.
    Build {
        /// The project
        #[arg(default_value = ".")]
        dir: PathBuf,
        #[command(flatten)]
        cache: Cache,
    },
    /// Run a project's fixtures in the sandbox, with no model.
    Test {
        /// The project
        #[arg(default_value = ".")]
        dir: PathBuf,
        #[command(flatten)]
        options: Box<Options>,
    },
    /// Show what a .wasm is, what it needs and what it would be denied.
    Inspect {
        /// The plugin
        file: PathBuf,
        /// Print a JSON object
        #[arg(long)]
        json: bool,
        #[command(flatten)]
        options: Box<Options>,
    },
    /// Write the comments of a plain component's WIT into it, as the descriptions of its tools.
    Document {
        /// The component
        file: PathBuf,
        /// The WIT file or folder that it was built from
        wit: PathBuf,
        #[command(flatten)]
        cache: Cache,
    },
    /// Put your signature into a .wasm.
    Sign {
        /// The plugin
        file: PathBuf,
        /// Your secret key, in minisign's format
        #[arg(long, value_name = "PATH")]
        key: PathBuf,
        /// Create that key first
        #[arg(long)]
        new_key: bool,
        #[command(flatten)]
        cache: Cache,
    },
    /// Put a plugin in the plugin folder. This grants it nothing.
    Add(add::Add),
    /// Fetch a plugin again from where it was added.
    Update(update::Update),
    /// Take a plugin out of the plugin folder.
    Remove(remove::Remove),
    /// Upload a plugin to an OCI registry.
    Push {
        /// The plugin
        file: PathBuf,
        /// As oci://REGISTRY/NAME:TAG
        to: Location,
        #[command(flatten)]
        cache: Cache,
    },
    /// List the plugins in running order, and the files that did not load.
    List(list::List),
}

#[derive(Args)]
pub(super) struct Cache {
    /// Where compiled plugins are kept [default: ~/.cache/forgeguard]
    #[arg(long, value_name = "DIR")]
    cache_dir: Option<PathBuf>,
}

impl Command {
    pub(super) async fn run(self) -> anyhow::Result<ExitCode> {
        match self {
            Self::New { name, kind, lang } => new(&name, kind, lang),
            Self::Build { dir, cache } => build(&dir, cache).await,
            Self::Test { dir, options } => return test::run(&dir, *options).await,
            Self::Inspect { file, json, options } => inspect::run(&file, json, *options).await,
            Self::Document { file, wit, cache } => document(&file, &wit, cache).await,
            Self::Sign { file, key, new_key, cache } => sign(&file, &key, new_key, cache).await,
            Self::Add(add) => add.run().await,
            Self::Update(update) => update.run().await,
            Self::Remove(remove) => remove.run().await,
            Self::Push { file, to, cache } => push(&file, &to, cache).await,
            Self::List(list) => list.run().await,
        }
        .map(|()| ExitCode::SUCCESS)
    }
}

fn new(name: &str, kind: Kind, language: Language) -> anyhow::Result<()> {
    let source = Project::create(name, kind, language)?;
    Ok(writeln!(
        io::stdout(),
        "Wrote {}, which works as it is. Next:\n  \
         forgeguard plugin build {name}\n  \
         forgeguard plugin test {name}\n  \
         forgeguard plugin add {name}/{name}.wasm",
        source.display()
    )?)
}

/// The last good build stays unless the new one loads, which also caches its native code.
async fn build(folder: &Path, cache: Cache) -> anyhow::Result<()> {
    logging::start(Level::INFO);
    let project = Project::open(folder)?;
    let (plugin, bytes) = compile_file(&project.build()?, cache).await?;
    let (declared, name) = (&plugin.about().name, &project.name);
    anyhow::ensure!(
        declared == name,
        "the source calls the plugin `{declared}`, and plugin.toml `{name}`"
    );
    files::replace(&project.component(), &bytes)?;
    Ok(writeln!(
        io::stdout(),
        "Built {} ({})",
        project.component().display(),
        size(bytes.len() as u64)
    )?)
}

async fn document(file: &Path, wit: &Path, cache: Cache) -> anyhow::Result<()> {
    logging::start(Level::INFO);
    let (plugin, bytes) = compile_file(file, cache).await?;
    let documented = forgeguard_authoring::with_docs(&bytes, wit)
        .with_context(|| format!("cannot read {}", wit.display()))?;
    anyhow::ensure!(
        plugin.is_described_by(&documented),
        "{} has no comment on any tool of a plain component in {}",
        wit.display(),
        file.display()
    );
    files::replace(file, &documented)?;
    let advice = if forgeguard_sandbox::is_signed(&bytes) {
        " Its signature no longer holds, so sign it again."
    } else {
        ""
    };
    Ok(writeln!(io::stdout(), "Wrote the comments into {}.{advice}", file.display())?)
}

async fn sign(file: &Path, key_file: &Path, is_key_new: bool, cache: Cache) -> anyhow::Result<()> {
    logging::start(Level::INFO);
    let (plugin, bytes) = compile_file(file, cache).await?;
    if !is_key_new && !key_file.exists() {
        return Err(Error::config(format_args!("there is no key {}", key_file.display()))
            .help("--new-key creates it")
            .into());
    }
    let key = if is_key_new { SigningKey::create(key_file) } else { SigningKey::read(key_file) };
    let key = key.with_context(|| format!("cannot use the key {}", key_file.display()))?;
    files::replace(file, &key.sign(&bytes)?)?;
    Ok(writeln!(
        io::stdout(),
        "Signed {}. Others trust each version that you sign with:\n\n[plugins.{}]\ntrusted_keys = [{:?}]",
        file.display(),
        plugin.about().name,
        key.public()?
    )?)
}

async fn push(file: &Path, to: &Location, cache: Cache) -> anyhow::Result<()> {
    logging::start(Level::INFO);
    let Location::Registry(reference) = to else {
        return Err(Error::config(format_args!(
            "{to} is no registry; the form is oci://REGISTRY/NAME:TAG"
        ))
        .into());
    };
    let (plugin, bytes) = compile_file(file, cache).await?;
    let pin = digest(&bytes);
    let pushed =
        forgeguard_authoring::push(reference, bytes, &plugin.imports(), &plugin.exports()).await;
    pushed.with_context(|| format!("cannot push to {to}"))?;
    let name = &plugin.about().name;
    Ok(writeln!(
        io::stdout(),
        "Pushed `{name}`. Others add it with:\n  forgeguard plugin add {to} --sha256 {pin}"
    )?)
}

/// Asks all that a load would ask of the plugin itself.
async fn compile_file(
    file: &Path,
    Cache { cache_dir }: Cache,
) -> anyhow::Result<(WasmPlugin, Vec<u8>)> {
    let config = Config::load(Options { cache_dir, ..Options::default() })?;
    let sandbox = printing(Loader::new(&config)?.setup.sandbox);
    let origin = Origin::File(file.to_owned());
    let compiled = async {
        let bytes = forgeguard_sandbox::read(file)?;
        let plugin = WasmPlugin::load(&sandbox, bytes.clone(), &origin).await?;
        plugin.tools().await?;
        Ok((plugin, bytes))
    };
    compiled.await.map_err(|cause| Refused { origin, cause, counted_on: None }.into())
}

/// The bundled plugins and this file alone, as the config would have them. What it prints is shown.
async fn load_alone(config: &Config, file: &Path) -> anyhow::Result<(Loaded, Entry)> {
    let Loader { setup, grants } = Loader::new(config)?;
    let setup = Setup { sandbox: printing(setup.sandbox), trust: Trust::All, ..setup };
    let mut loaded =
        Loader { setup, grants }.load(config, Tools::All, Listing::of_file(file)).await?;
    crate::plugins::check_counted_on(config, &loaded.registry)?;
    if let Some(refused) = loaded.registry.refused.pop() {
        return Err(refused.into());
    }
    let entry =
        loaded.registry.entries.iter().find(|entry| entry.origin != Origin::Bundled).cloned();
    Ok((loaded, entry.context("the plugin did not load")?))
}

fn printing(sandbox: Sandbox) -> Sandbox {
    sandbox.with_console(|text| {
        terminal::inert(text)
            .lines()
            .for_each(|line| drop(writeln!(std::io::stderr(), "  | {line}")))
    })
}

fn size(bytes: u64) -> String {
    format!("{} KiB", bytes.div_ceil(1024))
}
