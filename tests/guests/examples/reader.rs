//! A validator that doubts each call to `git_status`, and tells the model what it has read of the conversation.

use forgeguard_plugin::{About, Call, Message, Need, Plugin, Problem, Turn, Validator, Verdict};
use serde::Deserialize;

#[derive(Default, Deserialize)]
#[serde(default)]
struct Reader {
    undeclared: bool,
    last: Option<u32>,
}

impl Plugin for Reader {
    fn about() -> Result<About, String> {
        let (about, reader) = (About::new("reader"), forgeguard_plugin::settings::<Self>()?);
        Ok(if reader.undeclared { about } else { about.needs(Need::Conversation) })
    }
}

impl Validator for Reader {
    fn validate(_: &str, calls: Vec<Call>, turn: &Turn) -> Verdict {
        if calls[0].name != "git_status" {
            return Verdict::Accept;
        }
        let show = |Message { index, source, text, calls, is_error, attachments, .. }: &Message| {
            let calls: String = calls.iter().map(|call| format!("{}()", call.name)).collect();
            let marks = "!".repeat(usize::from(*is_error)) + &"+".repeat(*attachments);
            format!("{index} {source:?}{marks} {text:.20}{calls}")
        };
        let messages =
            turn.messages(forgeguard_plugin::settings::<Self>().unwrap_or_default().last);
        let read: Vec<_> = messages.iter().map(show).collect();
        Verdict::Reject(vec![Problem::new("read", format!("[{}]", read.join("|"))).advisory()])
    }
}

forgeguard_plugin::export!(Reader: Validator);
