//! Turns one backend's settings into a way to reach it, and to start it if that is asked for.

use std::path::Path;
use std::time::Duration;

use etcetera::BaseStrategy;
use forgeguard_core::Meta;
use forgeguard_llm::{BACKEND_KINDS, BackendConfig, BackendKind, Capabilities, Sampling};
use forgeguard_managed::{Budget, Launch, Server};
use forgeguard_tools::Error;
use url::Url;

use crate::config::{Config, variable};
use crate::options::tables::BackendTable;
use crate::options::values::{BudgetMode, Capability};

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(300);
const DEFAULT_QUEUE: u32 = 64;
const SAMPLING_KEYS: [&str; 6] =
    ["temperature", "top_p", "top_k", "min_p", "presence_penalty", "repetition_penalty"];

/// The settings of one backend, and where the config has them.
pub(crate) struct BackendSettings<'a> {
    pub(crate) config: &'a Config,
    /// `None` at the top of the config.
    pub(crate) name: Option<&'a str>,
    pub(crate) table: &'a BackendTable,
}

impl BackendTable {
    pub(crate) fn kind(&self) -> &'static BackendKind {
        self.backend.map_or(&BACKEND_KINDS[0], |name| name.0)
    }
}

impl BackendSettings<'_> {
    /// `None` if they name no server. The launch is `None` for a server that the operator runs.
    pub(crate) fn plan(&self) -> Result<Option<(BackendConfig, Option<Launch>)>, Error> {
        let (table, kind) = (self.table, self.table.kind());
        let capabilities = &kind.capabilities;
        let (url, launch) = match table.backend_url.clone() {
            Some(url) => {
                self.refuse_all(
                    &["gguf", "model_path", "budget_mode", "max_vram_gb", "extra_flags"],
                    "with `backend_url`",
                )?;
                let mut url = url.0;
                if let Some(port) = table.backend_port {
                    // Only a URL without a host refuses a port.
                    let _ = url.set_port(Some(port.get()));
                }
                (url, None)
            }
            None => {
                let Some(launch) = self.launch(kind.name)? else { return Ok(None) };
                let url = Url::parse(&format!("http://127.0.0.1:{}", launch.port));
                (url.map_err(Error::config)?, Some(launch))
            }
        };
        let prompted = table.backend_capability == Some(Capability::Prompt);
        if !capabilities.takes_prompt_mode && prompted {
            let message = format_args!("`prompt` does not apply to `{}`", kind.name);
            return Err(self.wrong("backend_capability", message));
        }
        let serializes = table.serialize.unwrap_or(launch.is_some());
        if table.max_queue.is_some() && !serializes {
            return Err(self.wrong("max_queue", "`max_queue` needs `serialize`"));
        }
        let is_file = |model: &str| {
            capabilities.serves_one_file
                && [".gguf", ".llamafile"].iter().any(|ending| model.ends_with(ending))
        };
        let model = table
            .model
            .clone()
            .map(|model| if is_file(&model) { model_name(Path::new(&model)) } else { model })
            .or(table.model_path.clone())
            .or_else(|| table.gguf.as_deref().map(model_name));
        let timeout = table.backend_timeout.or(self.config.backend.main.backend_timeout);
        let usual = BackendConfig::at(url, timeout.map_or(DEFAULT_TIMEOUT, |seconds| seconds.0));

        let backend = BackendConfig {
            name: self.name.map_or(usual.name.clone(), Into::into),
            is_named: self.name.is_some(),
            kind,
            sampling: self.sampling(capabilities, model.as_deref())?,
            pins_model: self.name.is_some() && model.is_some()
                || launch.is_some() && !capabilities.serves_one_file,
            model,
            window: table.budget_tokens.map(u64::from),
            is_managed: launch.is_some(),
            prompted,
            falls_back_to_prompt: table.backend_capability != Some(Capability::Native),
            reasoning_replay: table.reasoning_replay.map(Into::into),
            max_queue: serializes.then_some(table.max_queue.unwrap_or(DEFAULT_QUEUE) as usize),
            api_key: self.api_key()?,
            ..usual
        };
        Ok(Some((backend, launch)))
    }

    fn api_key(&self) -> Result<Option<String>, Error> {
        let unset =
            || self.wrong("api_key_env", "the variable that `api_key_env` names is not set");
        match &self.table.api_key_env {
            Some(name) => variable(name).ok_or_else(unset).map(Some),
            None => Ok(self.config.backend.api_key.clone().filter(|_| self.name.is_none())),
        }
    }

    /// `None` for a kind of server that cannot be started.
    fn launch(&self, name: &str) -> Result<Option<Launch>, Error> {
        let Self { config, table, .. } = self;
        let needs = |key: &str| {
            self.wrong("backend", format_args!("without `backend_url`, this backend needs `{key}`"))
        };
        let gguf = || match &table.gguf {
            Some(path) if path.is_file() => Ok(path.clone()),
            Some(path) => {
                Err(self.wrong("gguf", format_args!("there is no file {}", path.display())))
            }
            None => Err(needs("gguf")),
        };
        let (server, idle): (_, &[_]) = match name {
            "llamafile" => (Server::Llamafile(gguf()?), &["model", "model_path"]),
            "vllm" => (
                Server::Vllm(table.model_path.clone().ok_or_else(|| needs("model_path"))?),
                &["model", "gguf"],
            ),
            "ollama" if table.model.is_none() => return Err(needs("model")),
            "ollama" => (Server::Ollama, &["gguf", "model_path", "extra_flags"]),
            "llamaserver" => (Server::LlamaServer(gguf()?), &["model", "model_path"]),
            _ => return Ok(None),
        };
        self.refuse_all(idle, "to this backend")?;
        let budget = match (table.budget_mode, table.budget_tokens) {
            (Some(BudgetMode::Manual), Some(tokens)) => {
                self.refuse_all(&["max_vram_gb"], "to a manual budget")?;
                Budget::Manual(tokens.get())
            }
            (Some(BudgetMode::Manual), None) => {
                return Err(self.wrong("budget_mode", "`manual` needs `budget_tokens`"));
            }
            (_, Some(_)) => {
                return Err(
                    self.wrong("budget_tokens", "`budget_tokens` needs the `budget_mode` `manual`")
                );
            }
            (None | Some(BudgetMode::Backend), None) => Budget::Backend,
            (Some(BudgetMode::ForgeFull), None) => Budget::Full,
            (Some(BudgetMode::ForgeFast), None) => Budget::Fast,
        };
        let usual_port = if matches!(server, Server::Ollama) { 11434 } else { 8080 };
        let port = table.backend_port.map_or(usual_port, u16::from);
        let data = etcetera::choose_base_strategy()
            .map_or_else(|_| std::env::temp_dir(), |folders| folders.data_dir());
        let keys = config.key_variables().chain(config.backend_key_variables()).map(str::to_owned);
        let launch = Launch {
            server,
            port,
            budget,
            max_vram_gb: table.max_vram_gb.map(|cap| cap.get().into()),
            extra_flags: table.extra_flags.clone(),
            hidden_variables: keys.chain(config.plugins.secrets.keys().cloned()).collect(),
            log: data.join(format!("forgeguard/backend-{port}.log")),
        };
        match launch.owned_flag() {
            Some(flag) => Err(self.wrong(
                "extra_flags",
                format_args!("`extra_flags` may not hold {flag}, which is set for you"),
            )),
            None => Ok(Some(launch)),
        }
    }

    fn sampling(
        &self,
        capabilities: &Capabilities,
        model: Option<&str>,
    ) -> Result<Sampling, Error> {
        let (table, by_model) = (self.table, self.config.backend.sampling.clone());
        if !table.recommended_sampling {
            return Ok(Sampling::default());
        }
        let folder = table
            .gguf
            .as_deref()
            .and_then(Path::parent)
            .or(table.model_path.as_deref().map(Path::new));
        let file = folder
            .map(|folder| folder.join("generation_config.json"))
            .filter(|file| file.is_file());
        let otherwise = file.map(|file| read_generation_config(&file, capabilities)).transpose()?;
        if otherwise.is_none()
            && model.map_or(by_model.is_empty(), |model| !by_model.contains_key(model))
        {
            let error = self.wrong("recommended_sampling", "no sampling is known for this model");
            return Err(error.help(format_args!(
                "put its generation_config.json beside it, or add a table [sampling.{:?}]",
                model.unwrap_or("MODEL")
            )));
        }
        Ok(Sampling { by_model, otherwise })
    }

    fn refuse_all(&self, keys: &[&str], when: &str) -> Result<(), Error> {
        match self.table.keys().find(|key| keys.contains(key)) {
            Some(key) => Err(self.wrong(key, format_args!("`{key}` does not apply {when}"))),
            None => Ok(()),
        }
    }

    pub(crate) fn wrong(&self, key: &str, message: impl std::fmt::Display) -> Error {
        match self.name {
            Some(name) => self.config.source.error_at(&["backends", name, key], message),
            None => self.config.source.error_at(&[key], message),
        }
    }
}

