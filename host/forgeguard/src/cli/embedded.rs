//! The work of `run`, `tool` and `proxy` inside another language's process. That process keeps its signals and its log.

use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};

use clap::Args;
use forgeguard_managed::Managed;
use forgeguard_runner::{Runner, no_backend};
use forgeguard_tools::{SourceFile, Unattended, from_table};
use futures_util::future::join_all;
use http::{HeaderMap, HeaderName, HeaderValue};
use tokio::runtime::Handle;
use tokio::sync::{mpsc, oneshot};

use super::{backend, flags, serve, tls};
use crate::config::Config;
use crate::options::Options;
use crate::plugins::{self, Tools};
use crate::routes::Plan;
use crate::{Error, ErrorKind, Runtime};

/// The embedding program has its own log, and no end at which to write the metrics.
const IDLE_KEYS: [&str; 3] = ["verbose", "log_format", "metrics_file"];

/// Settings that have been checked, with nothing started yet.
pub struct Settings {
    config: Config,
    headers: HeaderMap,
    is_api_base: bool,
}

impl Settings {
    /// `table` has the keys of a config file, and `config`, `profile`, `backend_api_key`, `backend_headers` and
    /// `is_api_base`. Keys that mean nothing to `command` are refused. Relative paths start in `folder`.
    pub fn new(command: &str, mut table: toml::Table, folder: &Path) -> Result<Self, Error> {
        let mut config: Option<PathBuf> = take(&mut table, "config")?;
        let profile: Option<String> = take(&mut table, "profile")?;
        let backend_api_key: Option<String> = take(&mut table, "backend_api_key")?;
        let headers = read_headers(take(&mut table, "backend_headers")?.unwrap_or_default())?;
        let is_api_base = take(&mut table, "is_api_base")?.unwrap_or_default();
        let has_file = config.is_some() || profile.is_some();
        refuse_idle(command, &table, has_file)?;

        let mut given: Options = from_table(table)?;
        for path in given.paths().chain(&mut config) {
            if path.as_os_str().is_empty() {
                return Err(Error::config("a path is empty; write \".\" for the current folder"));
            }
            *path = folder.join(&path);
        }
        let config = match has_file {
            true => Config::load(Options { config, profile, backend_api_key, ..given })?,
            false => {
                let flags = Options { backend_api_key, ..Options::default() };
                Config::merge(flags, given, SourceFile::default())?
            }
        };
        config.plan()?;
        Ok(Self { config, headers, is_api_base })
    }

    /// Whether they name a model server.
    pub fn has_backend(&self) -> bool {
        self.config.plan().is_ok_and(|plan| plan.is_some())
    }

    /// Starts the servers that `plan` has.
    async fn start_servers(&self, plan: &mut Plan) -> Result<Background, Error> {
        if let Some(main) = plan.routing.backends.first_mut() {
            main.headers.clone_from(&self.headers);
            main.is_api_base = self.is_api_base;
        }
        let mut servers = Vec::new();
        if let Err(error) = backend::start(plan, &mut servers).await {
            join_all(servers.into_iter().map(Managed::stop)).await;
            return Err(Error::new(ErrorKind::Backend, format_args!("{error:#}")));
        }
        let (background, stop, ended) = Background::new();
        tokio::spawn(async move {
            tokio::select! {
                _ = stop => {}
                _ = join_all(servers.iter_mut().map(Managed::watch)) => {}
            }
            join_all(servers.into_iter().map(Managed::stop)).await;
            drop(ended);
        });
        Ok(background)
    }

    /// Loads the plugins. The servers run for as long as the second value is kept.
    pub async fn runner(&self, asks_model: bool) -> Result<(Runner, Option<Background>), Error> {
        let config = &self.config;
        let loaded = plugins::load(config, Tools::All).await?;
        loaded.announce();
        let mut plan = config.plan_for_runs()?.filter(|_| asks_model);
        let servers = match &mut plan {
            Some(plan) => Some(self.start_servers(plan).await?),
            None => None,
        };
        let routing = plan.map(|plan| plan.routing);
        let runtime = Runtime::assemble(config, &loaded, routing, Arc::new(Unattended)).await?;
        Ok((runtime.0, servers))
    }

