//! `forgeguard plugin`.

mod add;
mod inspect;
mod list;
mod test;

use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::Context;
use clap::Subcommand;
use forgeguard_authoring::{Kind, Language, Location, Project};
use forgeguard_core::Plugin;
use forgeguard_sandbox::{Entry, Listing, Origin, Refused, Sandbox, WasmPlugin, digest};
use tracing::Level;

use super::{logging, terminal};
use crate::config::{Config, mistake};
use crate::options::Options;
use crate::plugins::{Loaded, Tools};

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
    /// Put a plugin in the plugin folder. This grants it nothing.
    Add(add::Add),
    /// Upload a plugin to an OCI registry.
    Push {
        /// The plugin
        file: PathBuf,
        /// As oci://REGISTRY/NAME:TAG
        to: Location,
    },
    /// List the plugins in running order, and the files that did not load.
    List(list::List),
}

impl Command {
    pub(super) async fn run(self) -> anyhow::Result<ExitCode> {
        match self {
            Self::New { name, kind, lang } => new(&name, kind, lang),
            Self::Build { dir } => build(&dir).await,
            Self::Test { dir, options } => return test::run(&dir, *options).await,
            Self::Inspect { file, json, options } => inspect::run(&file, json, *options).await,
            Self::Add(add) => add.run().await,
            Self::Push { file, to } => push(&file, &to).await,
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
async fn build(folder: &Path) -> anyhow::Result<()> {
    logging::start(Level::INFO);
    let project = Project::open(folder)?;
    let (_, bytes) = compile_file(&project.build()?).await?;
    replace(&project.component(), &bytes)?;
    Ok(writeln!(
        io::stdout(),
        "Built {} ({})",
        project.component().display(),
        size(bytes.len() as u64)
    )?)
}

async fn push(file: &Path, to: &Location) -> anyhow::Result<()> {
    logging::start(Level::INFO);
    let Location::Registry(reference) = to else {
        return Err(mistake(format_args!(
            "{to} is no registry; the form is oci://REGISTRY/NAME:TAG"
        ))
        .into());
    };
    let (plugin, bytes) = compile_file(file).await?;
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

async fn compile_file(file: &Path) -> anyhow::Result<(WasmPlugin, Vec<u8>)> {
    let origin = Origin::File(file.to_owned());
    let refused = |cause| Refused { origin: origin.clone(), cause };
    let bytes = forgeguard_sandbox::read(file).map_err(refused)?;
    let sandbox = printing(Loaded::prepare(&Config::default())?.setup.sandbox);
    Ok((WasmPlugin::load(&sandbox, bytes.clone(), &origin).await.map_err(refused)?, bytes))
}

/// The bundled plugins and this file alone, as the config would have them. What it prints is shown.
async fn load_alone(config: &Config, file: &Path) -> anyhow::Result<(Loaded, Entry)> {
    let mut loaded = Loaded::prepare(config)?;
    (loaded.setup.sandbox, loaded.setup.needs_pins) = (printing(loaded.setup.sandbox), false);
    let mut loaded = loaded.load(config, Tools::All, Listing::of_file(file)).await?;
    loaded.registry.refused.pop().map_or(Ok(()), Err)?;
    let entry =
        loaded.registry.entries.iter().find(|entry| entry.origin != Origin::Bundled).cloned();
    Ok((loaded, entry.context("the plugin did not load")?))
}

fn printing(sandbox: Sandbox) -> Sandbox {
    sandbox
        .with_console(|text| terminal::inert(text).lines().for_each(|line| eprintln!("  | {line}")))
}

/// A running proxy sees the old file or the new one, and never a part.
fn replace(path: &Path, bytes: &[u8]) -> anyhow::Result<()> {
    let write = || {
        let mut builder = tempfile::Builder::new();
        // As for any new file, less the umask: the proxy may run as another user.
        #[cfg(unix)]
        builder.permissions(std::os::unix::fs::PermissionsExt::from_mode(0o666));
        let mut file = builder.tempfile_in(path.parent().unwrap_or(Path::new(".")))?;
        file.write_all(bytes)?;
        file.as_file().sync_all()?;
        file.persist(path).map(drop).map_err(|error| error.error)
    };
    write().with_context(|| format!("cannot write {}", path.display()))
}

fn size(bytes: u64) -> String {
    format!("{} KiB", bytes.div_ceil(1024))
}
