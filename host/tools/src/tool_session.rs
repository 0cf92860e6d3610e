//! Whoever the tools work for.

use std::fmt;
use std::path::PathBuf;
use std::sync::Arc;

use async_trait::async_trait;
use serde::{Deserialize, Serialize};

use crate::ToolCall;

/// Whoever the tools work for: a person at a terminal, or your own interface. By default nobody is
/// there, so whatever needs a yes is denied.
///
/// Its arguments hold text that a model wrote. Show it as text.
#[async_trait]
#[allow(unused_variables, reason = "the names document the arguments")]
pub trait ToolSession: Send + Sync {
    /// Decides on a call or a command within the grants. A rule of your own may do that.
    async fn approve(&self, proposal: &Proposal) -> Consent {
        Consent::Unasked
    }

    /// Decides on wider grants or a new plugin. Only a person should.
    async fn consent(&self, proposal: &Proposal) -> Consent {
        Consent::Unasked
    }

    /// The user's answer, or `None` if there is none. The future is dropped if the model's time runs out.
    async fn ask(&self, question: &Question) -> Option<String> {
        None
    }

    /// Takes the model's whole plan, each time it changes.
    async fn update_plan(&self, plan: &Plan) {}

    /// The room left in the model's context. A workflow run with a budget knows it itself.
    fn tokens_remaining(&self) -> Option<u64> {
        None
    }

    /// Drop the conversation, all but its task, before you next ask the model. Return false to decline.
    /// A workflow run does this itself.
    async fn new_context(&self) -> bool {
        false
    }
}

#[async_trait]
impl<T: ToolSession + ?Sized> ToolSession for Arc<T> {
    async fn approve(&self, proposal: &Proposal) -> Consent {
        T::approve(self, proposal).await
    }

    async fn consent(&self, proposal: &Proposal) -> Consent {
        T::consent(self, proposal).await
    }

    async fn ask(&self, question: &Question) -> Option<String> {
        T::ask(self, question).await
    }

    async fn update_plan(&self, plan: &Plan) {
        T::update_plan(self, plan).await;
    }

    fn tokens_remaining(&self) -> Option<u64> {
        T::tokens_remaining(self)
    }

    async fn new_context(&self) -> bool {
        T::new_context(self).await
    }
}

/// A session with nobody in it.
pub struct Unattended;

impl ToolSession for Unattended {}

/// The answer to a [`Proposal`].
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Consent {
    /// Yes.
    Given,
    /// No.
    Refused,
    /// No, since there is nobody to ask.
    Unasked,
}

impl From<bool> for Consent {
    fn from(yes: bool) -> Self {
        if yes { Self::Given } else { Self::Refused }
    }
}

/// What a model wants to do. Its `Display` leaves nothing out, and escapes control characters.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
#[allow(missing_docs, reason = "each variant's line explains its fields")]
pub enum Proposal {
    /// Call a tool whose `approval` is `ask`. If the tool can tell, `diff` is what the call would change in the files.
    #[non_exhaustive]
    Call {
        call: ToolCall,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        diff: Option<String>,
    },
    /// Run a command for which the rules say to prompt. It has no folder if it is typed into a shell.
    #[non_exhaustive]
    Command { script: String, folder: Option<PathBuf>, why: String },
    /// Reach these folders, or the network, from now on.
    #[non_exhaustive]
    Permissions { read: Vec<PathBuf>, write: Vec<PathBuf>, network: bool, reason: String },
    /// Install a plugin.
    #[non_exhaustive]
    Plugin { name: String, source: String, sha256: String, reason: String },
}

impl Proposal {
    /// If a yes may stand for the rest of a conversation: a key that is the same for all that it then covers, and
    /// those in words.
    #[doc(hidden)]
    pub fn lasting(&self) -> Option<(String, String)> {
        match self {
            Self::Call { call, .. } => {
                Some((call.name.clone(), format!("every call to {}", call.name)))
            }
            Self::Command { script, folder, .. } => {
                Some((format!("{folder:?} {script}"), "this command".into()))
            }
            _ => None,
        }
    }
}

/// Each line is marked, so that it cannot pass for one of ours.
fn quote(f: &mut fmt::Formatter<'_>, text: &str) -> fmt::Result {
    let visible = |line: &str| line.replace(|c: char| c.is_control() && c != '\t', "\u{fffd}");
    text.split_terminator('\n').try_for_each(|line| write!(f, "\n  | {}", visible(line)))
}

impl fmt::Display for Proposal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Call { call, diff: None } => write!(f, "Call {} {:#}", call.name, call.arguments),
            Self::Call { call, diff: Some(diff) } => {
                write!(f, "Make this change, with {}:", call.name)?;
                quote(f, &diff.replace("\r\n", "\n"))
            }
            Self::Command { script, folder, why } => {
                let place =
                    folder.as_ref().map(|folder| format!(" in {folder:?}")).unwrap_or_default();
                write!(f, "Run this{place} ({}):", why.replace(char::is_control, " "))?;
                quote(f, script)
            }
            Self::Permissions { read, write, network, reason } => {
                f.write_str("Let the tools, from now on:")?;
                read.iter().try_for_each(|folder| write!(f, "\n  read {folder:?}"))?;
                write.iter().try_for_each(|folder| write!(f, "\n  read and write {folder:?}"))?;
                if *network {
                    f.write_str(
                        "\n  reach any public https host, and in shell commands the whole network",
                    )?;
                }
                write!(f, "\nThe model says {reason:?}")
            }
            Self::Plugin { name, source, sha256, reason } => write!(
                f,
                "Install the plugin `{name}` from {source}\n  sha256:{sha256}\n\
                 It gets the general grants that it asks for. The model says {reason:?}"
            ),
        }
    }
}

/// A model's question.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Question {
    /// A title.
    pub header: String,
    /// What is asked.
    pub question: String,
    /// Empty if the answer is free text.
    #[serde(default)]
    pub options: Vec<Choice>,
    /// Whether an answer that is not among the options will do.
    #[serde(default)]
    pub is_other: bool,
    /// Whether the answer should be hidden as it is typed. The model still reads it.
    #[serde(default)]
    pub is_secret: bool,
}

/// One of the answers that a [`Question`] offers.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Choice {
    /// The answer.
    pub label: String,
    /// What it means.
    pub description: String,
}

/// What a model means to do.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Plan {
    /// Why it has changed.
    pub explanation: Option<String>,
    /// In order.
    #[serde(rename = "plan")]
    pub steps: Vec<PlanStep>,
}

/// A step of a [`Plan`].
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct PlanStep {
    /// What is to be done.
    pub step: String,
    /// How far it is.
    pub status: StepStatus,
}

/// How far a [`PlanStep`] is.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
#[allow(missing_docs, reason = "each name says it")]
pub enum StepStatus {
    Pending,
    InProgress,
    Completed,
}
