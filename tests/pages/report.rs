//! The evaluation's report as a page.

use serde_json::json;

use super::MARKUP;
use super::browser::{PHONE, Page};
use crate::runner::eval::{ONE, answer, evaluate, has_sailed, sailing};
use crate::support::{Backend, Setup, Step};

const STORED: &str = include_str!("../fixtures/stored/eval-results-1.jsonl");
/// The words of the tables and the chart that are cut off, or broken over two lines.
const MANGLED: &str = r"[...document.querySelectorAll('th, td, h4, .chart .name')].flatMap(cell => {
    const texts = document.createTreeWalker(cell, NodeFilter.SHOW_TEXT), found = [];
    while (texts.nextNode()) for (const word of texts.currentNode.data.matchAll(/[^\s-]+/g)) {
        const range = new Range();
        range.setStart(texts.currentNode, word.index);
        range.setEnd(texts.currentNode, word.index + word[0].length);
        const boxes = [...range.getClientRects()];
        const edge = Math.min(innerWidth, cell.getBoundingClientRect().right + 1);
        if (boxes.length > 1 || boxes.some(box => box.right > edge)) found.push(word[0]);
    }
    return found;
})";

async fn open(setup: &Setup) -> Page {
    assert_eq!(setup.run("eval --report --html report.html").await.0, 0);
    Page::open(format!("file://{}", setup.path("report.html").display())).await
}

/// A model that writes its first call as text, which only a guard can read.
async fn sloppy() -> Backend {
    let backend = Backend::start().await;
    backend.model(|seen| match (has_sailed(seen), seen.json["seed"].as_u64()) {
        (false, Some(1)) => sailing(),
        (false, _) => Step::text(
            r#"<tool_call>{"name": "get_sailing", "arguments": {"destination": "Varnholm"}}</tool_call>"#,
        ),
        (true, _) => answer(),
    });
    backend
}

#[tokio::test]
#[ignore = "needs Chromium and the playwright package"]
async fn a_failed_run_shows_its_cause_and_its_conversation() {
    let (setup, backend) = (Setup::new(), Backend::start().await);
    let wrong = Step::call("answer", json!({"berth": 7, "free_seats": 7}));
    backend.model(move |seen| match seen.messages().len() {
        2 => Step::call("sail", json!({"to": MARKUP})),
        _ if has_sailed(seen) => wrong.clone(),
        _ => sailing(),
    });
    evaluate(&setup, &backend, ONE).await;
    let mut page = open(&setup).await;
    page.click(".heat a").await;
    assert_eq!(page.texts(":target").await, ["basic_2step_stateful"]);
    for arm in ["ordinary", "guarded"] {
        let failure = format!(".failure:has(> summary b:text('{arm}'))");
        page.sees(&failure, "1 run wrong the answer's `free_seats` is wrong").await;
        page.click(&format!("{failure} > summary")).await;
        for part in ["Varnholm", "sail({\"to\":\"<img src=x", "43 seats free", "\"free_seats\":7"] {
            page.sees(&format!("{failure} .conversation"), part).await;
        }
    }
    page.sees(".conversation", "There is no tool named `sail`.").await;
    page.sees(".conversation", "call-check rejected unknown-tool").await;
    page.click("text=The calls of a correct run").await;
    page.sees(".failure", "\"free_seats\":43").await;
    page.has_only_its_own_markup().await;
    page.look("report-failures").await;
}

#[tokio::test]
#[ignore = "needs Chromium and the playwright package"]
async fn a_backends_500_costs_no_arm_its_run() {
    let (setup, backend, mut requests) = (Setup::new(), Backend::start().await, 0);
    backend.model(move |seen| {
        requests += 1;
        match requests % 3 {
            1 => Step::refusal(500, "oops"),
            _ if has_sailed(seen) => answer(),
            _ => sailing(),
        }
    });
    evaluate(&setup, &backend, &format!("{ONE} --arms bare,ordinary,guarded")).await;
    let mut page = open(&setup).await;
    assert_eq!(page.texts(".arms [data-label=Correct]").await, ["1/1"; 3]);
    assert_eq!(page.texts(".arms [data-label=Unscored]").await, ["0"; 3]);
}

#[tokio::test]
#[ignore = "needs Chromium and the playwright package"]
async fn with_no_ordinary_arm_the_lift_is_over_another() {
    let setup = Setup::new();
    evaluate(&setup, &sloppy().await, "--only basic_2step --runs 2 --arms guarded,bare").await;
    let mut page = open(&setup).await;
    page.sees(".headline", "Guarded against the bare arm: +50.0 points in 2 paired runs").await;
    assert_eq!(page.texts(".arms [data-label=Lift]").await, ["+50.0", "reference"]);
}

#[tokio::test]
#[ignore = "needs Chromium and the playwright package"]
async fn at_any_width_no_figure_is_cut_off_and_no_word_is_broken() {
    let setup = Setup::new();
    let arms = "ordinary,guarded,no_rescue,no_nudge,no_steps,no_recovery,no_compact,bare";
    evaluate(&setup, &sloppy().await, &format!("--only basic_2step* --runs 2 --arms {arms}")).await;
    let longest =
        setup.read("eval-results.jsonl").replace("basic_2step_", "data_gap_recovery_extended_");
    let setup = setup.file("eval-results.jsonl", longest);
    let mut page = open(&setup).await;
    for width in [320, PHONE, 700, 900, 1200] {
        page.resize(width).await;
        page.sees(".arms [data-label=Lift]", "+50.0").await;
        assert_eq!(page.evaluate(MANGLED).await, json!([]), "at {width}");
    }
    page.look("report-all-arms").await;
}

#[tokio::test]
#[ignore = "needs Chromium and the playwright package"]
async fn stored_results_have_their_chart_and_their_causes() {
    let setup = Setup::new().file("eval-results.jsonl", STORED);
    let mut page = open(&setup).await;
    assert_eq!(page.texts("h2").await, ["<img src=x>|7B"]);
    let bar = "document.querySelector('[aria-label=\"guarded: 3/4 correct, 30% to 95%\"] .bar')";
    let share = format!("Math.round(100 * {bar}.offsetWidth / {bar}.parentNode.clientWidth)");
    assert_eq!(page.evaluate(&share).await, 75);
    page.click(".failure > summary").await;
    page.sees(".failure", "made up for this sample Seed 2 The results file has no conversation")
        .await;
    page.look("report").await;
}
