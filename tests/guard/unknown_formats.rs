//! Calls in formats that no parser has a table for, and answers that only look like them.

use proptest::prelude::*;
use proptest::sample::select;
use serde_json::json;

use super::properties::config;
use super::rescue::{assert_none, misjudged};
use crate::support::{Verdict, judge, text_reply, tools, weather};

#[test]
fn a_tools_name_and_its_keys_in_any_markup_are_a_call() {
    let replies = [
        "<get_weather city=\"Oslo\"/>",
        "<get_weather>CITY</get_weather>",
        "<call tool='get_weather' city='Oslo' id='1'></call>",
        "<use_tool>\n<name>get_weather</name>\n<arguments>\n<city>Oslo</city>\n</arguments>\n</use_tool>",
        "<use_tool><tool_name>get_weather</tool_name><args>CITY</args></use_tool>",
        "<action type=\"get_weather\"><arg name=\"city\" value=\"Oslo\"/></action>",
        "<|call|>get_weather<|key|>city<|value|>Oslo<|end|>",
        "<|tool_begin|>get_weather<|sep|>CITY<|tool_end|>",
        "<|action_start|><|plugin|>\nOSLO<|action_end|>",
        "[TOOL_REQUEST]\nOSLO\n[END_TOOL_REQUEST]",
        "[tool get_weather]\n[city]Oslo[/city]\n[/tool]",
        "<<<CALL get_weather>>>\nCITY\n<<<END CALL>>>",
        "◁tool▷get_weather(city='Oslo')◁/tool▷",
        "<my_call>\n```json\nOSLO\n```\n</my_call>",
        "[Calling tool: get_weather(CITY)]",
        "Tool call: get_weather(city=\"Oslo\")",
        "**Tool:** get_weather\n**Arguments:** CITY",
        "get_weather\nCITY",
        "name: get_weather\narguments: CITY",
        "<get_weather><city>Bergen</city></get_weather>\n</think>\n<get_weather><city>Oslo</city></get_weather>",
        "<get_weather>\r\n<city>\r\nOslo\r\n</city>\r\n</get_weather>\r\n",
        "<think>Hm.</think><get_weather><city>Oslo</city></get_weather>",
        "```xml\n<get_weather><city>Oslo</city></get_weather>\n```",
        "<get_weather><city>Oslo</city></get_weather>\n<tool_response>Rain</tool_response>\nIt rains.",
        "`get_weather(city=\"Oslo\")`",
        "**[get_weather(city=\"Oslo\")]**",
        "`OSLO`",
        "`<tool_call>OSLO</tool_call>`",
    ];
    assert_none(misjudged(&replies, |_| Verdict::Calls(vec![weather("Oslo")], String::new())));
}

#[test]
fn a_call_between_bars_is_read_whatever_word_leads_it() {
    let reply = text_reply(&format!("A|{}|", weather("Oslo")));
    let Verdict::Calls(calls, _) = judge(&reply, &tools(), &[]) else { panic!() };
    assert_eq!(calls, [weather("Oslo")]);
}

#[test]
fn several_calls_in_a_row_are_all_read() {
    let replies = [
        "get_weather(city='Oslo'), get_weather(city='Bergen')",
        "[Get_weather(city='Oslo'), get_weather(city='Bergen')]",
        "<get_weather><city>Oslo</city></get_weather>\n<get_weather><city>Bergen</city></get_weather>",
        "<x_calls><x_call>OSLO</x_call><x_call>get_weather<x_key>city</x_key><x_v>Bergen</x_v></x_call></x_calls>",
    ];
    let calls = vec![weather("Oslo"), weather("Bergen")];
    assert_none(misjudged(&replies, |_| Verdict::Calls(calls.clone(), String::new())));
}

