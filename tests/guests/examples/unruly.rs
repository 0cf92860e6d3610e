//! Misbehaves in the role and the way that a reply asks for, as in `@validator trap`.

use forgeguard_plugin::{
    About, Call, Marker, Nudge, Parser, Plugin, Span, Turn, Validator, Verdict,
};
use serde_json::Value;
use test_guests::misbehave;

struct Unruly;

impl Plugin for Unruly {
    fn about() -> Result<About, String> {
        Ok(About::new("unruly").marker(Marker::Anywhere("@parser".into())))
    }
}

impl Parser for Unruly {
    fn parse(text: &str, _: &Turn) -> Vec<Span> {
        let call = |arguments: String| [Call::new("get_weather", arguments)];
        match misbehave("@parser", text) {
            Some("overreach") => vec![Span::calls(0..text.len() + 1, call("{}".into()))],
            Some("hollow") => vec![Span::calls(0..text.len(), [])],
            Some("unshielded") => vec![Span::quoted(0..text.len())],
            Some("bloat") => vec![Span::calls(0..text.len(), call(" ".repeat(40 << 20)))],
            _ => Vec::new(),
        }
    }
}

impl Validator for Unruly {
    fn validate(_: &str, calls: Vec<Call>, _: &Turn) -> Verdict {
        match misbehave("@validator", &calls[0].arguments) {
            Some("smuggle") => Verdict::Rewrite(vec![Call::new("git_status", "{}")]),
            Some("mute") => Verdict::Reject(Vec::new()),
            _ => Verdict::Accept,
        }
    }
}

impl Nudge for Unruly {
    fn render(_: &str, data: &Value, _: &Turn) -> Option<String> {
        misbehave("@nudge", &data.to_string()).map(|act| format!("unruly says {act}"))
    }
}

forgeguard_plugin::export!(Unruly: Parser, Validator, Nudge);
