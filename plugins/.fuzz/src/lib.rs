//! What must hold for any text. Each target includes its plugin's source, because a plugin is a
//! `cdylib` and cannot be linked.

use std::sync::LazyLock;

use forgeguard_plugin::{Input, Parsed};
use forgeguard_syntax::{Dialect, Tools};
use serde_json::Value;

static OFFERED: LazyLock<Vec<Value>> = LazyLock::new(|| {
    #[expect(clippy::expect_used, reason = "it is a fixture")]
    serde_json::from_str(include_str!("../../../tests/fixtures/tools.json")).expect("it is JSON")
});

/// The tools of the test fixture.
pub fn tools() -> Tools<'static> {
    let functions = || OFFERED.iter().map(|tool| &tool["function"]);
    let names = functions().filter_map(|tool| Some(tool["name"].as_str()?.to_owned()));
    Tools::new(names.collect(), move |name| {
        Some(functions().find(|tool| tool["name"] == name)?["parameters"].clone())
    })
}

/// Checks that the host would accept each answer, for `text` as a whole and as a stream.
pub fn check_parser(text: &str, parse: impl Fn(&Input) -> Parsed) {
    let checked = |input: &Input| {
        let parsed = parse(input);
        for span in &parsed.spans {
            let covered = input.text.get(span.range());
            assert!(covered.is_some_and(|covered| !covered.is_empty()), "{span:?}");
        }
        assert!(input.text.is_char_boundary(parsed.hold_from), "{parsed:?}");
        parsed
    };
    checked(&Input::new(text));

    let mut input = Input::new("");
    input.complete = false;
    for end in [text.len() / 3, text.len() / 2, text.len()] {
        text[..text.ceil_char_boundary(end)].clone_into(&mut input.text);
        let Parsed { hold_from, state, .. } = checked(&input);
        (input.start, input.state) = (hold_from.max(input.start), state);
    }
}

/// The same for a table of dialects.
pub fn check_dialects(text: &str, dialects: &[Dialect]) {
    let tools = tools();
    check_parser(text, |input| forgeguard_syntax::scan(dialects, input, &tools).0);
}
