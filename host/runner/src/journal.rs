//! The records of a run, and the state that they add up to.
//!
//! Sessions store records as JSON, so a change to their form needs a migration in `sessions.rs`.

use std::sync::Arc;

use forgeguard_core::{Call, Output};
use forgeguard_sandbox::Remembered;
use forgeguard_tools::Ledger;
use serde::{Deserialize, Serialize};

use crate::conversation::{Conversation, Entry, Exchange};

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Record {
    Task {
        text: String,
        /// Where its relative paths start, if it has any granted folder.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        folder: Option<String>,
    },
    /// Calls that have passed the validators.
    Step {
        text: String,
        calls: Vec<Call>,
    },
    /// The call at this place in the step may have its effect from now on.
    Started {
        call: usize,
    },
    Result {
        call: usize,
        output: Output,
    },
    /// The model's words with no call.
    Said {
        text: String,
    },
    Notice {
        text: String,
    },
    /// The last step's failed calls give way to this notice.
    RolledBack {
        text: String,
    },
    Compacted {
        conversation: Conversation,
    },
    Finished {
        output: Output,
    },
    Failed {
        message: String,
    },
}

#[derive(Debug, Clone)]
pub(crate) enum Progress {
    Waiting,
    Started,
    Done(Output),
}

/// A step whose results are not all in.
pub(crate) struct OpenStep {
    text: String,
    pub(crate) calls: Vec<(Call, Progress)>,
}

/// What is to be done next.
#[derive(Default)]
pub(crate) enum Stage {
    /// Nothing, until there is a task.
    #[default]
    Idle,
    Asking,
    Executing(OpenStep),
    /// Deciding what these results mean for the run.
    Concluding(Vec<(Call, Output)>),
    Finished(Output),
}

#[derive(Default)]
pub(crate) struct State {
    pub(crate) stage: Stage,
    pub(crate) task: String,
    pub(crate) folder: Option<String>,
    pub(crate) conversation: Conversation,
    pub(crate) ledger: Arc<Ledger>,
    /// Whether the user has spoken since the last step.
    pub(crate) after_user: bool,
}

impl State {
    /// Applies a stored record, and keeps what a running environment would have kept of it.
    pub(crate) fn replay(&mut self, record: Record, remembered: &mut Remembered) {
        if let Record::Result { output, .. } = &record {
            remembered.learn(output);
        }
        let is_compaction = matches!(record, Record::Compacted { .. });
        self.apply(record);
        if is_compaction {
            self.conversation.report_cuts(remembered);
        }
    }

    pub(crate) fn apply(&mut self, record: Record) {
        match record {
            Record::Task { text, folder } => {
                self.folder = folder;
                self.conversation.push(Entry::Task(text.clone()));
                (self.task, self.after_user, self.stage) = (text, true, Stage::Asking);
            }
            Record::Step { text, calls } => {
                let calls = calls.into_iter().map(|call| (call, Progress::Waiting)).collect();
                self.stage = Stage::Executing(OpenStep { text, calls });
            }
            Record::Started { call } => self.advance(call, Progress::Started),
            Record::Result { call, output } => self.advance(call, Progress::Done(output)),
            Record::Said { text } => self.conversation.push(Entry::Said(text)),
            Record::Notice { text } => self.conversation.push(Entry::Notice(text)),
            Record::RolledBack { text } => {
                self.conversation.drop_last_failures();
                self.conversation.push(Entry::Notice(text));
                self.stage = Stage::Asking;
            }
            Record::Compacted { conversation } => self.conversation = conversation,
            Record::Finished { output } => self.stage = Stage::Finished(output),
            Record::Failed { .. } if matches!(self.stage, Stage::Concluding(_)) => {
                self.stage = Stage::Asking
            }
            Record::Failed { .. } => {}
        }
    }

    /// A step enters the conversation only with all of its results.
    fn advance(&mut self, index: usize, progress: Progress) {
        let Stage::Executing(step) = &mut self.stage else { return };
        if let Some((_, own)) = step.calls.get_mut(index) {
            *own = progress;
        }
        if !step.calls.iter().all(|(_, progress)| matches!(progress, Progress::Done(_))) {
            return;
        }
        let done = |(call, progress)| match progress {
            Progress::Done(output) => Some((call, output)),
            _ => None,
        };
        let results: Vec<_> = step.calls.drain(..).filter_map(done).collect();
        self.ledger.add(std::mem::take(&mut self.after_user), &results);
        let exchange = |(call, output): &(Call, Output)| Exchange {
            call: call.clone(),
            result: output.content.clone(),
            is_error: output.is_error,
            images: output.images().map(str::to_owned).collect(),
            remembered: Remembered::asked_by(output).map(|(key, _)| key.clone()).collect(),
        };
        self.conversation.push(Entry::Step {
            text: std::mem::take(&mut step.text),
            calls: results.iter().map(exchange).collect(),
        });
        self.stage = Stage::Concluding(results);
    }
}
