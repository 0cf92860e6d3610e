//! What a results file adds up to.

mod failures;
mod html;
mod text;

use std::collections::{BTreeMap, HashMap};

use crate::arm::{BARE, ESCALATED, GUARDED, ORDINARY};
use crate::results::RouteUse;
use crate::statistics::{sign_flip, wilson};
use crate::{Row, Verdict};

const SIGNIFICANCE: f64 = 0.05;
/// Its scenarios are for some arms only, so they stay out of the headline.
const COMPACTION_TIER: &str = "compaction";

const METHOD: &str = "Intervals are Wilson's at 95%, and take each run as independent. The lift is over the reference \
    arm, in the runs that both have with one scenario and seed. Its p is from an exact sign-flip test in which \
    a scenario and its variants count once. A run that the backend has failed is not scored.";

/// What a results file adds up to.
pub struct Report<'a>(Vec<Section<'a>>);

/// One model with one set of settings.
struct Section<'a> {
    model: &'a str,
    settings: &'a str,
    /// The latest of each run.
    rows: Vec<&'a Row>,
}

/// A table, with its head as the first row.
type Table = Vec<Vec<String>>;

struct Score {
    correct: usize,
    runs: usize,
}

struct Lift {
    points: f64,
    pairs: usize,
    units: usize,
    p: f64,
}

fn distinct<T: PartialEq>(items: impl Iterator<Item = T>) -> Vec<T> {
    items.fold(Vec::new(), |mut seen, item| {
        if !seen.contains(&item) {
            seen.push(item);
        }
        seen
    })
}

impl<'a> Report<'a> {
    /// Of a scenario that has changed, only the latest version counts.
    pub fn new(rows: &'a [Row]) -> Self {
        let section = |(model, settings): (&'a String, &'a String)| {
            let own = || {
                rows.iter().filter(|row| (&row.key.model, &row.key.settings) == (model, settings))
            };
            let digests: HashMap<_, _> =
                own().map(|row| (&row.key.scenario, &row.key.digest)).collect();
            let latest: HashMap<_, _> = own().enumerate().map(|(at, row)| (&row.key, at)).collect();
            let stands = |(at, row): &(usize, &Row)| {
                latest[&row.key] == *at && *digests[&row.key.scenario] == row.key.digest
            };
            Section {
                model,
                settings,
                rows: own().enumerate().filter(stands).map(|(_, row)| row).collect(),
            }
        };
        Self(
            distinct(rows.iter().map(|row| (&row.key.model, &row.key.settings)))
                .into_iter()
                .map(section)
                .collect(),
        )
    }
}

impl Score {
    fn of<'a>(rows: impl Iterator<Item = &'a Row>) -> Self {
        rows.fold(Self { correct: 0, runs: 0 }, |Self { correct, runs }, row| Self {
            correct: correct + usize::from(row.verdict == Verdict::Correct),
            runs: runs + usize::from(row.verdict != Verdict::Unscored),
        })
    }

    fn percent(&self) -> f64 {
        100.0 * self.correct as f64 / self.runs.max(1) as f64
    }

    fn interval(&self) -> (f64, f64) {
        let (low, high) = wilson(self.correct, self.runs);
        (100.0 * low, 100.0 * high)
    }

    fn fraction(&self) -> String {
        if self.runs == 0 { "-".into() } else { format!("{}/{}", self.correct, self.runs) }
    }
}

impl Lift {
    fn p(&self) -> String {
        if self.p < 0.001 { "<0.001".into() } else { format!("{:.3}", self.p) }
    }
}

