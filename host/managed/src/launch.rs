//! The command that starts each kind of server.

use std::ffi::OsString;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use anyhow::Context;

/// A llamafile is also a shell script, and many systems start it only as one.
const SHELL: [&str; 3] = ["sh", "-c", r#""$0" "$@""#];

/// What to start.
#[derive(Debug, Clone)]
pub enum Server {
    /// With this GGUF file.
    LlamaServer(PathBuf),
    /// With this GGUF file, and the runtime beside it.
    Llamafile(PathBuf),
    /// With this folder or Hugging Face id.
    Vllm(String),
    /// Nothing: its daemon is running already.
    Ollama,
}

/// How large a context the server is to have.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Budget {
    /// Its own choice.
    Backend,
    /// The same, and it must tell the size.
    Full,
    /// Half of that.
    Fast,
    /// This many tokens.
    Manual(u64),
}

/// How to start a server.
#[derive(Debug, Clone)]
pub struct Launch {
    /// Which.
    pub server: Server,
    /// On loopback.
    pub port: u16,
    /// The size of its context.
    pub budget: Budget,
    /// Keeps the context to what a card of this size would get.
    pub max_vram_gb: Option<f64>,
    /// For its command line.
    pub extra_flags: Vec<String>,
    /// Environment variables that it does not inherit.
    pub hidden_variables: Vec<String>,
    /// Takes all that it prints.
    pub log: PathBuf,
}

impl Launch {
    /// An extra flag that would undo one of those which are set here.
    pub fn owned_flag(&self) -> Option<&str> {
        let owned: &[&str] = match self.server {
            Server::Vllm(_) => &["--host", "--port", "--max-model-len"],
            _ => &["--host", "--port", "-m", "--model", "-c", "--ctx-size"],
        };
        self.extra_flags
            .iter()
            .map(|flag| flag.split('=').next().unwrap_or(flag))
            .find(|flag| owned.contains(&&*flag.replace('_', "-")))
    }

    /// The keys among the extra flags.
    pub fn secrets(&self) -> Vec<&str> {
        let pairs = self
            .words()
            .windows(2)
            .map(|pair| (pair[0].replace('_', "-"), pair[1]))
            .collect::<Vec<_>>();
        let is_secret = |flag: &str| ["--api-key", "--hf-token", "-hft"].contains(&flag);
        pairs
            .into_iter()
            .filter(|(flag, key)| is_secret(flag) && !key.is_empty())
            .map(|(_, key)| key)
            .collect()
    }

    /// The extra flags, with `--flag=value` as two words.
    fn words(&self) -> Vec<&str> {
        self.extra_flags
            .iter()
            .flat_map(|word| word.splitn(if word.starts_with('-') { 2 } else { 1 }, '='))
            .collect()
    }

    /// The program and its arguments.
    pub(crate) fn command(&self, context: Option<u64>) -> anyhow::Result<Vec<OsString>> {
        let words = |words: &[&str]| words.iter().map(OsString::from).collect::<Vec<_>>();
        let llama =
            |gguf: &Path| [vec!["-m".into(), gguf.into()], words(&["-ngl", "999"])].concat();
        let (start, context_flag) = match &self.server {
            Server::LlamaServer(gguf) => {
                ([words(&["llama-server"]), llama(gguf), words(&["--jinja"])].concat(), "-c")
            }
            // Up to 0.9 it knows no `--jinja`, and from 0.10 on, no `--nobrowser`.
            Server::Llamafile(gguf) => {
                let runtime = runtime_beside(gguf)?;
                let flag = if version(&runtime)? < vec![0, 10] { "--nobrowser" } else { "--jinja" };
                (
                    [words(&SHELL), vec![runtime.into()], words(&["--server", flag]), llama(gguf)]
                        .concat(),
                    "-c",
                )
            }
            Server::Vllm(model) => (words(&["vllm", "serve", model]), "--max-model-len"),
            Server::Ollama => anyhow::bail!("Ollama is not started here"),
        };
        let address = words(&["--host", "127.0.0.1", "--port", &self.port.to_string()]);
        let context = context.map(|tokens| words(&[context_flag, &tokens.to_string()]));
        Ok([
            start,
            address,
            self.extra_flags.iter().map(OsString::from).collect(),
            context.unwrap_or_default(),
        ]
        .concat())
    }

    pub(crate) fn patience(&self) -> Duration {
        Duration::from_secs(if matches!(self.server, Server::Vllm(_)) { 300 } else { 180 })
    }

    /// llama-server divides its context between the slots that it is told to have, unless they share it.
    pub(crate) fn separate_slots(&self) -> u64 {
        let words = self.words();
        let count = words.windows(2).rfind(|pair| ["-np", "--parallel"].contains(&pair[0]));
        let is_unified = words.iter().any(|flag| ["-kvu", "--kv-unified"].contains(flag));
        count.filter(|_| !is_unified).and_then(|pair| pair[1].parse().ok()).unwrap_or(1).max(1)
    }

    /// The log of the start before is kept beside it.
    pub(crate) fn start_log(&self) -> anyhow::Result<()> {
        let _ = fs::rename(&self.log, self.log.with_extension("log.old"));
        self.log
            .parent()
            .map_or(Ok(()), fs::create_dir_all)
            .with_context(|| format!("cannot create {}", self.log.display()))
    }
}

fn runtime_beside(gguf: &Path) -> anyhow::Result<PathBuf> {
    let gguf = std::path::absolute(gguf)?;
    let files = fs::read_dir(gguf.parent().unwrap_or(&gguf))?.flatten();
    let runtimes = files
        .filter(|file| file.file_name().to_string_lossy().starts_with("llamafile-"))
        .map(|file| file.path());
    runtimes
        .filter(|path| *path != gguf)
        .max_by_key(|path| {
            (numbers(&path.file_name().unwrap_or_default().to_string_lossy()), path.clone())
        })
        .with_context(|| format!("there is no llamafile-* runtime beside {}", gguf.display()))
}

/// From the file's name, or from the program if it has been renamed.
fn version(runtime: &Path) -> anyhow::Result<Vec<u64>> {
    let named = numbers(&runtime.file_name().unwrap_or_default().to_string_lossy());
    if !named.is_empty() {
        return Ok(named);
    }
    let printed = Command::new(SHELL[0]).args(&SHELL[1..]).arg(runtime).arg("--version").output();
    Ok(numbers(&String::from_utf8_lossy(
        &printed.with_context(|| format!("cannot run {}", runtime.display()))?.stdout,
    )))
}

fn numbers(text: &str) -> Vec<u64> {
    text.split(|sign: char| !sign.is_ascii_digit())
        .filter_map(|digits| digits.parse().ok())
        .collect()
}
