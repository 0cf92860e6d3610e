//! What validators may ask about earlier calls. It is kept apart from the conversation, so compaction
//! loses none of it.

use std::collections::{BTreeSet, HashSet, VecDeque};
use std::hash::BuildHasher;
use std::sync::{Mutex, MutexGuard, PoisonError};

use forgeguard_core::{Arguments, Call, History, Output, PastCall, Step};
use serde_json::Value;

const RECENT_STEPS: usize = 64;

#[derive(Default)]
/// The calls so far.
pub struct Ledger(Mutex<Books>);

#[derive(Default)]
struct Books {
    recent: VecDeque<Step>,
    /// A hash of each question to which the answer is yes. Its key is random, so no model can aim
    /// for a collision.
    successes: HashSet<u64>,
    tools: BTreeSet<String>,
}

impl Ledger {
    /// Records a step.
    pub fn add(&self, after_user: bool, calls: &[(Call, Output)]) {
        let Books { recent, successes, tools } = &mut *self.books();
        for (call, output) in calls {
            // To have looked for a file in vain is to have looked before creating it.
            if output.is_error && !output.is("absent") {
                continue;
            }
            let all: Value = serde_json::from_str(&call.arguments).unwrap_or_default();
            let each = all
                .as_object()
                .into_iter()
                .flatten()
                .map(|(key, value)| Arguments::Including(key, value));
            for question in each.chain((!output.is_error).then_some(Arguments::Any)) {
                successes.insert(successes.hasher().hash_one((&*call.name, question)));
            }
            tools.extend((!output.is_error).then(|| call.name.clone()));
        }
        let past = |(call, output): &(Call, Output)| PastCall {
            call: call.clone(),
            result: Some(output.content.clone()),
            succeeded: !output.is_error,
        };
        recent.drain(..recent.len().saturating_sub(RECENT_STEPS - 1));
        recent.push_back(Step { after_user, calls: calls.iter().map(past).collect() });
    }

    /// The tools that have succeeded, by name.
    pub fn tools(&self) -> Vec<String> {
        self.books().tools.iter().cloned().collect()
    }

    fn books(&self) -> MutexGuard<'_, Books> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl History for Ledger {
    fn steps(&self, last: Option<usize>) -> Vec<Step> {
        let recent = &self.books().recent;
        recent
            .iter()
            .skip(recent.len().saturating_sub(last.unwrap_or(usize::MAX)))
            .cloned()
            .collect()
    }

    fn has_succeeded(&self, tool: &str, wanted: Arguments<'_>) -> bool {
        let successes = &self.books().successes;
        successes.contains(&successes.hasher().hash_one((tool, wanted)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_last_64_steps_are_kept_and_every_success() {
        let ledger = Ledger::default();
        for step in 0..65 {
            let call = Call { name: step.to_string(), ..Call::default() };
            ledger.add(false, &[(call, Output::text("ok"))]);
        }
        let steps = ledger.steps(None);
        assert_eq!((steps.len(), &*steps[0].calls[0].call.name), (64, "1"));
        assert!(ledger.has_succeeded("0", Arguments::Any));
    }
}
