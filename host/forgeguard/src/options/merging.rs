//! Joins the flags and the config file.

use std::path::PathBuf;

use super::Options;

impl Options {
    /// The paths, which in a config file are relative to that file's folder.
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
            &mut self.tls_cert,
            &mut self.tls_key,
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
                .chain(&mut server.allow_read)
                .chain(&mut server.allow_write)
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
            .chain(self.backends.values_mut().flat_map(|backend| &mut backend.gguf))
    }

    /// These flags, with the gaps filled from `file`.
    pub(crate) fn over(mut self, file: Self) -> Self {
        macro_rules! merge {
            (flag_wins: $($one:ident)*; either: $($switch:ident)*; both: $($list:ident)*; file_only: $($table:ident)*) => {
                $(self.$one = self.$one.or(file.$one);)*
                $(self.$switch |= file.$switch;)*
                $(self.$list.extend(file.$list);)*
                $(self.$table = file.$table;)*
            };
        }
        self.no_plugins |= file.no_plugins && self.plugins_dir.is_none();
        // The server takes the last of two flags that disagree.
        self.extra_flags.splice(..0, file.extra_flags);
        merge! {
            flag_wins: backend_url backend backend_port model backend_timeout backend_capability
                reasoning_replay budget_tokens serialize max_queue gguf model_path budget_mode
                max_vram_gb host port max_body_mib max_in_flight_mib audit_max_mib max_requests client_timeout keep_alive capture
                max_retries max_tool_errors text_replies on_exhausted workspace memories search_url
                approval nats nats_pool nats_creds nats_ca nats_cert nats_key sessions summary_model
                summary_backend_url metrics_file audit_log cache_dir plugins_dir log_format
                escalate_url escalate_model escalate_share tls_cert tls_key capture_days;
            either: recommended_sampling no_dashboard no_rescue inject_respond_tool compact allow_run
                unconfined_shell audit_bodies verbose observe;
            both: allow_origin allow_host allow_read allow_write allow_net deny skills;
            file_only: plugins tools shell mcp_servers installable secrets circuit_breaker callers
                sampling backends routes
        }
        self
    }
}
