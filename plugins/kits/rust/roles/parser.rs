//! Reads `@run TOOL {arguments}` lines.

use forgeguard_plugin::{About, Call, Marker, Parser, Plugin, Span, Turn};

struct AtRun;

impl Plugin for AtRun {
    fn about() -> Result<About, String> {
        Ok(forgeguard_plugin::about!()
            .description("Reads `@run TOOL {arguments}` lines")
            .marker(Marker::LineStart("@run ".into())))
    }
}

impl Parser for AtRun {
    fn parse(text: &str, _: &Turn) -> Vec<Span> {
        let (mut spans, mut start) = (Vec::new(), 0);
        for line in text.split('\n') {
            if let Some((name, json)) = line.strip_prefix("@run ").and_then(|s| s.split_once(' ')) {
                spans.push(Span::calls(start..start + line.len(), [Call::new(name, json)]));
            }
            start += line.len() + 1;
        }
        spans
    }
}

forgeguard_plugin::export!(AtRun: Parser);
