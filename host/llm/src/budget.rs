//! The memory that requests and replies in flight may take together.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use bytes::Bytes;

use crate::ApiError;

/// A claim must leave this many times its own size free, so that large ones cannot starve small ones.
const ROOM_FOR_SMALLER: usize = 16;
/// No more than this part of the budget is kept for that, and as much again for replies.
const RESERVE_PARTS: usize = 8;

/// A number of bytes that its clones share. The default has no limit.
#[derive(Clone)]
pub struct Budget {
    limit: usize,
    used: Arc<AtomicUsize>,
}

/// A part of a [`Budget`], until this is dropped.
pub struct Claim {
    budget: Budget,
    bytes: usize,
}

/// A claim could not grow.
#[derive(Debug, thiserror::Error)]
#[error(
    "the requests and replies in flight take too much memory; --max-in-flight-mib sets this limit"
)]
pub struct OverBudget;

impl From<OverBudget> for ApiError {
    fn from(error: OverBudget) -> Self {
        Self::busy("overloaded", &error.to_string())
    }
}

impl Default for Budget {
    fn default() -> Self {
        Self::new(usize::MAX)
    }
}

impl Budget {
    /// A budget of `limit` bytes, all of them free.
    pub fn new(limit: usize) -> Self {
        Self { limit, used: Arc::default() }
    }

    /// In bytes.
    pub fn limit(&self) -> usize {
        self.limit
    }

    /// An empty claim.
    pub fn claim(&self) -> Claim {
        Claim { budget: self.clone(), bytes: 0 }
    }

    /// Counts an answer for as long as its client has not taken it.
    pub fn hold(&self, answer: String) -> Bytes {
        let mut claim = self.claim();
        claim.overdraw(answer.len());
        claim.attach(answer)
    }
}

impl Claim {
    /// Grows to `bytes`, and leaves room for the replies to the requests that have been let in.
    pub fn grow_for_request(&mut self, bytes: usize) -> Result<(), OverBudget> {
        self.grow(bytes, self.budget.limit / RESERVE_PARTS)
    }

    /// Grows to `bytes`.
    pub fn grow_for_reply(&mut self, bytes: usize) -> Result<(), OverBudget> {
        self.grow(bytes, 0)
    }

    /// Grows to `bytes` that are in memory already, and returns whether the budget is now exceeded.
    pub fn overdraw(&mut self, bytes: usize) -> bool {
        let more = bytes.saturating_sub(self.bytes);
        self.bytes += more;
        more > 0 && self.budget.used.fetch_add(more, Ordering::Relaxed) + more > self.budget.limit
    }

    /// Lasts for as long as some part of `body` is in use.
    pub fn attach(self, body: impl AsRef<[u8]> + Send + 'static) -> Bytes {
        Bytes::from_owner(Claimed { body, _claim: self })
    }

    fn grow(&mut self, bytes: usize, reserve: usize) -> Result<(), OverBudget> {
        let Some(more @ 1..) = bytes.checked_sub(self.bytes) else { return Ok(()) };
        let Budget { limit, used } = &self.budget;
        let most =
            limit - reserve - bytes.saturating_mul(ROOM_FOR_SMALLER).min(limit / RESERVE_PARTS);
        let add = |used: usize| used.checked_add(more).filter(|&total| total <= most);
        used.fetch_update(Ordering::Relaxed, Ordering::Relaxed, add).map_err(|_| OverBudget)?;
        self.bytes = bytes;
        Ok(())
    }
}

impl Drop for Claim {
    fn drop(&mut self) {
        self.budget.used.fetch_sub(self.bytes, Ordering::Relaxed);
    }
}

struct Claimed<T> {
    body: T,
    _claim: Claim,
}

impl<T: AsRef<[u8]>> AsRef<[u8]> for Claimed<T> {
    fn as_ref(&self) -> &[u8] {
        self.body.as_ref()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn requests(budget: &Budget, bytes: usize) -> Vec<Claim> {
        let admit = || {
            let mut claim = budget.claim();
            claim.grow_for_request(bytes).ok().map(|()| claim)
        };
        std::iter::from_fn(admit).collect()
    }

    #[test]
    fn large_requests_leave_room_for_small_ones_and_those_for_replies() {
        let budget = Budget::new(8000);
        let (large, small) = (requests(&budget, 1000), requests(&budget, 10));
        assert_eq!((large.len(), small.len()), (6, 84));
        assert!(budget.claim().grow_for_reply(50).is_ok());
        assert!(budget.claim().grow_for_reply(500).is_err());
    }

    #[test]
    fn an_answer_counts_until_its_last_part_is_dropped() {
        let budget = Budget::new(8000);
        let part = budget.hold("x".repeat(9000)).slice(..1);
        assert!(requests(&budget, 1).is_empty());
        drop(part);
        assert_eq!(requests(&budget, 1000).len(), 6);
    }
}