#[test]
fn a_call_that_opens_the_reply_may_be_followed_by_its_explanation() {
    let explanation = "This will fetch the current weather in Oslo, which I need for your trip.";
    let calls =
        ["[get_weather(city='Oslo')]", "OSLO", "```json\nOSLO\n```", "<get_weather city='Oslo'/>"];
    let replies = calls.map(|call| format!("{call}\n\n{explanation}"));
    let expected = Verdict::Calls(vec![weather("Oslo")], explanation.into());
    assert_none(misjudged(&replies.each_ref().map(String::as_str), |_| expected.clone()));
}

#[test]
fn markup_with_no_single_reading_is_retried() {
    let replies = [
        "<get_weather>Oslo</get_weather>",
        "<get_weather><city>Oslo</city><town>Bergen</town></get_weather>",
        "<get_weather><city>Oslo</city><city>Bergen</city></get_weather>",
        "<get_weather><city>Oslo</city> or maybe <days>3</days></get_weather>",
        "<get_weather><city>Oslo</city>",
        "<get_weather><city>Os",
        "<get_weather city=\"Oslo &amp; Bergen\"/>",
        "<fn_call name=\"get_weather\"><p name=\"city\">Oslo<p name=\"days\">3</p></fn_call>",
        "<search_code><pattern>x</pattern><paths><item>a</item></paths></search_code>",
        "<get_weather><city>Oslo</city></get_weather>\n<launch><target>moon</target></launch>",
        "[TOOL_CALL]\n{tool => \"get_weather\", args => {\n  --city \"Oslo\"\n}}\n[/TOOL_CALL]",
        "<tool>\nname: get_weather\ncity: Oslo\n</tool>",
        "<get_weather city='Oslo'/>\nAnd the second one:\n<get_weather city='Bergen'/>",
        "[get_wether(city='Oslo')]",
        "[launch(target='moon'), get_weather(city='Oslo')]",
    ];
    assert_none(misjudged(&replies, |_| Verdict::Retry));
}

#[test]
fn ordinary_answers_about_tools_code_and_xml_pass_as_they_are() {
    let answers: Vec<_> =
        include_str!("../fixtures/ordinary-answers.txt").split("\n%%\n").collect();
    assert!(answers.len() >= 100);
    assert_none(misjudged(&answers, |answer| Verdict::Text(answer.into())));
}

proptest! {
    #![proptest_config(config())]

    #[test]
    fn a_call_in_an_invented_format_comes_back_equal(
        (open, close) in select(&[("<", ">"), ("[", "]"), ("<<", ">>"), ("◁", "▷")][..]),
        prefix in select(&["", "acme:", "x_", "lab|"][..]),
        call in select(&["call", "tool_use", "function", "invocation"][..]),
        argument in select(&["arg", "param", "field", "property"][..]),
        gap in select(&["", "\n", "\n  "][..]),
        style in 0..3,
        content in "[a-z<>&\"' \n{}()\\[\\]/\\\\]{0,30}",
    ) {
        let content = format!("#{content}.");
        let element = |name: &str, attribute: &str, inner: &str| {
            format!("{open}{prefix}{name}{attribute}{close}{inner}{open}/{prefix}{name}{close}{gap}")
        };
        let member = |(key, value): (&str, &str)| match style {
            0 => element(argument, &format!(" name=\"{key}\""), value),
            1 => element(argument, "", key) + &element("value", "", value),
            _ => format!("{open}{key}{close}{value}{open}/{key}{close}{gap}"),
        };
        let members = [("path", "a.txt"), ("content", &content), ("append", "true")].map(member).concat();
        let reply = match style {
            1 => element(call, "", &format!("write_file{gap}{members}")),
            _ => element(call, " name=\"write_file\"", &format!("{gap}{members}")),
        };
        let arguments = json!({"path": "a.txt", "content": content, "append": true});
        let expected = Verdict::Calls(vec![json!({"name": "write_file", "arguments": arguments})], String::new());
        prop_assert_eq!(judge(&text_reply(&reply), &tools(), &[]), expected, "{}", reply);
    }
}
