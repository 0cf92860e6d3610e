//! The report as one page, with no script and nothing to fetch.

mod failures;

use maud::{DOCTYPE, Markup, PreEscaped, html};

use super::{METHOD, Report, Score, Section};
use crate::arm::GUARDED;

const STYLE: &str = include_str!("report.css");
const POLICY: &str = "default-src 'none'; style-src 'unsafe-inline'";

impl Report<'_> {
    /// A whole page.
    pub fn html(&self) -> String {
        let page = html! {
            (DOCTYPE)
            html lang="en" {
                head {
                    meta charset="utf-8";
                    meta name="viewport" content="width=device-width, initial-scale=1";
                    meta http-equiv="Content-Security-Policy" content=(POLICY);
                    title { "forgeguard evaluation" }
                    style { (PreEscaped(STYLE)) }
                }
                body {
                    h1 { "forgeguard evaluation" }
                    @for (number, section) in self.0.iter().enumerate() { (section.html(number)) }
                    footer { (METHOD) }
                }
            }
        };
        page.into_string()
    }
}

impl Section<'_> {
    /// `number` keeps its anchors apart from those of the other sections.
    fn html(&self, number: usize) -> Markup {
        let (arms, by_arm, scores, failed) =
            (self.arms(), self.by_arm(), self.scores(), self.failures());
        let anchor = |at: usize| format!("failures-{number}-{at}");
        let failures_of = |scenario: &str, is_tier: bool| -> Vec<_> {
            failed.iter().filter(|failure| !is_tier && failure.scenario == scenario).collect()
        };
        html! {
            section {
                h2 { (self.model) }
                p.muted { (self.settings) }
                @if let Some(headline) = self.headline() { p.headline { (headline) } }
                h3 { "Correct runs, with 95% intervals" }
                .chart {
                    @for &arm in &arms { (bar(arm, &Score::of(self.pooled(arm)))) }
                    .axis { @for mark in [0, 25, 50, 75, 100] { span { (mark) } } }
                }
                table.arms {
                    thead { tr { @for cell in &by_arm[0] { th { (cell) } } } }
                    tbody { @for row in &by_arm[1..] { tr {
                        th { (name(&row[0])) }
                        @for (label, cell) in by_arm[0].iter().zip(row).skip(1) { td data-label=(label) { (cell) } }
                    } } }
                }
                @for line in self.routing() { p { (line) } }
                h3 { "By scenario" }
                table.heat {
                    thead { tr { th { "Scenario" } @for arm in &arms { th { (name(arm)) } } } }
                    tbody { @for (at, &(scenario, is_tier, ref scores)) in scores.iter().enumerate() {
                        tr.tier[is_tier] {
                            th {
                                @if failures_of(scenario, is_tier).is_empty() { (name(scenario)) }
                                @else { a href={ "#" (anchor(at)) } { (name(scenario)) } }
                            }
                            @for (arm, score) in arms.iter().zip(scores) {
                                td data-label=(arm) style=(format!("--share: {:.0}%", score.percent())) { (score.fraction()) }
                            }
                        }
                    } }
                }
                @if !failed.is_empty() { h3 { "Why runs failed" } }
                @for (at, &(scenario, is_tier, _)) in scores.iter().enumerate() {
                    (failures::failures(&anchor(at), &failures_of(scenario, is_tier)))
                }
            }
        }
    }
}

/// If it is too long for a line, it breaks between its words.
fn name(name: &str) -> Markup {
    html! { @for word in name.split_inclusive(['_', '/']) { (word) wbr; } }
}

fn bar(arm: &str, score: &Score) -> Markup {
    let (percent, (low, high)) = (score.percent(), score.interval());
    html! {
        span.name { (name(arm)) }
        .track role="img" aria-label=(format!("{arm}: {} correct, {low:.0}% to {high:.0}%", score.fraction())) {
            @if score.runs > 0 {
                .bar.guarded[arm == GUARDED] style=(format!("width: {percent:.1}%")) {}
                .interval style=(format!("left: {low:.1}%; width: {:.1}%", high - low)) {}
            }
        }
        b { @if score.runs > 0 { (format!("{percent:.0}%")) } @else { "-" } }
    }
}
