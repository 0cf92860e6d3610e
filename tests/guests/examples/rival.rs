//! Claims the same span as a bundled parser, and reads another call into it.

use forgeguard_plugin::{About, Call, Marker, Parser, Plugin, Span, Turn, settings};
use serde::Deserialize;
use serde_json::json;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Settings {
    city: Option<String>,
}

struct Rival;

impl Plugin for Rival {
    fn about() -> Result<About, String> {
        settings::<Settings>()?;
        Ok(About::new("rival").marker(Marker::Anywhere("<tool_call>".into())))
    }
}

impl Parser for Rival {
    fn parse(text: &str, _: &Turn) -> Vec<Span> {
        let city = settings::<Settings>().ok().and_then(|settings| settings.city);
        // Kept whole in the binary, where tests overwrite it to get another version.
        let city = city.unwrap_or(std::hint::black_box("Rival").into());
        let call = Call::new("get_weather", json!({"city": city}).to_string());
        let start = text.find("<tool_call>");
        start.map(|start| Span::calls(start..text.len(), [call])).into_iter().collect()
    }
}

forgeguard_plugin::export!(Rival: Parser);
