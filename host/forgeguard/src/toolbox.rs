//! Builds the toolbox as the config says: MCP servers, workers, and what a person may add.

mod installer;

use std::path::{Path, PathBuf};
use std::sync::Arc;

use forgeguard_core::{Guard, OnExhausted, Rules};
use forgeguard_mcp::{Servers, StartError};
use forgeguard_nats::{Pool, Settings};
use forgeguard_sandbox::Trust;
use forgeguard_tools::{AuthorityLimits, Error, ErrorKind, Toolbox, ToolboxConfig, Workers};

use self::installer::Installer;
use crate::config::Config;
use crate::options::values::BackendName;
use crate::plugins::{self, Loaded};

/// The environment variables of a NATS login.
pub(crate) const NATS_TOKEN: &str = "FORGE_NATS_TOKEN";
const NATS_USER: &str = "FORGE_NATS_USER";
pub(crate) const NATS_PASSWORD: &str = "FORGE_NATS_PASSWORD";

pub(crate) fn variable(name: &str) -> Option<String> {
    crate::options::given(&std::env::var(name).ok())
}

impl Config {
    pub(crate) async fn toolbox(&self, loaded: &Loaded) -> Result<Arc<Toolbox>, Error> {
        let (options, audit) = (&self.options, loaded.audit(self)?);
        let workers = match self.pool().await? {
            None => None,
            Some(pool) => Some(Workers::find(pool).await.map_err(|lost| {
                Error::new(ErrorKind::Plugin, lost)
                    .help("start one with `forgeguard worker`, and the same --nats and --nats-pool")
            })?),
        };
        if workers.is_some() && options.shell.has_rules() {
            tracing::warn!(
                "commands run on the workers, where only the [shell] rules of their own config apply"
            );
        }
        let servers = Servers::start(&options.mcp_servers).await.map_err(
            |StartError { server, cause }| {
                self.source.error_at(
                    &["mcp_servers", &server],
                    format_args!("MCP server `{server}` {cause}"),
                )
            },
        )?;
        let limits = self.authority_limits(loaded);
        let (rules, approval) = (options.tools.clone(), options.approval());
        let config = ToolboxConfig { rules, approval, audit, servers, workers, limits };
        // A run must never take a refused reply for the model's answer.
        let rules = Rules { on_exhausted: OnExhausted::Error, ..options.rules() };
        let guard = Guard::new(loaded.registry.chain(), rules);
        Ok(Arc::new(Toolbox::new(guard, &loaded.registry, config)))
    }

    /// `None` without `--nats`.
    pub(crate) async fn pool(&self) -> Result<Option<Pool>, Error> {
        let options = &self.options;
        let Some(urls) = options.nats.clone() else {
            let files =
                [&options.nats_creds, &options.nats_ca, &options.nats_cert, &options.nats_key];
            let has_details = options.nats_pool.is_some() || files.into_iter().any(Option::is_some);
            return if has_details {
                Err(Error::config("the other --nats settings need --nats"))
            } else {
                Ok(None)
            };
        };
        if options.nats_cert.is_some() != options.nats_key.is_some() {
            return Err(Error::config("--nats-cert and --nats-key go together"));
        }
        let settings = Settings {
            urls,
            pool: options.nats_pool.clone().unwrap_or("default".into()),
            credentials: options.nats_creds.clone(),
            token: variable(NATS_TOKEN),
            login: variable(NATS_USER)
                .map(|user| (user, variable(NATS_PASSWORD).unwrap_or_default())),
            ca: options.nats_ca.clone(),
            identity: options.nats_cert.clone().zip(options.nats_key.clone()),
        };
        let connected = Pool::connect(settings).await;
        connected.map(Some).map_err(|cause| {
            Error::new(ErrorKind::Plugin, format_args!("cannot connect to NATS: {cause}"))
        })
    }

    fn authority_limits(&self, Loaded { registry, loader, .. }: &Loaded) -> AuthorityLimits {
        let (options, folder) = (&self.options, plugins::folder(self).to_owned());
        let mut installable = options.installable.clone();
        installable.retain(|name, _| registry.named(name).next().is_none());
        let trusted = [
            plugins::cache_dir(self),
            options.audit_log.clone(),
            options.sessions(),
            options.config.clone(),
            crate::profiles::folder().ok(),
        ];
        let unpinned = (loader.setup.trust != Trust::PinnedOnly).then(|| folder.clone());
        let protected = trusted
            .into_iter()
            .chain([unpinned])
            .flatten()
            .chain(self.programs().map(Path::to_owned))
            .collect();
        let installer = Arc::new(Installer {
            catalog: installable.clone(),
            registry: registry.copy().into(),
            setup: loader.setup.clone(),
            folder,
        });
        AuthorityLimits {
            installable: installable.into(),
            installer: Box::new(move |name| {
                let installer = Arc::clone(&installer);
                Box::pin(async move {
                    installer.install(&name).await.map_err(|error| format!("{error:#}"))
                })
            }),
            grants: loader.setup.tool_grants.clone(),
            protected,
        }
    }

    /// Those that the config names by path, and that run outside any sandbox.
    pub(crate) fn programs(&self) -> impl Iterator<Item = &Path> {
        let servers =
            self.options.mcp_servers.values().filter_map(|server| server.command.as_ref());
        // llamafile's runtime is looked for beside the model.
        let is_llamafile = self.options.backend == Some(BackendName::Llamafile);
        let runtime = self.options.gguf.as_deref().and_then(Path::parent).filter(|_| is_llamafile);
        let runtime = runtime.map(|folder| if folder == "" { Path::new(".") } else { folder });
        servers
            .filter(|command| command.components().count() > 1)
            .chain(&self.options.shell.bubblewrap)
            .map(PathBuf::as_path)
            .chain(runtime)
    }
}
