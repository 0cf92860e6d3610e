//! Drives Chromium. Any error in the page, and any request that leaves it, fails the test.

use std::process::Stdio;
use std::time::{Duration, Instant};

use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader, Lines};
use tokio::process::{ChildStdin, ChildStdout, Command};

const DRIVER: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../tests/pages/browser.py");
const SCREENSHOTS: &str = concat!(env!("CARGO_TARGET_TMPDIR"), "/screenshots");
/// Only turns a hang into a failure.
const PATIENCE: Duration = Duration::from_secs(120);
pub(super) const PHONE: u32 = 380;

/// Its driver closes the browser when the input ends.
pub(super) struct Page {
    url: String,
    input: ChildStdin,
    output: Lines<BufReader<ChildStdout>>,
}

impl Page {
    pub(super) async fn open(url: String) -> Self {
        let mut python = Command::new("python3");
        let driver = python.arg(DRIVER).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn();
        let tokio::process::Child { stdin, stdout, .. } = driver.unwrap();
        let output = BufReader::new(stdout.unwrap()).lines();
        let mut page = Self { url: url.clone(), input: stdin.unwrap(), output };
        page.call("goto", json!({"url": url})).await;
        page
    }

    /// Calls a method of Playwright's `Page`.
    pub(super) async fn call(&mut self, method: &str, arguments: Value) -> Value {
        let line = format!("{}\n", json!([method, arguments]));
        self.input.write_all(line.as_bytes()).await.unwrap();
        let answer = self.output.next_line().await.unwrap();
        let mut answer: Value =
            serde_json::from_str(&answer.unwrap_or_else(|| panic!("failed: {line}"))).unwrap();
        assert_eq!(answer["faults"], json!([]));
        for url in answer["fetched"].as_array().unwrap().iter().map(|url| url.as_str().unwrap()) {
            assert!(url.starts_with(&self.url) || url.starts_with("data:"), "{url}");
        }
        answer["result"].take()
    }

    pub(super) async fn click(&mut self, selector: &str) {
        self.call("click", json!({"selector": selector})).await;
    }

    pub(super) async fn evaluate(&mut self, expression: &str) -> Value {
        self.call("evaluate", json!({"expression": expression})).await
    }

    /// What a person can read in each element that matches, with single blanks.
    pub(super) async fn texts(&mut self, selector: &str) -> Vec<String> {
        let expression =
            "all => all.filter(one => one.checkVisibility()).map(one => one.innerText)";
        let arguments = json!({"selector": selector, "expression": expression});
        let texts: Vec<String> =
            serde_json::from_value(self.call("eval_on_selector_all", arguments).await).unwrap();
        texts.iter().map(|text| text.split_whitespace().collect::<Vec<_>>().join(" ")).collect()
    }

    /// Waits until `part` can be read there.
    pub(super) async fn sees(&mut self, selector: &str, part: &str) {
        let start = Instant::now();
        loop {
            let texts = self.texts(selector).await;
            if texts.iter().any(|text| text.contains(part)) {
                return;
            }
            assert!(start.elapsed() < PATIENCE, "{part:?} is not in {selector}: {texts:?}");
            tokio::time::sleep(Duration::from_millis(50)).await;
        }
    }

    pub(super) async fn resize(&mut self, width: u32) {
        let size = json!({"viewport_size": {"width": width, "height": 900}});
        self.call("set_viewport_size", size).await;
    }

    /// Checks that it fits and follows the colour scheme, on a desktop and on a phone, and takes screenshots.
    pub(super) async fn look(&mut self, name: &str) {
        for scheme in ["light", "dark"] {
            self.call("emulate_media", json!({"color_scheme": scheme})).await;
            let red = "Number(getComputedStyle(document.body).backgroundColor.match(/\\d+/)[0])";
            assert_eq!(self.evaluate(red).await.as_u64() < Some(128), scheme == "dark");
            for (size, width) in [("phone", PHONE), ("desktop", 1200)] {
                self.resize(width).await;
                let path = format!("{SCREENSHOTS}/{name}-{scheme}-{size}.png");
                self.call("screenshot", json!({"path": path, "full_page": true})).await;
                assert_eq!(self.evaluate("document.documentElement.scrollWidth").await, width);
            }
        }
    }

    /// Checks that no text has become markup.
    pub(super) async fn has_only_its_own_markup(&mut self) {
        let found = "[document.images.length, document.title.startsWith('forgeguard')]";
        assert_eq!(self.evaluate(found).await, json!([0, true]));
    }
}
