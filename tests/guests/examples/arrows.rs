//! A parser for a dialect that no model speaks: `==> tool ~ key: value ~ key: value <==`.

use forgeguard_plugin::{About, Call, Marker, Parser, Plugin, Span, Turn};
use serde_json::Value;

struct Arrows;

impl Plugin for Arrows {
    fn about() -> Result<About, String> {
        Ok(About::new("arrows").marker(Marker::Anywhere("==>".into())))
    }
}

impl Parser for Arrows {
    fn parse(text: &str, _: &Turn) -> Vec<Span> {
        let call = |(start, opener): (usize, &str)| {
            let (body, _) = text[start + opener.len()..].split_once("<==")?;
            let mut parts = body.split('~').map(str::trim);
            let name = parts.next()?;
            let arguments: Value = parts.filter_map(|pair| pair.split_once(": ")).collect();
            let end = start + body.len() + 2 * opener.len();
            Some(Span::calls(start..end, [Call::new(name, arguments.to_string())]))
        };
        text.match_indices("==>").filter_map(call).collect()
    }
}

forgeguard_plugin::export!(Arrows: Parser);
