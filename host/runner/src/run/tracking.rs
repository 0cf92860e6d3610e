//! Has a session keep what the run's calls change in the files.

use forgeguard_core::ToolSpec;
use forgeguard_sandbox::Grants;
use forgeguard_tools::Error;

use super::driver::Driver;
use crate::changes::Tracker;

pub(super) fn may_change_files(tool: &ToolSpec) -> bool {
    !tool.is("read-only") && tool.answer_argument().is_none()
}

impl Driver<'_> {
    fn grants(&self) -> Grants {
        self.runner.toolbox.limits.all_grants.clone().and(&self.environment.plugin_state.granted())
    }

    pub(super) async fn check_undo_limits(&self) -> Result<(), Error> {
        let Some(session) =
            self.session.as_ref().filter(|_| self.plan.index.set.specs().any(may_change_files))
        else {
            return Ok(());
        };
        let grants = self.grants();
        session
            .track(move |_| {
                Tracker::check_limits(&grants);
                Ok(())
            })
            .await
    }

    /// What changes while `work` goes on, or a command that it has left running, is the task's doing.
    pub(super) async fn tracked<T>(&self, work: impl Future<Output = T>) -> Result<T, Error> {
        self.look(true).await?;
        let result = work.await;
        self.look(self.environment.plugin_state.has_running_processes()).await?;
        Ok(result)
    }

    async fn look(&self, acts: bool) -> Result<(), Error> {
        let Some(session) = &self.session else { return Ok(()) };
        let (task, grants) = (self.state.task_number, self.grants());
        session.track(move |tracker| tracker.look(task, &grants, acts)).await
    }
}