    /// Starts a proxy, and returns its URL. It serves for as long as the other values are kept.
    pub async fn serve(self: Arc<Self>) -> Result<(String, [Background; 2]), Error> {
        let mut plan = self.config.plan()?.ok_or_else(no_backend)?;
        let tls = tls::acceptor(&self.config)?;
        let servers = self.start_servers(&mut plan).await?;
        let ((proxy, stop, ended), (report, mut reports)) =
            (Background::new(), mpsc::unbounded_channel());
        let work = async move || {
            let serving = serve::with_proxy(&self.config, plan, async |proxy, access, _| {
                let listener = serve::listen(&self.config, &access).await?;
                let url = format!("{}://{}", tls::scheme(tls.as_ref()), listener.local_addr()?);
                let _ = report.send(Ok(url));
                proxy.access(access).tls(tls).serve(listener, std::future::pending()).await;
                Ok(())
            });
            tokio::select! {
                _ = stop => {}
                Err(error) = serving => drop(report.send(Err(error))),
            }
            drop(ended);
        };
        // The proxy's future cannot move between threads.
        let handle = Handle::current();
        let thread = std::thread::Builder::new().name("proxy".into());
        thread.spawn(move || handle.block_on(work())).map_err(Error::config)?;
        match reports.recv().await {
            Some(Ok(url)) => Ok((url, [proxy, servers])),
            Some(Err(error)) => Err(error
                .downcast()
                .unwrap_or_else(|error| Error::config(format_args!("{error:#}")))),
            None => Err(Error::new(ErrorKind::Plugin, "the proxy did not start")),
        }
    }
}

/// Work that goes on until this is dropped or stopped.
pub struct Background(Mutex<Option<(oneshot::Sender<()>, oneshot::Receiver<()>)>>);

impl Background {
    /// With the signal to stop, and what the work drops when it has ended.
    fn new() -> (Self, oneshot::Receiver<()>, oneshot::Sender<()>) {
        let ((stop, stopped), (ended, end)) = (oneshot::channel(), oneshot::channel());
        (Self(Mutex::new(Some((stop, end)))), stopped, ended)
    }

    /// Returns once the work has ended.
    pub async fn stop(&self) {
        let channels = self.0.lock().unwrap_or_else(PoisonError::into_inner).take();
        if let Some((stop, end)) = channels {
            drop(stop);
            let _ = end.await;
        }
    }
}

fn take<T: serde::de::DeserializeOwned>(
    table: &mut toml::Table,
    key: &str,
) -> Result<Option<T>, Error> {
    // The parser's own error would quote the value, which may be a secret.
    let wrong = |_| Error::config(format_args!("`{key}` has the wrong type"));
    table.remove(key).map(|value| value.try_into().map_err(wrong)).transpose()
}

fn read_headers(headers: toml::Table) -> Result<HeaderMap, Error> {
    let read = |(name, value): (String, toml::Value)| {
        let value = value.as_str().and_then(|value| HeaderValue::try_from(value).ok());
        let (header, mut value) = HeaderName::try_from(&name)
            .ok()
            .zip(value)
            .ok_or_else(|| Error::config(format_args!("the header {name:?} cannot be sent")))?;
        value.set_sensitive(true);
        Ok((header, value))
    };
    headers.into_iter().map(read).collect()
}

fn refuse_idle(command: &str, table: &toml::Table, has_file: bool) -> Result<(), Error> {
    let all = Options::augment_args(clap::Command::new("any"));
    for (key, value) in table {
        let flag = all.get_arguments().find(|flag| flag.get_id() == key);
        if IDLE_KEYS.contains(&&**key) || flag.is_some_and(|flag| flags::is_idle(command, flag)) {
            return Err(Error::config(format_args!("the setting `{key}` does not apply here")));
        }
        if has_file && flag.is_none() && (value.is_table() || key == "routes") {
            let message =
                format_args!("beside a config file, the table `{key}` belongs in that file");
            return Err(Error::config(message));
        }
    }
    Ok(())
}
