//! Turns a refused reply into the messages of a retry. The wording is the plugins'.

use std::sync::Arc;

use serde_json::{Value, json};

use crate::{Action, Call, Chain, Message, Problem, Reply, Report, Request, Source};

/// A small model can act on only a few problems at a time.
const MAX_PROBLEMS: usize = 8;

/// The text of the first nudge that has one, and that nudge's name.
pub(crate) async fn render<'a>(
    chain: &'a Chain,
    kind: &str,
    data: &Value,
    request: &Arc<Request>,
    report: &mut Report,
) -> Option<(&'a str, String)> {
    let data = data.to_string();
    for entry in &chain.nudges {
        match entry.plugin.render(kind, &data, request).await.map(|answer| answer.value) {
            Ok(Some(text)) => return Some((&entry.about().name, text)),
            Ok(None) => {}
            Err(fault) => entry.record_fault(fault, report),
        }
    }
    None
}

/// A reply that will not be delivered, and why.
pub(crate) struct Refusal<'a> {
    pub(crate) reply: &'a Reply,
    /// Its calls, as the validators have repaired them.
    pub(crate) calls: &'a [Call],
    pub(crate) problems: &'a [Problem],
}

impl Refusal<'_> {
    /// The reply and the answer to it. Native calls each get a result, as the APIs demand. Calls
    /// written as text go back as written, so the backend's prompt cache still matches.
    pub(crate) async fn messages(
        &self,
        chain: &Chain,
        request: &Arc<Request>,
        report: &mut Report,
    ) -> Vec<Message> {
        let Reply { content, reasoning, provider_data, .. } = self.reply.clone();
        let mut messages =
            vec![Message { reasoning, provider_data, ..Message::new(Source::Model, content) }];
        if self.reply.calls.is_empty() {
            messages
                .push(Message::new(Source::Guard, self.nudge(None, chain, request, report).await));
            return messages;
        }
        messages[0].calls = self.calls.iter().map(replayable).collect();
        for call in self.calls {
            let nudge = self.nudge(Some(call), chain, request, report).await;
            messages.push(Message {
                call_id: Some(call.id.clone()),
                ..Message::new(Source::Guard, nudge)
            });
        }
        messages
    }

    async fn nudge(
        &self,
        call: Option<&Call>,
        chain: &Chain,
        request: &Arc<Request>,
        report: &mut Report,
    ) -> String {
        let is_anothers = |problem: &Problem| match (call, problem.call_id()) {
            (Some(call), Some(id)) => {
                id != call.id && self.calls.iter().any(|other| other.id == id)
            }
            _ => false,
        };
        let problems = self.problems.iter().filter(|problem| !is_anothers(problem));
        let answers: Vec<_> = problems
            .clone()
            .filter(|problem| problem.is_answer())
            .map(|answer| &*answer.message)
            .collect();
        if !answers.is_empty() {
            return answers.join("\n");
        }
        let data =
            json!({"problems": problems.take(MAX_PROBLEMS).collect::<Vec<_>>(), "call": call});
        if let Some((plugin, text)) = render(chain, "retry", &data, request, report).await {
            report.record(plugin, Action::Nudged(text.clone()));
            return text;
        }
        let messages = self.problems.iter().take(MAX_PROBLEMS).map(|problem| &*problem.message);
        messages.collect::<Vec<_>>().join("\n")
    }
}

/// Backends parse the arguments of past calls to fill in their template, and fail on broken ones.
fn replayable(call: &Call) -> Call {
    match crate::json::parse_object(&call.arguments) {
        Ok(_) => call.clone(),
        Err(_) => Call { arguments: "{}".to_owned(), ..call.clone() },
    }
}
