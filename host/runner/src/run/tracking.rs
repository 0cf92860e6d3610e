//! Has a session keep what the run's calls change in the files.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Weak};
use std::time::Duration;

use forgeguard_sandbox::{Grants, PluginState};
use forgeguard_tools::{Consent, Error, ToolEntry, Toolbox};

use crate::changes::Tracker;
use crate::sessions::{Session, off_thread};

/// A rule answers sooner, and a person later.
const INSTANT: Duration = Duration::from_millis(20);

pub(super) fn may_change_files(tool: &ToolEntry) -> bool {
    !tool.spec.is("read-only") && tool.plugin().is_none_or(|plugin| plugin.may_write())
}

/// Tells the session's tracker when one task is at work.
pub(super) struct Tracking {
    session: Session,
    task: u32,
    grants: Grants,
    /// It must not keep the run's commands alive.
    plugin_state: Weak<PluginState>,
    running_calls: AtomicUsize,
}

impl Tracking {
    /// Warns first, if the grants are past the limits.
    pub(super) async fn start(
        session: Session,
        task: u32,
        toolbox: &Toolbox,
        plugin_state: &Arc<PluginState>,
    ) -> Result<Self, Error> {
        let grants = toolbox.limits.all_grants.clone();
        let checked = grants.clone();
        off_thread(move || {
            Tracker::check_limits(&checked);
            Ok(())
        })
        .await?;
        Ok(Self {
            session,
            task,
            grants,
            plugin_state: Arc::downgrade(plugin_state),
            running_calls: 0.into(),
        })
    }

    /// What changes while these `calls` go on, or a command that they have left running, is the task's doing.
    pub(super) async fn during<T>(
        &self,
        calls: usize,
        work: impl Future<Output = T>,
    ) -> Result<T, Error> {
        self.look(true).await?;
        self.running_calls.store(calls, Ordering::Relaxed);
        let result = work.await;
        self.running_calls.store(0, Ordering::Relaxed);
        self.look(false).await.map(|()| result)
    }

    /// What changes while the only call waits for a person is that person's doing.
    pub(super) async fn paused_for(&self, decision: impl Future<Output = Consent>) -> Consent {
        let mut decision = std::pin::pin!(decision);
        if self.running_calls.load(Ordering::Relaxed) != 1 {
            return decision.await;
        }
        if let Ok(consent) = tokio::time::timeout(INSTANT, &mut decision).await {
            return consent;
        }
        let (paused, consent) = (self.look(false).await, decision.await);
        // A call whose changes could not be kept is not made.
        paused.and(self.look(true).await).map_or(Consent::Refused, |()| consent)
    }

    async fn look(&self, is_calling: bool) -> Result<(), Error> {
        let Some(state) = self.plugin_state.upgrade() else { return Ok(()) };
        let (task, grants) = (self.task, self.grants.clone().and(&state.granted()));
        let acts = is_calling || state.has_running_processes();
        self.session.track(move |tracker| tracker.look(task, &grants, acts)).await
    }
}
