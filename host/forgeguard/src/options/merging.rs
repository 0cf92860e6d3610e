//! Joins the flags and the config file.

use std::path::PathBuf;

use super::Options;

impl Options {
    /// Those that a file gives from its own folder.
    pub(crate) fn paths(&mut self) -> impl Iterator<Item = &mut PathBuf> {
        let single = [
            &mut self.plugins_dir,
            &mut self.cache_dir,
            &mut self.workspace,
            &mut self.audit_log,
            &mut self.sessions,
            &mut self.gguf,
            &mut self.metrics_file,
            &mut self.memories,
            &mut self.capture,
            &mut self.nats_creds,
            &mut self.nats_ca,
            &mut self.nats_cert,
            &mut self.nats_key,
            &mut self.shell.bubblewrap,
        ];
        let granted = self
            .plugins
            .values_mut()
            .flat_map(|table| [&mut table.allow_read, &mut table.allow_write]);
        let servers = self.mcp_servers.values_mut().flat_map(|server| {
            // A bare name is looked for on the PATH.
            server
                .command
                .iter_mut()
                .filter(|command| command.components().count() > 1)
                .chain(&mut server.cwd)
        });
        single
            .into_iter()
            .flatten()
            .chain(
                granted
                    .chain([&mut self.allow_read, &mut self.allow_write, &mut self.skills])
                    .flatten(),
            )
            .chain(servers)
    }

    /// These flags, with the gaps filled from `file`. Grants add up.
    pub(crate) fn over(self, file: Self) -> Self {
        Self {
            backend_url: self.backend_url.or(file.backend_url),
            backend: self.backend.or(file.backend),
            backend_port: self.backend_port.or(file.backend_port),
            model: self.model.or(file.model),
            backend_timeout: self.backend_timeout.or(file.backend_timeout),
            serialize: self.serialize.or(file.serialize),
            max_queue: self.max_queue.or(file.max_queue),
            budget_tokens: self.budget_tokens.or(file.budget_tokens),
            recommended_sampling: self.recommended_sampling || file.recommended_sampling,
            gguf: self.gguf.or(file.gguf),
            model_path: self.model_path.or(file.model_path),
            budget_mode: self.budget_mode.or(file.budget_mode),
            max_vram_gb: self.max_vram_gb.or(file.max_vram_gb),
            extra_flags: [file.extra_flags, self.extra_flags].concat(),
            keep_alive: self.keep_alive.or(file.keep_alive),
            allow_origin: [self.allow_origin, file.allow_origin].concat(),
            allow_host: [self.allow_host, file.allow_host].concat(),
            metrics_file: self.metrics_file.or(file.metrics_file),
            log_format: self.log_format.or(file.log_format),
            callers: file.callers,
            sampling: file.sampling,
            no_dashboard: self.no_dashboard || file.no_dashboard,
            capture: self.capture.or(file.capture),
            host: self.host.or(file.host),
            port: self.port.or(file.port),
            max_body_mib: self.max_body_mib.or(file.max_body_mib),
            max_requests: self.max_requests.or(file.max_requests),
            client_timeout: self.client_timeout.or(file.client_timeout),
            max_retries: self.max_retries.or(file.max_retries),
            max_tool_errors: self.max_tool_errors.or(file.max_tool_errors),
            no_rescue: self.no_rescue || file.no_rescue,
            backend_capability: self.backend_capability.or(file.backend_capability),
            reasoning_replay: self.reasoning_replay.or(file.reasoning_replay),
            text_replies: self.text_replies.or(file.text_replies),
            on_exhausted: self.on_exhausted.or(file.on_exhausted),
            inject_respond_tool: self.inject_respond_tool || file.inject_respond_tool,
            no_plugins: self.no_plugins || file.no_plugins && self.plugins_dir.is_none(),
            plugins_dir: self.plugins_dir.or(file.plugins_dir),
            verbose: self.verbose || file.verbose,
            workspace: self.workspace.or(file.workspace),
            allow_read: [self.allow_read, file.allow_read].concat(),
            allow_write: [self.allow_write, file.allow_write].concat(),
            allow_net: [self.allow_net, file.allow_net].concat(),
            allow_run: self.allow_run || file.allow_run,
            unconfined_shell: self.unconfined_shell || file.unconfined_shell,
            skills: [self.skills, file.skills].concat(),
            memories: self.memories.or(file.memories),
            search_url: self.search_url.or(file.search_url),
            nats: self.nats.or(file.nats),
            nats_pool: self.nats_pool.or(file.nats_pool),
            nats_creds: self.nats_creds.or(file.nats_creds),
            nats_ca: self.nats_ca.or(file.nats_ca),
            nats_cert: self.nats_cert.or(file.nats_cert),
            nats_key: self.nats_key.or(file.nats_key),
            approval: self.approval.or(file.approval),
            shell: file.shell,
            mcp_servers: file.mcp_servers,
            installable: file.installable,
            sessions: self.sessions.or(file.sessions),
            summary_model: self.summary_model.or(file.summary_model),
            summary_backend_url: self.summary_backend_url.or(file.summary_backend_url),
            audit_log: self.audit_log.or(file.audit_log),
            audit_bodies: self.audit_bodies || file.audit_bodies,
            cache_dir: self.cache_dir.or(file.cache_dir),
            plugins: file.plugins,
            tools: file.tools,
            secrets: file.secrets,
            circuit_breaker: file.circuit_breaker,
            ..self
        }
    }
}
