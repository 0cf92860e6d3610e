//! Runs the calls of a step.

use forgeguard_core::{Call, Output};
use forgeguard_tools::{CallScope, Error, ToolCall, ToolEntry};
use futures_util::future::join_all;

use super::driver::Driver;
use super::tracking::may_change_files;
use crate::Event;
use crate::backoff::delays;
use crate::journal::{Progress, Record, Stage};

const MAX_PARALLEL_CALLS: usize = 8;

/// A call with no result yet, and its place in the step.
struct Due {
    index: usize,
    call: Call,
    has_started: bool,
}

impl Driver<'_> {
    fn due(&self) -> Vec<Due> {
        let Stage::Executing(step) = &self.state.stage else { return Vec::new() };
        let due = step
            .calls
            .iter()
            .enumerate()
            .filter(|(_, (_, progress))| !matches!(progress, Progress::Done(_)));
        due.map(|(index, (call, progress))| Due {
            index,
            call: call.clone(),
            has_started: matches!(progress, Progress::Started),
        })
        .collect()
    }

    fn is(&self, call: &Call, flag: &str) -> bool {
        self.plan.index.get(&call.name).is_some_and(|tool| tool.spec.is(flag))
    }

    /// What keeps the call at `index` from counting on the earlier ones of its step.
    fn earlier_failed_or_running(&self, index: usize) -> Option<String> {
        let Stage::Executing(step) = &self.state.stage else { return None };
        step.calls[..index].iter().find_map(|(call, progress)| {
            let Progress::Done(output) = progress else { return None };
            let is_unfinished = output.is("unfinished");
            let state = if is_unfinished { "is still running" } else { "failed" };
            (output.is_error || is_unfinished)
                .then(|| format!("the call to `{}` before it {state}", call.name))
        })
    }

    /// Closes the calls of an earlier task.
    pub(super) async fn abandon_calls(&mut self) -> Result<(), Error> {
        for Due { index, has_started, .. } in self.due() {
            self.record(Record::Result { call: index, output: interrupted(has_started) }).await?;
        }
        Ok(())
    }

    /// Leaves only those calls of a resumed step that are safe to run, and pass today's validators.
    pub(super) async fn review_calls(&mut self) -> Result<(), Error> {
        let scope = self.scope();
        for Due { index, call, has_started } in self.due() {
            let output = match has_started && !self.is(&call, "idempotent") {
                true => interrupted(true),
                false => match scope.for_call().vet(&call).await {
                    Ok(vetted) if vetted == call => continue,
                    Ok(_) => interrupted(has_started),
                    Err(refusal) => refusal,
                },
            };
            (self.observer)(&Event::ToolFinished {
                call: ToolCall::of(&call),
                output: output.clone(),
            });
            self.record(Record::Result { call: index, output }).await?;
        }
        Ok(())
    }

    /// In order, except that neighbours which are all parallel-safe run together. After a failure only
    /// read-only calls run, since the others may count on what did not happen.
    pub(super) async fn execute_calls(&mut self) -> Result<(), Error> {
        let (due, scope) = (self.due(), self.scope());
        let groups = due.chunk_by(|a, b| {
            self.is(&a.call, "parallel-safe") && self.is(&b.call, "parallel-safe")
        });
        let groups: Vec<_> = groups.flat_map(|group| group.chunks(MAX_PARALLEL_CALLS)).collect();
        for group in groups {
            let running: Vec<_> = group.iter().map(|due| self.execute(due, &scope)).collect();
            let mut tools = group.iter().filter_map(|due| self.plan.index.get(&due.call.name));
            let changing = if tools.any(may_change_files) { group.len() } else { 0 };
            for result in self.tracked(changing, join_all(running)).await? {
                self.state.apply(result?);
            }
        }
        Ok(())
    }

    async fn execute(
        &self,
        Due { index, call, .. }: &Due,
        scope: &CallScope,
    ) -> Result<Record, Error> {
        (self.observer)(&Event::ToolStarted { call: ToolCall::of(call) });
        let scope = &scope.for_call();
        let approved =
            match self.earlier_failed_or_running(*index).filter(|_| !self.is(call, "read-only")) {
                Some(cause) => Err(scope.skip(call, &cause)),
                None => scope.approved(call).await,
            };
        let output = match approved {
            Ok(tool) => {
                self.store(&Record::Started { call: *index }).await?;
                self.with_retries(call, tool, scope).await
            }
            Err(refusal) => refusal,
        };
        let record = Record::Result { call: *index, output: output.clone() };
        self.store(&record).await?;
        (self.observer)(&Event::ToolFinished { call: ToolCall::of(call), output });
        Ok(record)
    }

    async fn with_retries(&self, call: &Call, tool: &ToolEntry, scope: &CallScope) -> Output {
        let recovery = &self.workflow.recovery;
        let mut delays = delays(recovery.backoff_ms, recovery.tool_retries);
        loop {
            let output = scope.execute(call, tool).await;
            let is_safe = self.is(call, "idempotent") || output.is("no-effect");
            let class = output.error_class().filter(|class| {
                is_safe && recovery.retryable_errors.iter().any(|listed| listed == class)
            });
            let Some((class, delay)) = class.zip(delays.next()) else {
                return output;
            };
            (self.observer)(&Event::retrying(Some(&call.name), class, delay));
            tokio::time::sleep(delay).await;
        }
    }
}

fn interrupted(has_started: bool) -> Output {
    let message = match has_started {
        true => {
            "The run was interrupted during this call, which may have had its effect. Check before you repeat it."
        }
        false => "The run was interrupted, and this call was not made.",
    };
    Output::error("interrupted", message)
}
