//! Runs the calls of a step.

use std::sync::Arc;

use forgeguard_core::{Call, Output, ToolSpec, Turn};
use futures_util::future::join_all;

use super::driver::Driver;
use crate::backoff::delays;
use crate::journal::{Progress, Record, Stage};
use crate::toolbox::Callee;
use crate::{Error, Event, ToolCall};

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

    fn tool(&self, call: &Call) -> Option<&(ToolSpec, Callee)> {
        self.plan.tools.iter().find(|(spec, _)| spec.name == call.name)
    }

    fn is(&self, call: &Call, flag: &str) -> bool {
        self.tool(call).is_some_and(|(spec, _)| spec.is(flag))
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
        let turn = Arc::new(self.turn());
        for Due { index, call, has_started } in self.due() {
            let output = match has_started && !self.is(&call, "idempotent") {
                true => interrupted(true),
                false => match self.runner.vet(&call, &turn, &self.ids).await {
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

    /// In order, except that neighbours which are all parallel-safe run together.
    pub(super) async fn execute_calls(&mut self) -> Result<(), Error> {
        let (due, turn) = (self.due(), Arc::new(self.turn()));
        let groups = due.chunk_by(|a, b| {
            self.is(&a.call, "parallel-safe") && self.is(&b.call, "parallel-safe")
        });
        let groups: Vec<_> = groups.flat_map(|group| group.chunks(MAX_PARALLEL_CALLS)).collect();
        for group in groups {
            let running: Vec<_> = group.iter().map(|due| self.execute(due, &turn)).collect();
            for result in join_all(running).await {
                self.state.apply(result?);
            }
        }
        Ok(())
    }

    async fn execute(
        &self,
        Due { index, call, .. }: &Due,
        turn: &Arc<Turn>,
    ) -> Result<Record, Error> {
        (self.observer)(&Event::ToolStarted { call: ToolCall::of(call) });
        let output = match self.tool(call) {
            None => Output::error("invalid", format!("There is no tool named `{}`.", call.name)),
            Some((_, callee)) => match self.runner.toolbox.refusal(call, callee, &self.ids).await {
                Some(refusal) => refusal,
                None => {
                    self.store(&Record::Started { call: *index }).await?;
                    self.with_retries(call, callee, turn).await
                }
            },
        };
        let record = Record::Result { call: *index, output: output.clone() };
        self.store(&record).await?;
        (self.observer)(&Event::ToolFinished { call: ToolCall::of(call), output });
        Ok(record)
    }

    async fn with_retries(&self, call: &Call, callee: &Callee, turn: &Arc<Turn>) -> Output {
        let recovery = &self.workflow.recovery;
        let mut delays = delays(recovery.backoff_ms, recovery.tool_retries);
        loop {
            let output = self.runner.toolbox.execute(call, callee, turn, &self.ids).await;
            let is_safe = self.is(call, "idempotent")
                || output.meta.get("no-effect").is_some_and(|set| *set == true);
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
