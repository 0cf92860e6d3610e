//! All that the dashboard keeps for one caller.

use std::collections::VecDeque;

use serde::Serialize;

use super::record::{End, Record, Summary};
use super::totals::Totals;
use super::unix_ms;

const MAX_REQUESTS: usize = 200;

#[derive(Default, Serialize)]
pub(super) struct Ledger {
    /// The latest first. Their ids have no gaps.
    requests: VecDeque<Record>,
    pub(super) totals: Totals,
}

impl Ledger {
    /// Returns the request's id.
    pub(super) fn begin(&mut self, model: &str) -> u64 {
        let id = self.requests.front().map_or(1, |latest| latest.id + 1);
        self.requests.truncate(MAX_REQUESTS - 1);
        self.requests.push_front(Record::running(id, model));
        self.totals.running += 1;
        id
    }

    /// A request counts even if it has outlasted its place in the list.
    pub(super) fn finish(&mut self, id: u64, end: &End<'_>, summary: Summary) {
        self.totals.running -= 1;
        self.totals.add(end, unix_ms());
        if let Some(request) = self.find(id) {
            (request.outcome, request.summary) = (end.outcome(), Some(summary));
        }
    }

    pub(super) fn find(&mut self, id: u64) -> Option<&mut Record> {
        let at = self.requests.front()?.id.checked_sub(id)?;
        self.requests.get_mut(at.try_into().ok()?)
    }
}
