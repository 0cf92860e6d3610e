//! Turns the settings into a way to reach the backend, and to start it if that is asked for.

use std::path::Path;

use etcetera::BaseStrategy;
use forgeguard_core::Meta;
use forgeguard_llm::{BACKEND_KINDS, BackendConfig, Capabilities, Sampling};
use forgeguard_managed::{Budget, Launch, Server};
use forgeguard_tools::Error;
use url::Url;

use crate::config::Config;
use crate::options::values::BudgetMode;

const SAMPLING_KEYS: [&str; 6] =
    ["temperature", "top_p", "top_k", "min_p", "presence_penalty", "repetition_penalty"];

/// `launch` is `None` for a server that the operator runs.
pub(crate) struct Plan {
    pub(crate) backend: BackendConfig,
    pub(crate) launch: Option<Launch>,
}

impl Config {
    /// `None` if no backend is set. Nothing is contacted.
    pub(crate) fn plan(&self) -> Result<Option<Plan>, Error> {
        let kind = self.backend.kind;
        let capabilities = &kind.capabilities;
        let (url, launch) = match self.backend.url.clone() {
            Some(mut url) => {
                self.refuse_all(
                    &["gguf", "model_path", "budget_mode", "max_vram_gb", "extra_flags"],
                    "with `backend_url`",
                )?;
                if let Some(port) = self.backend.port {
                    // Only a URL without a host refuses a port.
                    let _ = url.set_port(Some(port.get()));
                }
                (url, None)
            }
            None => {
                let Some(launch) = self.launch(kind.name)? else { return Ok(None) };
                (
                    Url::parse(&format!("http://127.0.0.1:{}", launch.port))
                        .map_err(Error::config)?,
                    Some(launch),
                )
            }
        };
        if !capabilities.takes_prompt_mode && self.backend.prompted {
            let message = format_args!("`prompt` does not apply to `{}`", kind.name);
            return Err(self.wrong("backend_capability", message));
        }
        if self.backend.max_queue.is_some() && !self.backend.serialize {
            return Err(self.wrong("max_queue", "`max_queue` needs `serialize`"));
        }
        let is_file = |model: &str| {
            capabilities.serves_one_file
                && [".gguf", ".llamafile"].iter().any(|ending| model.ends_with(ending))
        };
        let model = self
            .backend
            .model
            .clone()
            .map(|model| if is_file(&model) { model_name(Path::new(&model)) } else { model })
            .or(self.backend.model_path.clone())
            .or_else(|| self.backend.gguf.as_deref().map(model_name));

        let backend = BackendConfig {
            kind,
            sampling: self.sampling(capabilities, model.as_deref())?,
            model,
            pins_model: launch.is_some() && !capabilities.serves_one_file,
            window: self.backend.budget_tokens,
            falls_back_to_prompt: self.backend.falls_back_to_prompt,
            api_key: self.backend.api_key.clone(),
            ..BackendConfig::at(url, self.backend.timeout)
        };
        Ok(Some(Plan { backend, launch }))
    }

    /// The backend that sums up old steps. One at another URL is sent no API key.
    pub(crate) fn summary_backend(&self, main: &BackendConfig) -> BackendConfig {
        let same = BackendConfig {
            model: self.runs.summary_model.clone().or(main.model.clone()),
            ..main.clone()
        };
        match self.runs.summary_url.clone() {
            Some(url) => BackendConfig { url, kind: &BACKEND_KINDS[0], api_key: None, ..same },
            None => same,
        }
    }

    /// `None` for a kind of server that cannot be started.
    fn launch(&self, name: &str) -> Result<Option<Launch>, Error> {
        let needs = |key: &str| {
            self.wrong("backend", format_args!("without `backend_url`, this backend needs `{key}`"))
        };
        let gguf = || match &self.backend.gguf {
            Some(path) if path.is_file() => Ok(path.clone()),
            Some(path) => {
                Err(self.wrong("gguf", format_args!("there is no file {}", path.display())))
            }
            None => Err(needs("gguf")),
        };
        let (server, idle): (_, &[_]) = match name {
            "llamafile" => (Server::Llamafile(gguf()?), &["model", "model_path"]),
            "vllm" => (
                Server::Vllm(self.backend.model_path.clone().ok_or_else(|| needs("model_path"))?),
                &["model", "gguf"],
            ),
            "ollama" if self.backend.model.is_none() => return Err(needs("model")),
            "ollama" => (Server::Ollama, &["gguf", "model_path", "extra_flags"]),
            "llamaserver" => (Server::LlamaServer(gguf()?), &["model", "model_path"]),
            _ => return Ok(None),
        };
        self.refuse_all(idle, "to this backend")?;
        let budget = match (self.backend.budget_mode, self.backend.budget_tokens) {
            (Some(BudgetMode::Manual), Some(tokens)) => {
                self.refuse_all(&["max_vram_gb"], "to a manual budget")?;
                Budget::Manual(tokens)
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
        let port = self
            .backend
            .port
            .map_or(if matches!(server, Server::Ollama) { 11434 } else { 8080 }, u16::from);
        let data = etcetera::choose_base_strategy()
            .map_or_else(|_| std::env::temp_dir(), |folders| folders.data_dir());
        let keys = self.key_variables().chain(["FORGE_BACKEND_API_KEY"]).map(str::to_owned);
        let launch = Launch {
            server,
            port,
            budget,
            max_vram_gb: self.backend.max_vram_gb,
            extra_flags: self.backend.extra_flags.clone(),
            hidden_variables: keys.chain(self.plugins.secrets.keys().cloned()).collect(),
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
        let by_model = self.backend.sampling.clone();
        if !self.backend.recommended_sampling {
            self.refuse_all(&["sampling"], "without `recommended_sampling`")?;
            return Ok(Sampling::default());
        }
        let folder = self.backend.gguf.as_deref().and_then(Path::parent).or(self
            .backend
            .model_path
            .as_deref()
            .map(Path::new));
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
        let set = [
            ("gguf", self.backend.gguf.is_some()),
            ("model", self.backend.model.is_some()),
            ("model_path", self.backend.model_path.is_some()),
            ("budget_mode", self.backend.budget_mode.is_some()),
            ("max_vram_gb", self.backend.max_vram_gb.is_some()),
            ("extra_flags", !self.backend.extra_flags.is_empty()),
            ("sampling", !self.backend.sampling.is_empty()),
        ];
        match set.iter().find(|(key, is_set)| *is_set && keys.contains(key)) {
            Some((key, _)) => Err(self.wrong(key, format_args!("`{key}` does not apply {when}"))),
            None => Ok(()),
        }
    }

    fn wrong(&self, key: &str, message: impl std::fmt::Display) -> Error {
        self.source.error_at(&[key], message)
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
