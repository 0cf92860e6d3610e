//! Lets a run finish only when its `verify` command passes.

use forgeguard_core::Output;
use forgeguard_tools::{Error, ErrorKind};
use serde_json::json;

use super::driver::Driver;
use crate::Event;
use crate::journal::Record;
use crate::workflow::{VERIFYING_TOOL, Verify};

/// The most that a command may take.
const TIMEOUT_MS: u32 = 600_000;
/// A compiler's first error comes first, and a test runner's summary last.
const HEAD_BYTES: usize = 1500;
const TAIL_BYTES: usize = 2500;

impl Driver<'_> {
    /// Ends the run with `result`, or shows the model why it cannot end yet.
    pub(super) async fn finish(&mut self, result: Output) -> Result<(), Error> {
        let Some(Verify { command, is_approved }) = &self.workflow.verify else {
            return self.record(Record::Finished { output: result }).await;
        };
        (self.observer)(&Event::Said { text: result.content.clone() });
        (self.observer)(&Event::Verifying { command: command.clone() });
        // A command that has run was approved then.
        let scope = self.scope_that(*is_approved || self.has_failed_verify);
        let arguments = json!({"command": command, "timeout_ms": TIMEOUT_MS}).to_string();
        let output = self.tracked(1, scope.call_for_operator(VERIFYING_TOOL, &arguments)).await?;
        (self.observer)(&Event::Verified { output: output.clone() });
        match output.error_class() {
            None => self.record(Record::Finished { output: result }).await,
            Some("exit" | "timeout") => {
                self.has_failed_verify = true;
                let facts = json!({"code": "verify-failed", "command": command, "output": ends(&output.content)});
                let text = self.notice(facts).await;
                self.record(Record::Notice { text }).await
            }
            Some(_) => Err(Error::new(
                ErrorKind::ToolFailed,
                format_args!("the work could not be verified: {}", ends(&output.content)),
            )),
        }
    }
}

fn ends(text: &str) -> String {
    let head = text.floor_char_boundary(HEAD_BYTES);
    match text.ceil_char_boundary(text.len().saturating_sub(TAIL_BYTES)) {
        tail if tail > head => format!("{}\n[…]\n{}", &text[..head], &text[tail..]),
        _ => text.to_owned(),
    }
}
