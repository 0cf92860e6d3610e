//! Starts a model server with a context that fits, keeps it running, and leaves nothing behind.

mod launch;
mod process;
mod vram;

use std::convert::Infallible;
use std::time::{Duration, Instant};

use anyhow::Context;
use backon::{BackoffBuilder, ExponentialBuilder};
use forgeguard_llm::{Backend, BackendConfig, BackendError, Credentials};
use http::Method;

pub use self::launch::{Budget, Launch, Server};
use self::process::Process;

const POLL: Duration = Duration::from_millis(250);
/// A server that has lasted this long is restarted at once.
const STEADY: Duration = Duration::from_secs(60);

/// A server that is ready.
pub struct Managed {
    launch: Launch,
    backend: Backend,
    /// The size of context that it was told to have.
    context: Option<u64>,
    process: Option<Process>,
    /// The tokens that one request may hold, if that is known.
    pub window: Option<u64>,
}

impl Managed {
    /// Returns once the server answers. `config` is how to reach it.
    pub async fn start(launch: Launch, config: BackendConfig) -> anyhow::Result<Self> {
        let backend = Backend::new(BackendConfig { timeout: Duration::from_secs(10), ..config })?;
        let context = match launch.budget {
            Budget::Manual(tokens) => Some(tokens),
            _ => None,
        };
        let mut managed = Self { launch, backend, context, process: None, window: context };
        match managed.launch.server {
            Server::Ollama => managed.attach().await?,
            _ => managed.start_and_fit().await?,
        }
        Ok(managed)
    }

    /// Restarts the server whenever it ends.
    pub async fn watch(&mut self) -> Infallible {
        let backoff = ExponentialBuilder::new().with_max_delay(STEADY).without_max_times();
        let mut delays = backoff.build();
        while let Some(process) = &mut self.process {
            let since = Instant::now();
            let mut error = process.ended().await;
            if since.elapsed() > STEADY {
                delays = backoff.build();
            }
            loop {
                let delay = delays.next().unwrap_or(STEADY);
                tracing::error!("{error:#}\nrestarting it in {delay:?}");
                tokio::time::sleep(delay).await;
                match self.spawn().await {
                    Ok(()) => break,
                    Err(again) => error = again,
                }
            }
        }
        std::future::pending().await
    }

    /// Returns once the server has ended, or Ollama has freed its model.
    pub async fn stop(mut self) {
        match self.process.take() {
            Some(process) => process.stop().await,
            None if matches!(self.launch.server, Server::Ollama) => {
                if let Err(error) = self.backend.unload().await {
                    tracing::warn!("cannot unload the model: {}", error.in_full());
                }
            }
            None => {}
        }
    }

    /// Ollama takes the size of the context with each request.
    async fn attach(&mut self) -> anyhow::Result<()> {
        let answer =
            self.backend.json(Method::GET, "/api/version", None, &Credentials::default()).await;
        answer.with_context(|| {
            format!(
                "Ollama does not answer on port {}; start it with `ollama serve`",
                self.launch.port
            )
        })?;
        if self.window.is_none() {
            let tier = vram::tier(self.launch.max_vram_gb).await?;
            self.window = Some(if self.launch.budget == Budget::Fast { tier / 2 } else { tier });
        }
        Ok(())
    }

    async fn start_and_fit(&mut self) -> anyhow::Result<()> {
        self.launch.start_log()?;
        self.spawn().await?;
        let Launch { budget, max_vram_gb, .. } = self.launch;
        if matches!(budget, Budget::Manual(_)) || budget == Budget::Backend && max_vram_gb.is_none()
        {
            return Ok(());
        }
        let window = self.window.context(
            "the backend does not tell the size of its context; use --budget-mode manual",
        )?;
        let total = window * self.launch.separate_slots();
        let cap = match max_vram_gb {
            Some(_) => vram::tier(max_vram_gb).await?,
            None => total,
        };
        let wanted = total.min(cap) / if budget == Budget::Fast { 2 } else { 1 };
        if wanted < total {
            self.context = Some(wanted);
            self.spawn().await?;
        }
        Ok(())
    }

    /// In place of the process before, if any.
    async fn spawn(&mut self) -> anyhow::Result<()> {
        if let Some(process) = self.process.take() {
            process.stop().await;
        }
        let process = self.process.insert(Process::spawn(&self.launch, self.context)?);
        let (backend, credentials) = (&self.backend, Credentials::default());
        let is_healthy = async || {
            let answer = backend.fetch(Method::GET, "/health", None, None, &credentials).await;
            answer.is_ok_and(|answer| answer.status().is_success())
        };
        let ready = async {
            loop {
                // While it loads, llama-server answers 503 and vLLM not at all.
                match backend.models(&credentials).await {
                    Ok(models) if is_healthy().await => {
                        let told = backend.describe(&models[0], &credentials).await;
                        return Ok(told.ok().and_then(|profile| profile.context_tokens));
                    }
                    Err(BackendError::Refused(refusal))
                        if matches!(refusal.status.as_u16(), 401 | 403) =>
                    {
                        anyhow::bail!(
                            "the backend wants a key; give it in FORGE_BACKEND_API_KEY too"
                        );
                    }
                    _ => tokio::time::sleep(POLL).await,
                }
            }
        };
        let patience = self.launch.patience();
        let window = tokio::select! {
            ready = tokio::time::timeout(patience, ready) => ready,
            error = process.ended() => return Err(error),
        };
        let window = window
            .map_err(|_| process.failure(format_args!("was not ready after {patience:?}")))??;
        self.window = window.or(self.context);
        tracing::info!(context = self.window, "the backend is ready");
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::PermissionsExt;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_server_that_never_answers_is_given_up() {
        let folder = tempfile::tempdir().unwrap();
        let runtime = folder.path().join("llamafile-1");
        std::fs::write(&runtime, "#!/bin/sh\nexec sleep 900").unwrap();
        std::fs::set_permissions(runtime, PermissionsExt::from_mode(0o700)).unwrap();
        let address = std::net::TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
        let launch = Launch {
            server: Server::Llamafile(folder.path().join("m.gguf")),
            port: address.port(),
            budget: Budget::Backend,
            max_vram_gb: None,
            extra_flags: Vec::new(),
            hidden_variables: Vec::new(),
            log: folder.path().join("log"),
        };
        let vllm = Launch { server: Server::Vllm("m".into()), ..launch.clone() };
        assert_eq!(vllm.patience().as_secs(), 300);
        let config = BackendConfig::at(format!("http://{address}").parse().unwrap(), POLL);
        let error = Managed::start(launch, config).await.err().unwrap().to_string();
        assert!(error.contains("was not ready after 180s"), "{error}");
    }
}
