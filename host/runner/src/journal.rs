//! The records of a run, and the state that they add up to.
//!
//! Sessions store records as JSON, so a change to their form needs a migration in `sessions.rs`.

mod snapshot;

use forgeguard_core::{Attachment, Call, Conversation, Message, Meta, Output, Source};
use forgeguard_sandbox::Remembered;
use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Record {
    Task {
        text: String,
        /// Where its relative paths start, if it has any granted folder.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        folder: Option<String>,
        /// The command that must pass before it may finish.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        verify: Option<String>,
    },
    /// Calls that have passed the validators.
    Step {
        text: String,
        calls: Vec<Call>,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        reasoning: Option<Reasoning>,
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
        #[serde(with = "snapshot")]
        conversation: Conversation,
    },
    Finished {
        output: Output,
    },
    Failed {
        message: String,
    },
}

/// What the backend must get back with a step.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub(crate) struct Reasoning {
    text: String,
    provider_data: Meta,
}

impl Reasoning {
    /// `None` if the backend has set nothing apart, and so may not take any reasoning either.
    pub(crate) fn new(text: String, provider_data: Meta) -> Option<Self> {
        (!provider_data.is_empty()).then_some(Self { text, provider_data })
    }
}

fn reply(text: String, calls: Vec<Call>, reasoning: Option<Reasoning>) -> Message {
    let Reasoning { text: reasoning, provider_data } = reasoning.unwrap_or_default();
    Message { reasoning, provider_data, ..Message::model(text, calls) }
}

/// How far a call of the open step is.
#[derive(Debug, Clone)]
pub(crate) enum Progress {
    Waiting,
    Started,
    Done(Output),
}

/// A step whose results are not all in.
pub(crate) struct OpenStep {
    reply: Message,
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
    /// Counts from 1.
    pub(crate) task_number: u32,
    pub(crate) folder: Option<String>,
    pub(crate) verify: Option<String>,
    pub(crate) conversation: Conversation,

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
            self.report_cuts(remembered);
        }
    }

    /// Tells `remembered` of each result that compaction has cut, once.
    pub(crate) fn report_cuts(&mut self, remembered: &mut Remembered) {
        self.conversation
            .take_keys_of_cut_results()
            .iter()
            .for_each(|key| remembered.mark_shortened(key));
    }

    pub(crate) fn apply(&mut self, record: Record) {
        match record {
            Record::Task { text, folder, verify } => {
                self.verify = verify;
                (self.folder, self.task_number) = (folder, self.task_number + 1);
                self.conversation.push(Message::new(Source::User, &text));
                (self.task, self.after_user, self.stage) = (text, true, Stage::Asking);
            }
            Record::Step { text, calls, reasoning } => {
                let reply = reply(text, calls.clone(), reasoning);
                let calls = calls.into_iter().map(|call| (call, Progress::Waiting)).collect();
                self.stage = Stage::Executing(OpenStep { reply, calls });
            }
            Record::Started { call } => self.advance(call, Progress::Started),
            Record::Result { call, output } => self.advance(call, Progress::Done(output)),
            Record::Said { text } => self.conversation.push(Message::new(Source::Model, text)),
            Record::Notice { text } => {
                self.conversation.push(Message::new(Source::Guard, text));
                self.stage = Stage::Asking;
            }
            Record::RolledBack { text } => {
                self.conversation.drop_last_failures();
                self.conversation.push(Message::new(Source::Guard, text));
                self.stage = Stage::Asking;
            }
            Record::Compacted { conversation } => self.conversation.set_messages(conversation),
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
        self.conversation.log_step(std::mem::take(&mut self.after_user), &results);
        self.conversation.push(std::mem::take(&mut step.reply));
        for (call, output) in &results {
            self.conversation.push(Message {
                attachments: output.images().map(|url| Attachment::Image(url.to_owned())).collect(),
                remembered: Remembered::asked_by(output).map(|(key, _)| key.clone()).collect(),
                ..Message::result(&call.id, &output.content, output.is_error)
            });
        }
        self.stage = Stage::Concluding(results);
    }
}
