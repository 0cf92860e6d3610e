//! Turns the settings into a way to reach the backend, and to start it if that is asked for.

use std::path::Path;
use std::time::Duration;

use etcetera::BaseStrategy;
use forgeguard_core::Meta;
use forgeguard_llm::{BackendConfig, BackendKind, Sampling};
use forgeguard_managed::{Budget, Launch, Server};
use forgeguard_tools::Error;
use url::Url;

use crate::config::Config;
use crate::options::given;
use crate::options::values::{BackendName, BackendUrl, BudgetMode};

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(300);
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
        let options = &self.options;
        let name = options.backend.unwrap_or(BackendName::Openai);
        let (url, launch) = match options.backend_url.clone() {
            Some(BackendUrl(mut url)) => {
                self.refuse_all(
                    &["gguf", "model_path", "budget_mode", "max_vram_gb", "extra_flags"],
                    "with `backend_url`",
                )?;
                if let Some(port) = options.backend_port {
                    // Only a URL without a host refuses a port.
                    let _ = url.set_port(Some(port.get()));
                }
                (url, None)
            }
            None if matches!(name, BackendName::Openai | BackendName::Anthropic) => {
                return Ok(None);
            }
            None => {
                let launch = self.launch(name)?;
                (
                    Url::parse(&format!("http://127.0.0.1:{}", launch.port))
                        .map_err(Error::config)?,
                    Some(launch),
                )
            }
        };
        let kind = match name {
            BackendName::Openai => BackendKind::OpenAi,
            BackendName::Llamaserver | BackendName::Llamafile => BackendKind::Llama,
            BackendName::Vllm => BackendKind::Vllm,
            BackendName::Ollama => BackendKind::Ollama,
            BackendName::Anthropic => BackendKind::Anthropic,
        };
        if kind == BackendKind::Anthropic && options.adaptations().prompted {
            return Err(self.wrong("backend_capability", "`prompt` does not apply to `anthropic`"));
        }
        if options.max_queue.is_some() && !options.serializes(launch.is_some()) {
            return Err(self.wrong("max_queue", "`max_queue` needs `serialize`"));
        }
        let is_file = |model: &str| {
            kind == BackendKind::Llama
                && [".gguf", ".llamafile"].iter().any(|ending| model.ends_with(ending))
        };
        let model = given(&options.model)
            .map(|model| if is_file(&model) { model_name(Path::new(&model)) } else { model })
            .or(given(&options.model_path))
            .or_else(|| options.gguf.as_deref().map(model_name));
        let timeout = options.backend_timeout.map_or(DEFAULT_TIMEOUT, |seconds| seconds.0);
        let backend = BackendConfig {
            kind,
            sampling: self.sampling(kind, model.as_deref())?,
            model,
            pins_model: launch.is_some() && kind != BackendKind::Llama,
            window: options.budget_tokens.map(u64::from),
            api_key: options.api_key(),
            ..BackendConfig::at(url, timeout)
        };
        Ok(Some(Plan { backend, launch }))
    }

    fn launch(&self, name: BackendName) -> Result<Launch, Error> {
        let options = &self.options;
        let needs = |key: &str| {
            self.wrong("backend", format_args!("without `backend_url`, this backend needs `{key}`"))
        };
        let gguf = || match &options.gguf {
            Some(path) if path.is_file() => Ok(path.clone()),
            Some(path) => {
                Err(self.wrong("gguf", format_args!("there is no file {}", path.display())))
            }
            None => Err(needs("gguf")),
        };
        let (server, idle): (_, &[_]) = match name {
            BackendName::Llamafile => (Server::Llamafile(gguf()?), &["model", "model_path"]),
            BackendName::Vllm => (
                Server::Vllm(given(&options.model_path).ok_or_else(|| needs("model_path"))?),
                &["model", "gguf"],
            ),
            BackendName::Ollama if given(&options.model).is_none() => return Err(needs("model")),
            BackendName::Ollama => (Server::Ollama, &["gguf", "model_path", "extra_flags"]),
            _ => (Server::LlamaServer(gguf()?), &["model", "model_path"]),
        };
        self.refuse_all(idle, "to this backend")?;
        let budget = match (options.budget_mode, options.budget_tokens) {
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
        let port = options
            .backend_port
            .map_or(if name == BackendName::Ollama { 11434 } else { 8080 }, u16::from);
        let data = etcetera::choose_base_strategy()
            .map_or_else(|_| std::env::temp_dir(), |folders| folders.data_dir());
        let keys = self.key_variables().chain(["FORGE_BACKEND_API_KEY"]).map(str::to_owned);
        let launch = Launch {
            server,
            port,
            budget,
            max_vram_gb: options.max_vram_gb.map(|cap| cap.get().into()),
            extra_flags: options.extra_flags.clone(),
            hidden_variables: keys.chain(options.secrets.keys().cloned()).collect(),
            log: data.join(format!("forgeguard/backend-{port}.log")),
        };
        match launch.owned_flag() {
            Some(flag) => Err(self.wrong(
                "extra_flags",
                format_args!("`extra_flags` may not hold {flag}, which is set for you"),
            )),
            None => Ok(launch),
        }
    }

    fn sampling(&self, kind: BackendKind, model: Option<&str>) -> Result<Sampling, Error> {
        let options = &self.options;
        let by_model = options.sampling.clone();
        if !options.recommended_sampling {
            self.refuse_all(&["sampling"], "without `recommended_sampling`")?;
            return Ok(Sampling::default());
        }
        let folder = options
            .gguf
            .as_deref()
            .and_then(Path::parent)
            .or(options.model_path.as_deref().map(Path::new));
        let file = folder
            .map(|folder| folder.join("generation_config.json"))
            .filter(|file| file.is_file());
        let otherwise = file.map(|file| read_generation_config(&file, kind)).transpose()?;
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
        let options = &self.options;
        let set = [
            ("gguf", options.gguf.is_some()),
            ("model", given(&options.model).is_some()),
            ("model_path", options.model_path.is_some()),
            ("budget_mode", options.budget_mode.is_some()),
            ("max_vram_gb", options.max_vram_gb.is_some()),
            ("extra_flags", !options.extra_flags.is_empty()),
            ("sampling", !options.sampling.is_empty()),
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

fn read_generation_config(path: &Path, kind: BackendKind) -> Result<Meta, Error> {
    let wrong = |cause: &dyn std::fmt::Display| {
        Error::config(format_args!("cannot read {}: {cause}", path.display()))
    };
    let text = std::fs::read_to_string(path).map_err(|cause| wrong(&cause))?;
    let mut sampling: Meta =
        serde_json::from_str(text.trim_start_matches('\u{feff}')).map_err(|cause| wrong(&cause))?;
    sampling.retain(|key, value| SAMPLING_KEYS.contains(&&**key) && value.is_number());
    if kind == BackendKind::Llama
        && let Some(penalty) = sampling.remove("repetition_penalty")
    {
        sampling.insert("repeat_penalty".into(), penalty);
    }
    Ok(sampling)
}
