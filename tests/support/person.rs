//! Who the tools work for: a scripted session, or a real terminal.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex};

use forgeguard::{Consent, Plan, Proposal, Question, ToolSession, async_trait};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::process::{Child, Command};

use super::proxy::PATIENCE;

/// Gives its verdicts in order, and then says no.
#[derive(Clone, Default)]
pub(crate) struct Person {
    verdicts: Arc<Mutex<VecDeque<bool>>>,
    heard: Arc<Mutex<Vec<String>>>,
}

impl Person {
    pub(crate) fn saying(verdicts: impl IntoIterator<Item = bool>) -> Self {
        Self { verdicts: Arc::new(Mutex::new(verdicts.into_iter().collect())), ..Self::default() }
    }

    pub(crate) fn heard(&self) -> Vec<String> {
        self.heard.lock().unwrap().clone()
    }
}

#[async_trait]
impl ToolSession for Person {
    async fn approve(&self, proposal: &Proposal) -> Consent {
        self.consent(proposal).await
    }

    async fn consent(&self, proposal: &Proposal) -> Consent {
        self.heard.lock().unwrap().push(proposal.to_string());
        self.verdicts.lock().unwrap().pop_front().unwrap_or(false).into()
    }

    async fn ask(&self, question: &Question) -> Option<String> {
        Some(format!("Yes to {}", question.question))
    }

    async fn update_plan(&self, plan: &Plan) {
        self.heard
            .lock()
            .unwrap()
            .extend(plan.steps.iter().map(|step| format!("{}: {:?}", step.step, step.status)));
    }

    fn tokens_remaining(&self) -> Option<u64> {
        Some(77)
    }
}

/// The binary on a terminal.
pub(crate) struct Terminal {
    pty: pty_process::Pty,
    screen: String,
    child: Child,
}

impl Terminal {
    pub(crate) fn start(mut command: Command) -> Self {
        let (pty, theirs) = pty_process::open().unwrap();
        let end = || std::os::fd::AsFd::as_fd(&theirs).try_clone_to_owned().unwrap();
        let child = command.stdin(end()).stdout(end()).stderr(end()).spawn().unwrap();
        Self { pty, screen: String::new(), child }
    }

    /// Returns what was shown up to there.
    pub(crate) async fn shows(&mut self, text: &str) -> String {
        while !self.screen.contains(text) {
            let mut buffer = [0; 4096];
            let count = tokio::time::timeout(PATIENCE, self.pty.read(&mut buffer))
                .await
                .unwrap()
                .unwrap_or(0);
            assert!(count > 0, "{text:?} is not in: {}", self.screen);
            self.screen += &String::from_utf8_lossy(&buffer[..count]);
        }
        self.screen.drain(..self.screen.find(text).unwrap() + text.len()).collect()
    }

    pub(crate) async fn ends(mut self) {
        assert!(self.child.wait().await.unwrap().success());
    }

    pub(crate) async fn enter(&mut self, line: &str) {
        self.pty.write_all(format!("{line}\n").as_bytes()).await.unwrap();
    }
}
