//! Why runs have failed.

use super::{Section, distinct};
use crate::{Row, Verdict};

/// The runs of one scenario and arm that have failed in the same way.
pub(super) struct Failure<'a> {
    pub(super) scenario: &'a str,
    pub(super) arm: &'a str,
    pub(super) verdict: Verdict,
    pub(super) cause: &'a str,
    pub(super) rows: Vec<&'a Row>,
}

impl<'a> Section<'a> {
    /// The commonest first.
    pub(super) fn failures(&self) -> Vec<Failure<'a>> {
        let failed = || self.rows.iter().copied().filter(|row| row.verdict != Verdict::Correct);
        let kind = |row: &'a Row| {
            // Further lines are advice for the author of a workflow.
            let cause = row.cause.as_deref().and_then(|cause| cause.lines().next());
            (
                &*row.key.scenario,
                &*row.key.arm,
                row.verdict,
                cause.unwrap_or("no cause is recorded"),
            )
        };
        let failure = |own @ (scenario, arm, verdict, cause)| {
            let rows = failed().filter(|row| kind(row) == own).collect();
            Failure { scenario, arm, verdict, cause, rows }
        };
        let mut failures: Vec<_> = distinct(failed().map(kind)).into_iter().map(failure).collect();
        failures.sort_by_key(|failure| std::cmp::Reverse(failure.rows.len()));
        failures
    }
}

impl std::fmt::Display for Failure<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let Self { scenario, arm, verdict, cause, rows } = self;
        write!(f, "{scenario}, {arm}, {} {}: {cause}", rows.len(), verdict.name())
    }
}