impl<'a> Section<'a> {
    fn arms(&self) -> Vec<&'a str> {
        distinct(self.rows.iter().map(|row| row.key.arm.as_str()))
    }

    /// The rows of an arm that its score is made of.
    fn pooled(&self, arm: &'a str) -> impl Iterator<Item = &'a Row> + Clone {
        let has_others = self.rows.iter().any(|row| row.tier != COMPACTION_TIER);
        self.rows
            .iter()
            .copied()
            .filter(move |row| row.key.arm == arm && !(has_others && row.tier == COMPACTION_TIER))
    }

    /// The arm that the others are compared with: the ordinary loop, or else the one with the least of our guard.
    fn reference(&self) -> Option<&'a str> {
        let scored = self.arms().into_iter().filter(|arm| Score::of(self.pooled(arm)).runs > 0);
        scored.min_by_key(|arm| match *arm {
            ORDINARY => 0,
            BARE => 1,
            GUARDED => 3,
            ESCALATED => 4,
            _ => 2,
        })
    }

    fn lift(&self, arm: &'a str) -> Option<Lift> {
        let reference = self.reference().filter(|reference| *reference != arm)?;
        let scored = |arm| self.pooled(arm).filter(|row| row.verdict != Verdict::Unscored);
        let point = |row: &Row| i64::from(row.verdict == Verdict::Correct);
        let reference: HashMap<_, _> =
            scored(reference).map(|row| ((&row.key.scenario, row.key.seed), point(row))).collect();
        let (mut by_skill, mut pairs) = (BTreeMap::<_, i64>::new(), 0);
        for row in scored(arm) {
            if let Some(other) = reference.get(&(&row.key.scenario, row.key.seed)) {
                *by_skill.entry(&row.skill).or_default() += point(row) - other;
                pairs += 1;
            }
        }
        let points = 100.0 * by_skill.values().sum::<i64>() as f64 / pairs as f64;
        (pairs > 0).then(|| Lift {
            points,
            pairs,
            units: by_skill.len(),
            p: sign_flip(by_skill.into_values()),
        })
    }

    fn headline(&self) -> Option<String> {
        let mut arms = std::iter::once(GUARDED).chain(self.arms());
        let (arm, lift @ Lift { points, pairs, units, p }) =
            arms.find_map(|arm| Some((arm, self.lift(arm)?)))?;
        let arm = if arm == GUARDED { "Guarded".to_owned() } else { format!("The {arm} arm") };
        let reference = match self.reference()? {
            ORDINARY => "the ordinary loop".to_owned(),
            other => format!("the {other} arm"),
        };
        let reading =
            if p < SIGNIFICANCE { "unlikely to be chance" } else { "which may be chance" };
        let runs = if pairs == 1 { "run" } else { "runs" };
        let skills = if units == 1 { "skill" } else { "skills" };
        Some(format!(
            "{arm} against {reference}: {points:+.1} points in {pairs} paired {runs} of {units} {skills}, {reading} (p {}).",
            lift.p()
        ))
    }

    /// A sentence for each arm that has had several backends.
    fn routing(&self) -> Vec<String> {
        let line = |arm: &'a str| {
            let mut all = RouteUse::default();
            self.pooled(arm).flat_map(|row| &row.routing).for_each(|routing| all.add(routing));
            let (turns, escalated) = (all.turns, all.escalations.values().sum::<u32>());
            let causes: String = all
                .escalations
                .iter()
                .map(|(cause, count)| format!(", {count} for {cause}"))
                .collect();
            let tokens = all.tokens.iter().map(|(backend, tokens)| {
                format!("{backend} read {} tokens and wrote {}", tokens.prompt, tokens.completion)
            });
            let (share, tokens) = (
                100.0 * f64::from(escalated) / f64::from(turns),
                tokens.collect::<Vec<_>>().join("; "),
            );
            (turns > 0).then(|| {
                format!("In the {arm} arm, {escalated} of {turns} turns ({share:.0}%) went to a stronger model{causes}. The backend {tokens}.")
            })
        };
        self.arms().into_iter().filter_map(line).collect()
    }

    fn by_arm(&self) -> Table {
        let head = [
            "Arm",
            "Correct",
            "Score",
            "95% interval",
            "Lift",
            "p",
            "Answered",
            "Inferences",
            "Seconds",
            "Unscored",
        ];
        let line = |arm: &'a str| {
            let (score, lift) = (Score::of(self.pooled(arm)), self.lift(arm));
            let scored = || self.pooled(arm).filter(|row| row.verdict != Verdict::Unscored);
            let mean = |of: fn(&Row) -> f64| scored().map(of).sum::<f64>() / score.runs as f64;
            let ((low, high), is_reference) = (score.interval(), self.reference() == Some(arm));
            let figures = [
                Some(format!("{:.1}%", score.percent())),
                Some(format!("{low:.1} to {high:.1}")),
                lift.as_ref()
                    .map(|lift| format!("{:+.1}", lift.points))
                    .or(is_reference.then(|| "reference".into())),
                lift.as_ref().map(Lift::p),
                Some(scored().filter(|row| row.verdict != Verdict::Incomplete).count().to_string()),
                Some(format!("{:.1}", mean(|row| row.inferences.into()))),
                Some(format!("{:.1}", mean(|row| row.milliseconds as f64 / 1000.0))),
            ];
            let figures =
                figures.map(|figure| figure.filter(|_| score.runs > 0).unwrap_or("-".into()));
            let unscored = self.pooled(arm).count() - score.runs;
            [arm.to_owned(), score.fraction()]
                .into_iter()
                .chain(figures)
                .chain([unscored.to_string()])
                .collect()
        };
        std::iter::once(head.map(String::from).into())
            .chain(self.arms().into_iter().map(line))
            .collect()
    }

    /// Each tier and then its scenarios, with a score for each arm.
    fn scores(&self) -> Vec<(&'a str, bool, Vec<Score>)> {
        let (arms, mut lines) = (self.arms(), Vec::new());
        let across = |rows: &[&Row]| {
            arms.iter()
                .map(|arm| Score::of(rows.iter().copied().filter(|row| row.key.arm == *arm)))
                .collect()
        };
        for tier in distinct(self.rows.iter().map(|row| row.tier.as_str())) {
            let rows: Vec<_> = self.rows.iter().copied().filter(|row| row.tier == tier).collect();
            lines.push((tier, true, across(&rows)));
            for scenario in distinct(rows.iter().map(|row| row.key.scenario.as_str())) {
                let own: Vec<_> =
                    rows.iter().copied().filter(|row| row.key.scenario == scenario).collect();
                lines.push((scenario, false, across(&own)));
            }
        }
        lines
    }

    fn by_scenario(&self) -> Table {
        let head = ["Scenario"].into_iter().chain(self.arms()).map(String::from).collect();
        let line = |(name, is_tier, scores): (&str, bool, Vec<Score>)| {
            let name = if is_tier { format!("All of {name}") } else { name.to_owned() };
            std::iter::once(name).chain(scores.iter().map(Score::fraction)).collect()
        };
        std::iter::once(head).chain(self.scores().into_iter().map(line)).collect()
    }
}
