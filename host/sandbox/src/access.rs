//! What one call may reach, and what it was denied.

use std::path::Path;
use std::sync::{Arc, Mutex, PoisonError};

use forgeguard_core::Need;
use forgeguard_shell::Shell;

use crate::guest_log::one_line;
use crate::{Grants, PluginState, Secrets};

const MAX_DENIALS: usize = 8;
const MAX_RESOURCE_BYTES: usize = 512;

/// `None` if no plugin may run commands. The error says why none can be confined.
pub type ShellSetup = Option<Result<Arc<Shell>, String>>;

/// A plugin's grants and secrets, which are fixed when it loads.
#[derive(Clone, Default)]
pub(crate) struct Authority {
    pub(crate) plugin: String,
    /// The kinds of general grant that would reach it.
    pub(crate) needs: Vec<Need>,
    /// Whether they come from its imports, most of which a language's runtime has and never calls.
    pub(crate) are_needs_guessed: bool,
    pub(crate) grants: Grants,
    pub(crate) secrets: Arc<Secrets>,
    pub(crate) shell: ShellSetup,
}

impl Authority {
    /// With what a person has granted there.
    pub(crate) fn widened_by(&self, state: &PluginState) -> Self {
        let mut authority = self.clone();
        authority.grants = authority.grants.and(&state.granted().for_needs(&self.needs));
        authority
    }

    /// Why its tools cannot work, if one of its needs is not met.
    pub(crate) fn lack(&self) -> Option<String> {
        let flag = self
            .needs
            .iter()
            .filter(|_| !self.are_needs_guessed)
            .find_map(|&need| self.grants.missing(need));
        let broken = self
            .shell
            .as_ref()
            .and_then(|shell| shell.as_ref().err())
            .filter(|_| self.grants.may_run);
        flag.map(|flag| format!("needs {flag}")).or(broken.cloned())
    }
}

#[derive(Clone)]
pub(crate) struct Access {
    pub(crate) authority: Arc<Authority>,
    /// `None` where no result could carry them, and they are logged.
    denials: Option<Arc<Mutex<Vec<String>>>>,
    /// If there is one, no file is changed, and it gets the diff of each change instead.
    pub(crate) preview: Option<Arc<Mutex<String>>>,
}

impl Access {
    pub(crate) fn logged(authority: &Arc<Authority>) -> Self {
        Self { authority: Arc::clone(authority), denials: None, preview: None }
    }

    pub(crate) fn recorded(authority: &Arc<Authority>) -> Self {
        Self { authority: Arc::clone(authority), denials: Some(Arc::default()), preview: None }
    }

    /// It reaches nothing but files, and only to read them.
    pub(crate) fn previewing(mut authority: Authority, preview: &Arc<Mutex<String>>) -> Self {
        authority.needs.retain(|need| [Need::Read, Need::Write].contains(need));
        authority.grants = authority.grants.for_needs(&[Need::Write]);
        Self { preview: Some(Arc::clone(preview)), ..Self::recorded(&Arc::new(authority)) }
    }

    pub(crate) fn take_denials(&self) -> Vec<String> {
        let take = |denials: &Arc<Mutex<_>>| {
            std::mem::take(&mut *denials.lock().unwrap_or_else(PoisonError::into_inner))
        };
        self.denials.as_ref().map(take).unwrap_or_default()
    }

    /// Refuses a plugin that has not declared `need`.
    pub(crate) fn require(&self, need: Need) -> Result<(), String> {
        let Authority { plugin, needs, .. } = &*self.authority;
        if needs.contains(&need) {
            return Ok(());
        }
        Err(self.record(format!("plugin `{plugin}` has not declared the need `{}`.", need.name())))
    }

    /// Records and returns the message for a `resource` that `grant` would allow.
    pub(crate) fn deny(&self, need: Need, resource: &str, grant: &str) -> String {
        let Authority { plugin, needs, .. } = &*self.authority;
        let kind = need.name();
        let verb = if need == Need::Net { "reach" } else { kind };
        let [resource, grant] = [resource, grant].map(|text| one_line(text, MAX_RESOURCE_BYTES));

        let flag = if need.is_among(needs) {
            format!("pass --allow-{kind} {grant:?}, or ")
        } else {
            String::new()
        };
        self.record(format!(
            "plugin `{plugin}` may not {verb} {resource}. To allow it, the user must {flag}\
             add `allow_{kind} = [{grant:?}]` under [plugins.{plugin}]."
        ))
    }

    /// Records and returns the message for a path that no grant makes writable.
    pub(crate) fn refuse_protected(&self, path: &Path, cause: &str) -> String {
        self.record(format!("{path:?} is read-only, because {cause}. Only the user can change it."))
    }

    /// Refuses `path`, which is absolute, if the operator has denied it. Whether it exists is not said.
    pub(crate) fn refuse_denied(&self, path: &Path) -> Result<(), String> {
        match self.authority.grants.denied.covers(path) {
            true => {
                Err(self.record("The user has put that path out of reach, with `--deny`.".into()))
            }
            false => Ok(()),
        }
    }

    /// Records a denial, and returns it.
    pub(crate) fn record(&self, message: String) -> String {
        match &self.denials {
            None => tracing::warn!("{message}"),
            Some(denials) => {
                let mut denials = denials.lock().unwrap_or_else(PoisonError::into_inner);
                if denials.len() < MAX_DENIALS && !denials.contains(&message) {
                    denials.push(message.clone());
                }
            }
        }
        message
    }
}
