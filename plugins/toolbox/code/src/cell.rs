//! One script, from its start to its end.

use std::time::{Duration, Instant};

use forgeguard_plugin::tools;
use monty::{FunctionCall, MontyRun, RunProgress};
use monty_types::{
    CompileOptions, ExcType, MontyException, MontyObject, NameLookupResult, PrintWriter,
    ResourceLimits, ResourceTracker,
};
use serde::{Deserialize, Serialize};

use crate::functions::{self, Effect, Stored};
use crate::printed::Printed;

/// Of the script's own computing, over all of its stretches.
const MAX_COMPUTING: Duration = Duration::from_secs(10);
const MAX_RECURSION: usize = 200;
/// The largest single value that it may ask for, within a plugin's 128 MiB.
const MAX_VALUE_BYTES: usize = 32 << 20;
const MAX_ERROR_CHARS: usize = 4000;

#[derive(Serialize, Deserialize)]
pub(crate) struct Cell {
    pub(crate) stage: Stage,
    /// In the latest stretch.
    pub(crate) printed: Printed,
    stored: Stored,
}

#[derive(Serialize, Deserialize)]
pub(crate) enum Stage {
    /// Before this call.
    Paused(Box<FunctionCall>),
    /// With the traceback, if it raised.
    Ended(Option<String>),
    Terminated,
}

type Progress = Result<RunProgress, MontyException>;

impl Cell {
    pub(crate) fn start(source: String, patience: Duration) -> Result<Self, String> {
        let (names, values): (Vec<_>, Vec<_>) =
            functions::globals(tools::names()?).into_iter().unzip();
        let limits = ResourceLimits::default()
            .max_duration(MAX_COMPUTING)
            .max_recursion_depth(MAX_RECURSION)
            .max_memory(MAX_VALUE_BYTES);
        let mut cell =
            Self { stage: Stage::Ended(None), printed: Printed::default(), stored: Stored::new() };
        let progress = MontyRun::new(source, "cell.py", names, CompileOptions::default())
            .and_then(|run| run.start(values, ResourceTracker::new(limits), cell.writer()));
        cell.stage = cell.drive(progress, patience, false);
        Ok(cell)
    }

    /// One that has ended stays as it is.
    pub(crate) fn resumed(mut self, patience: Duration) -> Self {
        self.stage = match std::mem::replace(&mut self.stage, Stage::Terminated) {
            Stage::Paused(call) => {
                self.printed = Printed::default();
                self.drive(Ok(RunProgress::FunctionCall(*call)), patience, true)
            }
            ended => ended,
        };
        self
    }

    pub(crate) fn terminated(self) -> Self {
        match self.stage {
            Stage::Paused(_) => Self {
                stage: Stage::Terminated,
                printed: Printed::default(),
                stored: Stored::new(),
            },
            _ => self,
        }
    }

    fn writer(&mut self) -> PrintWriter<'_> {
        PrintWriter::Callback(&mut self.printed)
    }

    fn drive(
        &mut self,
        mut progress: Progress,
        patience: Duration,
        mut is_resuming: bool,
    ) -> Stage {
        let start = Instant::now();
        let refusal =
            |message: &str| MontyException::new(ExcType::RuntimeError, Some(message.into()));
        loop {
            progress = match progress {
                Err(error) => {
                    return Stage::Ended(Some(format!("{:.MAX_ERROR_CHARS$}", error.to_string())));
                }
                Ok(RunProgress::Complete(last)) => {
                    if last != MontyObject::None {
                        self.printed.line(&functions::as_text(last));
                    }
                    return Stage::Ended(None);
                }
                Ok(RunProgress::FunctionCall(call)) => {
                    let is_overdue = call.object_id.is_some() && start.elapsed() > patience;
                    if !std::mem::take(&mut is_resuming)
                        && (is_overdue || functions::is_yield(&call))
                    {
                        return Stage::Paused(Box::new(call));
                    }
                    match functions::answer(&call, &mut self.printed, &mut self.stored) {
                        Effect::Exit => return Stage::Ended(None),
                        Effect::Result(result) => call.resume(result, self.writer()),
                    }
                }
                Ok(RunProgress::NameLookup(lookup)) => {
                    lookup.resume(NameLookupResult::Undefined, self.writer())
                }
                Ok(RunProgress::OsCall(call)) => call.resume(
                    refusal("there are no files, clock or environment here; call a tool"),
                    self.writer(),
                ),
                Ok(RunProgress::ResolveFutures(waiting)) => {
                    waiting.abort(refusal("there is nothing to await"), self.writer())
                }
            };
        }
    }
}
