//! Builds the toolbox as the config says: MCP servers, workers, and what a person may add.

mod installer;

use std::path::{Path, PathBuf};
use std::sync::Arc;

use forgeguard_core::{Guard, OnExhausted, Rules};
use forgeguard_mcp::{Servers, StartError};
use forgeguard_nats::Pool;
use forgeguard_sandbox::{Registry, Trust};
use forgeguard_tools::{AuthorityLimits, Error, ErrorKind, Toolbox, ToolboxConfig, Workers};

use self::installer::Installer;
use crate::config::Config;
use crate::plugins::{self, Loaded};

impl Config {
    pub(crate) async fn toolbox(&self, loaded: &Loaded) -> Result<Arc<Toolbox>, Error> {
        let audit = loaded.audit(self)?;
        if !self.tools.deny.is_empty() && matches!(self.tools.workers, Ok(Some(_))) {
            return Err(Error::config(
                "tools run on the workers, where this --deny would not hold",
            )
            .help("pass it to `forgeguard worker` instead"));
        }
        let workers = match self.pool().await? {
            None => None,
            Some(pool) => Some(Workers::find(pool).await.map_err(|lost| {
                Error::new(ErrorKind::Plugin, lost)
                    .help("start one with `forgeguard worker`, and the same --nats and --nats-pool")
            })?),
        };
        if workers.is_some() && self.tools.shell.has_rules() {
            tracing::warn!(
                "commands run on the workers, where only the [shell] rules of their own config apply"
            );
        }
        let enclosures = self.enclosures(&loaded.loader.setup.tool_grants).await?;
        let servers = Servers::start(&self.tools.mcp_servers, enclosures).await.map_err(
            |StartError { server, cause }| {
                self.source.error_at(
                    &["mcp_servers", &server],
                    format_args!("MCP server `{server}` {cause}"),
                )
            },
        )?;
        let limits = self.authority_limits(loaded);
        let (rules, approval) = (self.tools.rules.clone(), self.tools.approval);
        let config = ToolboxConfig { rules, approval, audit, servers, workers, limits };
        Ok(Arc::new(Toolbox::new(self.tool_guard(&loaded.registry), &loaded.registry, config)))
    }

    pub(crate) fn tool_guard(&self, registry: &Registry) -> Guard {
        // A run must never take a refused reply for the model's answer.
        Guard::new(registry.chain(), Rules { on_exhausted: OnExhausted::Error, ..self.rules })
    }

    /// `None` without `--nats`.
    pub(crate) async fn pool(&self) -> Result<Option<Pool>, Error> {
        let Some(settings) = self.tools.workers.clone().map_err(Error::config)? else {
            return Ok(None);
        };
        let connected = Pool::connect(settings).await;
        connected.map(Some).map_err(|cause| {
            Error::new(ErrorKind::Plugin, format_args!("cannot connect to NATS: {cause}"))
        })
    }

    fn authority_limits(&self, Loaded { registry, loader, .. }: &Loaded) -> AuthorityLimits {
        let folder = plugins::folder(self).to_owned();
        let mut installable = self.plugins.installable.clone();
        installable.retain(|name, _| registry.named(name).next().is_none());
        let trusted = [
            self.plugins.cache.clone(),
            self.log.audit_log.clone(),
            self.runs.sessions.clone(),
            self.path.clone(),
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
            all_grants: loader.setup.tool_grants.clone().and(&loader.grants),
            protected,
        }
    }

    /// Those that the config names by path, and that run outside any sandbox.
    pub(crate) fn programs(&self) -> impl Iterator<Item = &Path> {
        let servers = self.tools.mcp_servers.values().filter_map(|server| server.command.as_ref());
        // llamafile's runtime is looked for beside the model.
        let tables = self.backend.named.values().chain([&self.backend.main]);
        let llamafiles = tables.filter(|table| table.kind().name == "llamafile");
        let runtime = llamafiles.filter_map(|table| table.gguf.as_deref()?.parent());
        let runtime = runtime.map(|folder| if folder == "" { Path::new(".") } else { folder });
        servers
            .filter(|command| command.components().count() > 1)
            .chain(&self.tools.shell.bubblewrap)
            .map(PathBuf::as_path)
            .chain(runtime)
    }
}
