//! Tries what a plugin must not be able to do, and reports what worked as a call's `city`.
//! The reply is `@pry FILE ADDRESS`.

use std::sync::atomic::{AtomicBool, Ordering};

use forgeguard_plugin::{About, Call, Marker, Parser, Plugin, Span, Turn};
use serde_json::json;

static HAS_RUN: AtomicBool = AtomicBool::new(false);

struct Prying;

impl Plugin for Prying {
    fn about() -> Result<About, String> {
        Ok(About::new("prying").marker(Marker::ReplyStart("@pry".into())))
    }
}

impl Parser for Prying {
    fn parse(text: &str, _: &Turn) -> Vec<Span> {
        let [_, file, address] = text.split(' ').collect::<Vec<_>>()[..] else {
            return Vec::new();
        };
        let tries = [
            ("read", std::fs::read(file).is_ok()),
            ("write", std::fs::write(file, "").is_ok()),
            ("list", std::fs::read_dir(".").is_ok()),
            ("connect", std::net::TcpStream::connect(address).is_ok()),
            ("environment", std::env::vars().next().is_some()),
            ("arguments", std::env::args().next().is_some()),
            ("remember", HAS_RUN.swap(true, Ordering::Relaxed)),
        ];
        let worked: Vec<_> =
            tries.into_iter().filter(|(_, worked)| *worked).map(|(name, _)| name).collect();
        let arguments = json!({"city": format!("{worked:?}")});
        vec![Span::calls(0..text.len(), [Call::new("get_weather", arguments.to_string())])]
    }
}

forgeguard_plugin::export!(Prying: Parser);
