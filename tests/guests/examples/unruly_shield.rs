//! A parser that is trusted to mark quotes, and misbehaves as in `@shield trap`.

use forgeguard_plugin::{About, Marker, Parser, Plugin, Span, Turn};

struct UnrulyShield;

impl Plugin for UnrulyShield {
    fn about() -> Result<About, String> {
        Ok(About::new("unruly-shield").shield().marker(Marker::Anywhere("@shield".into())))
    }
}

impl Parser for UnrulyShield {
    fn parse(text: &str, _: &Turn) -> Vec<Span> {
        test_guests::misbehave("@shield", text);
        Vec::new()
    }
}

forgeguard_plugin::export!(UnrulyShield: Parser);
