//! What validators may ask about earlier calls.

use std::collections::{BTreeSet, HashSet, VecDeque};
use std::hash::BuildHasher;
use std::sync::Arc;

use serde_json::Value;

use super::{Conversation, PastCall, Step, steps};
use crate::{Call, Message, Output, Source, json};

const RECENT_STEPS: usize = 64;

/// The calls that have run, for a conversation whose messages are compacted or belong to someone else.
#[derive(Clone, Default)]
pub struct CallLog {
    recent: VecDeque<Arc<Step>>,
    /// A hash of each tool that has succeeded, alone and with each of its arguments. The hasher's key is random, so
    /// no model can aim for a collision.
    successes: HashSet<u64>,
    tools: BTreeSet<String>,
    is_kept_elsewhere: bool,
}

impl CallLog {
    /// The log of a worker. Its caller judges the order of calls, so here every call counts as having succeeded.
    pub fn kept_elsewhere() -> Self {
        Self { is_kept_elsewhere: true, ..Self::default() }
    }
}

impl Conversation {
    /// An empty conversation that learns of calls from [`Self::log_step`], and not from its messages.
    pub fn with_call_log(log: CallLog) -> Self {
        Self { call_log: Some(log.into()), ..Self::default() }
    }

    /// Adds a step to the call log.
    pub fn log_step(&mut self, after_user: bool, results: &[(Call, Output)]) {
        let CallLog { recent, successes, tools, .. } =
            Arc::make_mut(self.call_log.get_or_insert_default());
        // An `absent` error still meets a prerequisite on its arguments, so a new file can be read and then written.
        for (call, output) in
            results.iter().filter(|(_, output)| !output.is_error || output.is("absent"))
        {
            let arguments: Value = serde_json::from_str(&call.arguments).unwrap_or_default();
            let each = arguments
                .as_object()
                .into_iter()
                .flatten()
                .map(|(key, value)| Some((&**key, value)));
            for argument in each.chain((!output.is_error).then_some(None)) {
                successes.insert(successes.hasher().hash_one((&*call.name, argument)));
            }
            tools.extend((!output.is_error).then(|| call.name.clone()));
        }
        let past = |(call, output): &(Call, Output)| PastCall {
            call: call.clone(),
            result: Some(output.content.clone()),
            succeeded: !output.is_error,
        };
        recent.drain(..recent.len().saturating_sub(RECENT_STEPS - 1));
        recent.push_back(Step { after_user, calls: results.iter().map(past).collect() }.into());
    }

    /// The names of the tools that have succeeded, according to the call log.
    pub fn logged_tools(&self) -> Vec<String> {
        self.call_log.iter().flat_map(|log| &log.tools).cloned().collect()
    }

    /// The `last` steps, or all of them, oldest first. A call log has only the latest 64.
    pub fn steps(&self, last: Option<usize>) -> Vec<Step> {
        let Some(log) = &self.call_log else { return steps::find(self.messages().rev(), last) };
        let older = log.recent.len().saturating_sub(last.unwrap_or(usize::MAX));
        log.recent.iter().skip(older).map(|step| Step::clone(step)).collect()
    }

    /// The calls of the `last` steps, newest first. No result is read for them.
    pub(crate) fn latest_calls(&self, last: usize) -> Box<dyn Iterator<Item = &Call> + '_> {
        let Some(log) = &self.call_log else {
            let makes_calls = |message: &&Message| {
                message.source != Source::User && message.call_id.is_none() && message.is_step()
            };
            let steps = self.outlines().rev().filter(makes_calls);
            return Box::new(steps.take(last).flat_map(|message| &message.calls));
        };
        let steps = log.recent.iter().rev().take(last);
        Box::new(steps.flat_map(|step| &step.calls).map(|past| &past.call))
    }

    /// Whether a call to `tool` has ever succeeded, with this value for this argument if one is given.
    pub fn has_succeeded(&self, tool: &str, argument: Option<(&str, &Value)>) -> bool {
        if let Some(log) = &self.call_log {
            let hash = log.successes.hasher().hash_one((tool, argument));
            return log.is_kept_elsewhere || log.successes.contains(&hash);
        }
        let has_argument = |call: &Call| {
            let all = || json::parse::<Value>(&call.arguments).unwrap_or_default();
            argument.is_none_or(|(key, value)| all().get(key) == Some(value))
        };
        let mut calls = self.steps(None).into_iter().flat_map(|step| step.calls);
        calls.any(|past| past.succeeded && past.call.name == tool && has_argument(&past.call))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_last_64_steps_are_kept_and_every_success() {
        let mut conversation = Conversation::default();
        for step in 0..65 {
            let call = Call { name: step.to_string(), ..Call::default() };
            conversation.log_step(false, &[(call, Output::text("ok"))]);
        }
        let steps = conversation.steps(None);
        assert_eq!((steps.len(), &*steps[0].calls[0].call.name), (64, "1"));
        assert!(conversation.has_succeeded("0", None));
    }
}
