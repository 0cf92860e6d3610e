//! `forgeguard init`.

use std::any::TypeId;
use std::fs::{self, DirBuilder};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use anyhow::Context;
use clap::parser::ValueSource;
use clap::{Arg, ArgAction, ArgMatches, Args};
use forgeguard_llm::BACKEND_KINDS;
use forgeguard_runner::no_backend;
use toml::{Table, Value};

use crate::config::Config;
use crate::options::Options;
use crate::{Error, profiles};

#[derive(Args)]
pub(super) struct Arguments {
    /// Ask nothing, and write only what the flags give
    #[arg(long)]
    non_interactive: bool,
    /// Replace a profile that has other content
    #[arg(long)]
    force: bool,
    #[command(flatten)]
    options: Box<Options>,
}

impl Arguments {
    /// `matches` tell which flags were given.
    pub(super) fn run(self, matches: &ArgMatches) -> anyhow::Result<()> {
        let name = self.options.profile.as_deref().unwrap_or(profiles::DEFAULT);
        let path = profiles::path(name)?;
        let mut table = Table::from_iter([("schema_version".to_owned(), 1.into())]);
        for flag in Options::augment_args(clap::Command::new("")).get_arguments() {
            let key = flag.get_id().as_str();
            match key {
                _ if key == "profile"
                    || matches.value_source(key) != Some(ValueSource::CommandLine) => {}
                "no_serialize" => drop(table.insert("serialize".into(), false.into())),
                _ => drop(table.insert(key.into(), value_of(flag, matches)?)),
            }
        }
        if !self.non_interactive {
            complete(&mut table)?;
        }
        let mut settings = table.clone();
        settings.remove("schema_version");
        let options =
            settings.try_into().map_err(|error: toml::de::Error| Error::config(error.message()))?;
        let plan = Config::load(options)?.plan()?.ok_or_else(no_backend)?;
        if plan.launches.iter().any(|(_, launch)| !launch.secrets().is_empty()) {
            let error = Error::config("a profile holds no secret, and --extra-flags has one");
            return Err(error.help("give it to the server in its own environment variable").into());
        }

        let text = table.to_string();
        match fs::read_to_string(&path) {
            Ok(old) if old.parse::<Table>().is_ok_and(|old| old == table) => {}
            Ok(_) if !self.force => {
                return Err(Error::config(format_args!("{} has other settings", path.display()))
                    .help("--force replaces it")
                    .into());
            }
            _ => save(&path, &text).with_context(|| format!("cannot write {}", path.display()))?,
        }
        let launch = shlex::try_join(["forgeguard", "proxy", "--profile", name])?;
        Ok(writeln!(
            io::stdout(),
            "{text}\nSaved as {}. Start it with:\n  {launch}",
            path.display()
        )?)
    }
}

fn value_of(flag: &Arg, matches: &ArgMatches) -> anyhow::Result<Value> {
    let key = flag.get_id().as_str();
    let one = |given: &std::ffi::OsStr| match flag.get_value_parser().type_id()
        == TypeId::of::<PathBuf>()
    {
        // A profile is used from any folder.
        true => Ok(std::path::absolute(given)?.to_string_lossy().as_ref().into()),
        false if flag.is_ignore_case_set() => Ok(given.to_string_lossy().to_lowercase().into()),
        false => Ok::<_, anyhow::Error>(Value::from(&*given.to_string_lossy())),
    };
    let mut values = matches.get_raw(key).into_iter().flatten().map(one);
    Ok(match flag.get_action() {
        _ if !flag.get_num_args().is_none_or(|range| range.takes_values()) => true.into(),
        ArgAction::SetTrue => true.into(),
        ArgAction::Append => values.collect::<Result<Vec<_>, _>>()?.into(),
        _ => typed(key, values.next().context("a flag has no value")??),
    })
}

/// A number, if the key takes no text.
fn typed(key: &str, text: Value) -> Value {
    let takes_text =
        Table::from_iter([(key.to_owned(), text.clone())]).try_into::<Options>().is_ok();
    let written = text.as_str().filter(|_| !takes_text).unwrap_or_default();
    written
        .parse()
        .map(Value::Integer)
        .or_else(|_| written.parse().map(Value::Float))
        .unwrap_or(text)
}

/// Asks for what is missing. An empty answer leaves a setting at its default.
fn complete(table: &mut Table) -> anyhow::Result<()> {
    let has_model = ["gguf", "model_path"].iter().any(|key| table.contains_key(*key));
    if !has_model {
        ask(table, "backend_url", "The URL of your model server, or nothing to have one started")?;
    }
    if table.contains_key("backend_url") {
        let kinds: Vec<_> = BACKEND_KINDS.iter().map(|kind| kind.name).collect();
        ask(
            table,
            "backend",
            &format!("What runs there: {} [{}]", kinds[1..].join(", "), kinds[0]),
        )?;
    } else {
        ask(table, "backend", "What to start: llamaserver, llamafile, ollama or vllm")?;
        match table.get("backend").and_then(Value::as_str) {
            Some("ollama") => ask(table, "model", "The model's name")?,
            Some("vllm") => ask(table, "model_path", "The model's folder or Hugging Face id")?,
            _ => ask(table, "gguf", "The model's GGUF file")?,
        }
    }
    ask(table, "host", "The address to listen on [127.0.0.1]")?;
    ask(table, "port", "The port [8081]")
}

fn ask(table: &mut Table, key: &str, question: &str) -> anyhow::Result<()> {
    if table.contains_key(key) {
        return Ok(());
    }
    write!(io::stderr(), "{question}: ")?;
    let answer = io::stdin().lines().next().transpose()?.unwrap_or_default();
    let answer = match (key, answer.trim()) {
        (_, "") => return Ok(()),
        ("gguf", path) => std::path::absolute(path)?.to_string_lossy().into_owned(),
        ("backend", name) => name.to_lowercase(),
        (_, answer) => answer.to_owned(),
    };
    table.insert(key.to_owned(), typed(key, answer.into()));
    Ok(())
}

/// Whole or not at all, and for its owner's eyes alone.
fn save(path: &Path, text: &str) -> io::Result<()> {
    let (folder, mut builder) = (path.parent().unwrap_or(path), DirBuilder::new());
    std::os::unix::fs::DirBuilderExt::mode(&mut builder, 0o700);
    builder.recursive(true).create(folder)?;
    let mut file = tempfile::NamedTempFile::new_in(folder)?;
    file.write_all(text.as_bytes())?;
    file.as_file().sync_all()?;
    file.persist(path).map(drop).map_err(|error| error.error)
}
