//! The report as one page, with no script and nothing to fetch.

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
                    @for section in &self.0 { (section.html()) }
                    footer { (METHOD) }
                }
            }
        };
        page.into_string()
    }
}

impl Section<'_> {
    fn html(&self) -> Markup {
        let (arms, by_arm) = (self.arms(), self.by_arm());
        html! {
            section {
                h2 { (self.model) }
                p.muted { (self.settings) }
                @if let Some(headline) = self.headline() { p.headline { (headline) } }
                h3 { "Correct runs, with 95% intervals" }
                .chart {
                    @for &arm in &arms { (bar(arm, &Score::of(self.pooled(arm)))) }
                    span {} .axis { @for mark in [0, 25, 50, 75, 100] { span { (mark) } } } span {}
                }
                .scrolls { table {
                    thead { tr { @for cell in &by_arm[0] { th { (cell) } } } }
                    tbody { @for row in &by_arm[1..] { tr { @for cell in row { td { (cell) } } } } }
                } }
                @for line in self.routing() { p { (line) } }
                h3 { "By scenario" }
                .scrolls { table.heat {
                    thead { tr { th { "Scenario" } @for arm in &arms { th { (arm) } } } }
                    tbody { @for (name, is_tier, scores) in self.scores() {
                        tr.tier[is_tier] {
                            td { (name) }
                            @for score in scores { td style=(format!("--share: {:.0}%", score.percent())) { (score.fraction()) } }
                        }
                    } }
                } }
            }
        }
    }
}

fn bar(arm: &str, score: &Score) -> Markup {
    let (percent, (low, high)) = (score.percent(), score.interval());
    html! {
        span { (arm) }
        .track role="img" aria-label=(format!("{arm}: {} correct, {low:.0}% to {high:.0}%", score.fraction())) {
            @if score.runs > 0 {
                .bar.guarded[arm == GUARDED] style=(format!("width: {percent:.1}%")) {}
                .interval style=(format!("left: {low:.1}%; width: {:.1}%", high - low)) {}
            }
        }
        b { @if score.runs > 0 { (format!("{percent:.0}%")) } @else { "-" } }
    }
}