/// The file's name, less its ending and the number of its shard.
fn model_name(gguf: &Path) -> String {
    let stem = gguf.file_stem().unwrap_or_default().to_string_lossy();
    let is_number =
        |text: &str| text.len() == 5 && text.bytes().all(|digit| digit.is_ascii_digit());
    match stem.rsplitn(4, '-').collect::<Vec<_>>()[..] {
        [total, "of", part, name] if is_number(total) && is_number(part) => name.to_owned(),
        _ => stem.into_owned(),
    }
}

fn read_generation_config(path: &Path, capabilities: &Capabilities) -> Result<Meta, Error> {
    let wrong = |cause: &dyn std::fmt::Display| {
        Error::config(format_args!("cannot read {}: {cause}", path.display()))
    };
    let text = std::fs::read_to_string(path).map_err(|cause| wrong(&cause))?;
    let mut sampling: Meta =
        serde_json::from_str(text.trim_start_matches('\u{feff}')).map_err(|cause| wrong(&cause))?;
    sampling.retain(|key, value| SAMPLING_KEYS.contains(&&**key) && value.is_number());
    if let Some(penalty) = sampling.remove("repetition_penalty") {
        sampling.insert(capabilities.repetition_penalty.into(), penalty);
    }
    Ok(sampling)
}
