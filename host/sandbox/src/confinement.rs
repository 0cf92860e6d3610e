//! Starts a process that reaches what some grants allow, and no more.

use std::ffi::OsString;
use std::io;
use std::os::fd::AsFd;
use std::path::Path;
use std::sync::{Arc, Weak};

use forgeguard_shell::{Launch, Mount, Process, Shell, Streams};

use crate::Grants;
use crate::egress::{self, Egress};
use crate::protection::{CommandTimes, Protection};

/// The walls for one process.
pub(crate) struct Confinement {
    shell: Arc<Shell>,
    grants: Grants,
    protection: Arc<Protection>,
    times: CommandTimes,
}

impl Confinement {
    /// It walks the grants.
    pub(crate) async fn survey(
        shell: Arc<Shell>,
        grants: Grants,
        times: CommandTimes,
    ) -> io::Result<Self> {
        tokio::task::spawn_blocking(move || {
            let protection = if shell.is_confined() {
                Protection::of(&grants, &times)?
            } else {
                Protection::default()
            };
            Ok(Self { shell, grants, protection: protection.into(), times })
        })
        .await?
    }

    /// It lasts as long as the process.
    pub(crate) fn protection(&self) -> Weak<Protection> {
        Arc::downgrade(&self.protection)
    }

    /// Sets the mounts and the network of `launch`. `setting` is the one that would grant it another origin.
    pub(crate) fn spawn(self, launch: &Launch<'_>, setting: &str) -> io::Result<Process> {
        let Self { shell, grants, protection, times } = self;
        let mounts = grants.folders.iter().map(|folder| Mount {
            path: &folder.path,
            handle: folder.dir.as_fd(),
            is_writable: folder.is_writable,
        });
        let origins = [&grants.origins[..], &grants.command_origins].concat();
        let is_proxied = !origins.is_empty() && !grants.runs_online && !shell.is_online();
        let proxy = if is_proxied { egress::variables(&origins) } else { Vec::new() };
        let running = times.start();
        let mut process = shell.spawn(&Launch {
            mounts: &mounts.chain(protection.mounts()).collect::<Vec<_>>(),
            hidden: &protection.hidden(),
            network: grants.runs_online,
            port: is_proxied.then_some(egress::PORT),
            variables: &[launch.variables, &proxy].concat(),
            ..*launch
        })?;
        let egress = Egress {
            origins,
            setting: setting.to_owned(),
            remarks: process.remarks(),
            refused: Default::default(),
        };
        let serving = process.listener.take().map(|listener| egress.serve(listener)).transpose()?;
        process.keep_until_end((protection, running, serving));
        Ok(process)
    }
}

/// The sandbox of a program of the operator's, such as an MCP server.
#[derive(Clone)]
pub struct Enclosure {
    shell: Arc<Shell>,
    grants: Grants,
}

impl Enclosure {
    /// It gets its `own` grants, less what the `general` ones deny or protect.
    pub fn new(shell: Arc<Shell>, general: &Grants, own: &Grants) -> Self {
        Self { shell, grants: general.for_needs(&[]).and(own) }
    }

    /// Starts `script`, to speak a protocol on its input and output. `setting` would grant it another origin.
    pub async fn start(
        &self,
        script: &str,
        folder: Option<&Path>,
        variables: &[(OsString, OsString)],
        setting: &str,
    ) -> io::Result<Process> {
        let Self { shell, grants } = self.clone();
        let launch =
            Launch { script, folder, variables, streams: Streams::Protocol, ..Launch::default() };
        Confinement::survey(shell, grants, CommandTimes::default()).await?.spawn(&launch, setting)
    }
}
