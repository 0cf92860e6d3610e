//! Laws that hold for all replies. The seed is fixed; `PROPTEST_RNG_SEED` and `PROPTEST_CASES`
//! explore further.

mod dialects;
mod folder;

use forgeguard_core::{Call, Reply};
use proptest::collection::{btree_map, vec};
use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::RngSeed;
use serde_json::{Value, json};

use self::dialects::{Arguments, DIALECTS, Dialect, Strings};
use crate::support::{Verdict, judge, text_reply};

const TOOLS: [&str; 2] = ["save_note", "mcp__a_server_with_a_long_name__Append-to-the-log-2"];
/// Text that means something to some parser, and must be mere data inside a value.
const HARMLESS: &[&str] = &[
    " ",
    "\n",
    "\n\n",
    "\r\n",
    "\t",
    "\"",
    "'",
    "'''",
    "\\",
    "\\n",
    "`",
    "```",
    "\n```\n",
    "> ",
    "{",
    "}",
    "[",
    "]",
    "(",
    ")",
    ",",
    ":",
    "<",
    "&amp;",
    "//",
    "# ",
    "null",
    "True",
    "12",
    "é🚀",
    "<think>",
    "</think>",
    "<tool_call>",
    "</tool_call>",
    "[TOOL_CALLS]",
    "[ARGS]",
    "<|im_end|>",
    "Observation:",
    "save_note(text='x')",
    r#"{"name": "save_note", "arguments": {"text": "x"}}"#,
];
/// Text that ends or opens a value where nothing is escaped.
const STRUCTURAL: &[&str] = &[
    "<function=save_note>",
    "</function>",
    "<parameter=text>",
    "</parameter>",
    "<invoke name=\"save_note\">",
    "<arg_key>",
    "</arg_key>",
    "<arg_value>",
    "</arg_value>",
    "<|\"|>",
    "<escape>",
];
/// The rest of what a confused model may write.
const MARKERS: &[&str] = &[
    "save_note",
    "text",
    "{\"text\": \"x\"}",
    "Action: ",
    "Action Input: ",
    "```json\n",
    "```tool_code\n",
    "<|channel|>",
    "analysis",
    "commentary",
    " to=functions.",
    "<|message|>",
    "<|end|>",
    "<|tool_call>",
    "call:",
    "<|python_tag|>",
    "functools",
    "~~~",
    "<｜tool▁call▁begin｜>",
    "<｜tool▁sep｜>",
    "\\u",
    "d83d",
    "Some words to fill a line, so that a hold can end. ",
];

pub(super) fn config() -> ProptestConfig {
    let default = ProptestConfig::default();
    let rng_seed = match default.rng_seed {
        RngSeed::Random => RngSeed::Fixed(1),
        chosen => chosen,
    };
    ProptestConfig { rng_seed, failure_persistence: None, ..default }
}

fn tools() -> Value {
    let properties = json!({
        "text": {"type": "string"},
        "count": {"type": "integer"},
        "done": {"type": "boolean"},
        "tags": {"type": "array", "items": {"type": "string"}},
        "data": {"type": "object"},
    });
    let parameters =
        json!({"properties": properties, "required": ["text"], "additionalProperties": false});
    TOOLS.iter().map(|name| json!({"function": {"name": name, "parameters": parameters}})).collect()
}

