//! The dashboard and the evaluation's report, in a real browser.

mod browser;
mod dashboard;
mod report;

/// It must stay text wherever it stands.
const MARKUP: &str = r#"<img src=x onerror="document.title=1"><script>document.title=1</script>"#;
