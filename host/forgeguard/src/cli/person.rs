//! The person at the terminal, as the tools' session.

use std::collections::HashSet;
use std::io::{self, IsTerminal, Write};
use std::sync::Arc;

use async_trait::async_trait;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::termios::{LocalModes, OptionalActions, QueueSelector, tcflush, tcgetattr, tcsetattr};
use tokio::sync::{Mutex, oneshot};

use super::terminal::{excerpt, inert};
use crate::{Consent, Plan, Proposal, Question, StepStatus, ToolSession};

/// How soon a prompt that nobody waits for any more lets go of the terminal.
const POLL_INTERVAL: Timespec = Timespec { tv_sec: 0, tv_nsec: 100_000_000 };

pub(super) struct Terminal {
    says_yes: bool,
    /// What is approved for good. Its lock is the turn to speak.
    always: Mutex<HashSet<String>>,
    reading: Arc<Mutex<()>>,
}

pub(super) fn session(says_yes: bool) -> Arc<Terminal> {
    Arc::new(Terminal { says_yes, always: Mutex::default(), reading: Arc::default() })
}

impl Terminal {
    /// `None` if there is no terminal, or its input has ended.
    async fn prompt(&self, text: String, is_secret: bool) -> Option<String> {
        if !io::stdin().is_terminal() || !io::stderr().is_terminal() {
            return None;
        }
        let (turn, (reply, answer)) =
            (Arc::clone(&self.reading).lock_owned().await, oneshot::channel());
        tokio::task::spawn_blocking(move || {
            let line = read_line(&inert(&text), is_secret, || reply.is_closed());
            drop((reply.send(line), turn));
        });
        answer.await.ok()?.ok()?
    }

    async fn choose(&self, proposal: &Proposal, choices: &str) -> Option<String> {
        Some(
            self.prompt(format!("{proposal}\nAllow this? [{choices}] "), false)
                .await?
                .to_lowercase(),
        )
    }
}

fn consent_in(answer: Option<&str>) -> Consent {
    answer.map_or(Consent::Unasked, |answer| matches!(answer, "y" | "yes").into())
}

#[async_trait]
impl ToolSession for Terminal {
    async fn approve(&self, proposal: &Proposal) -> Consent {
        let Some((key, covered)) = proposal.lasting() else {
            return if self.says_yes { Consent::Given } else { self.consent(proposal).await };
        };
        let mut always = self.always.lock().await;
        if self.says_yes || always.contains(&key) {
            return Consent::Given;
        }
        match self
            .choose(proposal, &format!("y/N, or a to allow {covered} for the rest of this run"))
            .await
            .as_deref()
        {
            Some("a" | "always") => always.insert(key).into(),
            answer => consent_in(answer),
        }
    }

    async fn consent(&self, proposal: &Proposal) -> Consent {
        consent_in(self.choose(proposal, "y/N").await.as_deref())
    }

    async fn ask(&self, question: &Question) -> Option<String> {
        let Question { header, options, is_other, is_secret, .. } = question;
        // Each line is marked, so that a question cannot pass for one of ours.
        let mut text = format!(
            "The model asks ({}):\n  | {}\n",
            excerpt(header),
            question.question.replace('\n', "\n  | ")
        );
        for (number, option) in (1..).zip(options) {
            text += &format!(
                "  {number}. {}: {}\n",
                excerpt(&option.label),
                excerpt(&option.description)
            );
        }
        loop {
            let answer = self.prompt(format!("{text}> "), *is_secret).await?;
            let mut numbered = (1..).zip(options);
            match numbered.find(|(number, option)| {
                answer == format!("{number}") || answer.eq_ignore_ascii_case(&option.label)
            }) {
                Some((_, option)) => return Some(option.label.clone()),
                None if options.is_empty() || *is_other => return Some(answer),
                None => text = format!("Type a number from 1 to {}.\n", options.len()),
            }
        }
    }

    async fn update_plan(&self, plan: &Plan) {
        let steps = plan.steps.iter().map(|step| {
            let mark = match step.status {
                StepStatus::Completed => 'x',
                StepStatus::InProgress => '>',
                _ => ' ',
            };
            format!("[{mark}] {}", step.step)
        });
        for line in plan.explanation.iter().cloned().chain(steps) {
            // A reader that has left is no reason to stop.
            let _ = writeln!(io::stderr(), "{:9}{}", "plan", excerpt(&line));
        }
    }
}

fn read_line(
    prompt: &str,
    is_secret: bool,
    is_abandoned: impl Fn() -> bool,
) -> io::Result<Option<String>> {
    let (input, mut line) = (io::stdin(), Vec::new());
    // What was typed before the question is no answer to it.
    tcflush(&input, QueueSelector::IFlush)?;
    let (usual, mut hidden) = (tcgetattr(&input)?, tcgetattr(&input)?);
    hidden.local_modes.set(LocalModes::ECHO, !is_secret);
    hidden.local_modes.insert(LocalModes::ECHONL);
    tcsetattr(&input, OptionalActions::Now, &hidden)?;
    let mut read = || {
        write!(io::stderr(), "{prompt}")?;
        while !line.ends_with(b"\n") {
            if is_abandoned() {
                return writeln!(io::stderr()).map(|()| None);
            }
            if poll(&mut [PollFd::new(&input, PollFlags::IN)], Some(&POLL_INTERVAL))
                .is_ok_and(|ready| ready > 0)
            {
                let mut buffer = [0; 4096];
                match rustix::io::read(&input, &mut buffer)? {
                    0 => return Ok(None),
                    count => line.extend(&buffer[..count]),
                }
            }
        }
        Ok(Some(String::from_utf8_lossy(&line).trim().to_owned()))
    };
    let answer = read();
    tcsetattr(&input, OptionalActions::Now, &usual)?;
    answer
}