fn soup(lists: &[&[&'static str]], most: usize) -> BoxedStrategy<String> {
    let piece = prop_oneof![4 => select(lists.concat()).prop_map(String::from), 1 => "\\PC{0,6}"];
    vec(piece, 0..most).prop_map(|pieces| pieces.concat()).boxed()
}

fn arguments(strings: Strings) -> impl Strategy<Value = Arguments> {
    let text = if strings == Strings::Escaped {
        let first_tag_ends_a_value = |text: &str| {
            let tag = text.split_once('<').map_or("", |(_, tag)| tag);
            tag.starts_with("/parameter>") || tag.starts_with("/arg_value>")
        };
        soup(&[HARMLESS, STRUCTURAL], 6)
            .prop_filter("it reads as leaked markup", move |text| !first_tag_ends_a_value(text))
            .boxed()
    } else {
        soup(&[HARMLESS], 6)
    };
    let integer = any::<i128>()
        .prop_map(|number| serde_json::from_str::<Value>(&number.to_string()).unwrap());
    let scalar = prop_oneof![
        text.clone().prop_map(Value::from),
        integer.clone(),
        select(vec![json!(null), json!(true), json!(-0.25)]),
    ];
    let nested = scalar.prop_recursive(3, 8, 3, |inner| {
        prop_oneof![vec(inner.clone(), 0..3).prop_map(Value::from), object(inner)]
    });
    let all = (
        text.clone(),
        integer,
        any::<bool>(),
        vec(text, 0..3),
        object(nested.boxed()),
        any::<[bool; 4]>(),
    );
    all.prop_map(|(text, count, done, tags, data, given)| {
        let optional =
            [("count", count), ("done", done.into()), ("tags", tags.into()), ("data", data)];
        let optional = optional
            .into_iter()
            .zip(given)
            .filter_map(|(member, is_given)| is_given.then_some(member));
        [("text", text.into())]
            .into_iter()
            .chain(optional)
            .map(|(key, value)| (key.to_owned(), value))
            .collect()
    })
}

fn object(values: BoxedStrategy<Value>) -> impl Strategy<Value = Value> {
    btree_map("[a-z_ é]{1,5}", values, 0..3).prop_map(|members| members.into_iter().collect())
}

type Calls = Vec<(&'static str, Arguments)>;

fn written_calls() -> impl Strategy<Value = (Dialect, Calls)> {
    select(DIALECTS).prop_flat_map(|dialect| {
        (Just(dialect), vec((select(&TOOLS[..]), arguments(dialect.strings())), 1..3))
    })
}

fn pieces() -> impl Strategy<Value = Vec<usize>> {
    vec(1_usize..24, 1..5)
}

fn as_values(calls: &Calls) -> Vec<Value> {
    calls.iter().map(|(name, arguments)| json!({"name": name, "arguments": arguments})).collect()
}

/// A verdict without what a stream cannot get right: blanks next to markup that was taken out.
fn without_blanks(verdict: Verdict) -> Verdict {
    match verdict {
        Verdict::Calls(calls, text) => Verdict::Calls(calls, text.replace(char::is_whitespace, "")),
        Verdict::Text(text) => Verdict::Text(text.replace(char::is_whitespace, "")),
        Verdict::Retry => Verdict::Retry,
    }
}

fn without_text(verdict: Verdict) -> Option<Vec<Value>> {
    match verdict {
        Verdict::Calls(calls, _) => Some(calls),
        Verdict::Text(_) => Some(Vec::new()),
        Verdict::Retry => None,
    }
}

proptest! {
    #![proptest_config(config())]

    #[test]
    fn any_call_that_a_dialect_can_express_comes_back_equal(
        (dialect, calls) in written_calls(),
        lead_in in select(&["", "On it."][..]),
        pieces in pieces(),
    ) {
        let reply = text_reply(format!("{lead_in}\n{}", dialect.write(&calls)).trim_start());
        let expected = Verdict::Calls(as_values(&calls), lead_in.into());
        prop_assert_eq!(&judge(&reply, &tools(), &[]), &expected, "{}", reply.content);
        prop_assert_eq!(without_blanks(judge(&reply, &tools(), &pieces)), without_blanks(expected), "{}", reply.content);
    }

    #[test]
    fn a_stream_cut_anywhere_gets_the_whole_replys_verdict(
        before in soup(&[HARMLESS, MARKERS], 6),
        (dialect, calls) in written_calls(),
        after in soup(&[HARMLESS, MARKERS], 6),
        pieces in pieces(),
    ) {
        let reply = text_reply(&[before, dialect.write(&calls), after].concat());
        let [whole, streamed] = [&[][..], &pieces].map(|pieces| without_text(judge(&reply, &tools(), pieces)));
        prop_assert_eq!(streamed, whole, "{}", reply.content);
    }

    #[test]
    fn a_call_cut_off_by_the_output_limit_is_never_delivered((dialect, calls) in written_calls(), cut: Index) {
        let text = dialect.write(&calls);
        let content = text[..text.ceil_char_boundary(cut.index(text.len() + 1))].to_owned();
        let reply = Reply { content, finish_reason: Some("length".into()), ..Reply::default() };
        prop_assert!(!matches!(judge(&reply, &tools(), &[]), Verdict::Calls(..)), "{}", reply.content);
    }

    #[test]
    fn a_call_that_ends_inside_a_string_is_never_delivered((dialect, mut calls) in written_calls()) {
        let text = &mut calls.last_mut().unwrap().1["text"];
        *text = format!("{}CUT HERE", text.as_str().unwrap()).into();
        let arguments = json!(calls[calls.len() - 1].1).to_string();
        let [written, arguments] = [dialect.write(&calls), arguments].map(|text| text.split(" HERE").next().unwrap().to_owned());
        let native = Reply { calls: vec![Call { name: TOOLS[0].into(), arguments, ..Call::default() }], ..text_reply("") };
        for reply in [text_reply(&written), native] {
            prop_assert!(!matches!(judge(&reply, &tools(), &[]), Verdict::Calls(..)), "{reply:?}");
        }
    }

    #[test]
    fn repair_leaves_valid_arguments_alone(valid in arguments(Strings::Escaped)) {
        let with_count = |count: Value| {
            let mut arguments = valid.clone();
            arguments.insert("count".into(), count);
            arguments
        };
        let call = |arguments: &Arguments| Call { name: TOOLS[0].into(), arguments: json!(arguments).to_string(), ..Call::default() };
        // The second call is what has the repair run.
        let reply = Reply { calls: vec![call(&valid), call(&with_count(json!("7")))], ..text_reply("") };
        let expected = as_values(&vec![(TOOLS[0], valid.clone()), (TOOLS[0], with_count(json!(7)))]);
        prop_assert_eq!(without_text(judge(&reply, &tools(), &[])), Some(expected));
    }

    /// `judge` fails on any plugin's fault, and on arguments that are not JSON.
    #[test]
    fn no_input_makes_a_plugin_or_the_host_fail(
        texts in vec(soup(&[HARMLESS, STRUCTURAL, MARKERS], 24), 2),
        pieces in pieces(),
    ) {
        let [name, arguments] = [texts[0].clone(), texts[1].clone()];
        let calls = [TOOLS[0].into(), name].map(|name| Call { name, arguments: arguments.clone(), ..Call::default() });
        let reply = Reply { reasoning: texts[1].clone(), ..text_reply(&texts[0]) };
        for reply in [Reply { calls: calls.into(), ..reply.clone() }, reply] {
            for call in without_text(judge(&reply, &tools(), &pieces)).unwrap_or_default() {
                prop_assert!(TOOLS.contains(&call["name"].as_str().unwrap()) && call["arguments"]["text"].is_string());
            }
        }
    }
}
