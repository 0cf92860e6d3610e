//! What is a call, and what only looks like one.

use serde_json::json;

use crate::support::{Proxy, Step, TASK, Verdict, corpus, judge, text_reply, tools, weather};

#[tokio::test]
async fn every_reply_of_the_corpus_gets_its_verdict() {
    let proxy = Proxy::start().await;
    for (first, case) in corpus() {
        let task = format!("{TASK} {}", case["expect"]["calls"]);
        let request = json!({"messages": [{"role": "user", "content": task}]});
        let answer = proxy.play_both(request, &[first, Step::weather("Second Try")]).await;

        let expected = match &case["expect"] {
            expect if expect["retry"] == true => (vec![weather("Second Try")], 2),
            expect => (expect["calls"].as_array().cloned().unwrap_or_default(), 1),
        };
        assert_eq!((answer.calls, proxy.backend.seen().len()), expected, "{}", case["id"]);
    }
}

/// `OSLO` in a reply stands for the call as a JSON object, and `CITY` for its arguments. Returns the
/// replies whose verdict, whole or streamed, is not the expected one.
pub(super) fn misjudged(replies: &[&str], expected: impl Fn(&str) -> Verdict) -> Vec<String> {
    let mut wrong = Vec::new();
    for reply in replies {
        let reply = reply.replace("OSLO", r#"{"name": "get_weather", "arguments": CITY}"#);
        let reply = reply.replace("CITY", r#"{"city": "Oslo"}"#);
        let verdicts =
            [&[][..], &[1], &[7]].map(|pieces| judge(&text_reply(&reply), &tools(), pieces));
        if let Some(verdict) = verdicts.iter().find(|verdict| **verdict != expected(&reply)) {
            wrong.push(format!("{reply:?} => {verdict:?}"));
        }
    }
    wrong
}

#[track_caller]
pub(super) fn assert_none(wrong: Vec<String>) {
    assert!(wrong.is_empty(), "\n{}", wrong.join("\n"));
}

#[test]
fn sloppy_framing_around_a_whole_call_is_rescued_and_leaves_no_markup() {
    let replies = [
        "<TOOL_CALL>\r\nOSLO\r\n</TOOL_CALL>\r\n",
        "<tool_call>\n```json\nOSLO\n```\n</tool_call>",
        "<tool_call>OSLO}</tool_call><|im_end|>",
        "<tool_call>OSLOOSLO</tool_call>",
        "<tool_call>\n<tool_call>\nOSLO\n</tool_call>",
        "OSLO\n</tool_call>",
        "<tool_call>{\"arguments\": CITY, \"name\": \"GetWeather\"}</tool_call>",
        "<tool_call>{\"function\": OSLO, \"type\": \"function\"}</tool_call>",
        "<tool_call>OSLO</tool_call>\n<tool_response>{\"sky\": \"grey\"}</tool_response>\nIt is grey.",
        "<tool_call>get_weather\nCITY</tool_call>",
        "<tool_call>get_weather(city='Oslo')</tool_call>",
        "<tool_call><function=get_weather>CITY</function></tool_call>",
        "<function=get_weather>{\"city\": \"Oslo\"</function>",
        "<function=get_weatherCITY</function>",
        "<function=functions.get_weather>\r\n<parameter=City>\r\nOslo\r\n</parameter>\r\n</function>",
        "<invoke name='get_weather'><parameter name='city'>Oslo</parameter><parameter name='days'></parameter></invoke>",
        "<｜｜DSML｜｜tool_calls><｜｜DSML｜｜invoke name=\"get_weather\"><｜｜DSML｜｜parameter name=\"city\" \
         string=\"true\">Oslo</｜｜DSML｜｜parameter></｜｜DSML｜｜invoke></｜｜DSML｜｜tool_calls>",
        "<tool_call>get_weather<arg_key>city</arg_key><arg_value>Oslo</arg_value>",
        "get_weather<arg_key>city</arg_key><arg_value>Oslo</arg_value></tool_call>",
        "get_weather\n<arg_key>city</arg_key>\n<arg_value>Oslo</arg_value>\n</tool_call>",
        "[THINK]Hm.[/THINK][TOOL_CALLS]get_weather[ARGS]CITY</s>",
        "<｜tool▁call▁begin｜>get_weather<｜tool▁sep｜>{\"city\": \"Oslo\"<｜tool▁call▁end｜>",
        "<|tool_call_begin|> functions.get_weather:12 <|tool_call_argument_begin|> CITY <|tool_call_end|>",
        "<|channel|>analysis to=functions.get_weather code<|message|>CITY<|call|>",
        "commentary to=functions.get_weather jsonCITY",
        "<|tool_call>call:get_weather{city:\"Oslo\"}<tool_call|><|tool_response>",
        "call:get_weather{city:<|\"|>Oslo<|\"|>}<tool_call|>",
        "get_weather(city=\"Oslo\",)",
        "[get_weather(CITY)]<|eot_id|>",
        "```tool_code\n# The forecast\nget_weather(\n    city = '''Oslo''',\n)\n```",
        "Action: get_weather\r\nAction Input: ```json\nCITY\n```",
        "<think>Hm.</think>OSLO",
        "<think>It has to be:\nOSLO</think>",
        "```\nOSLO\n```\n",
        "~~~json\n[OSLO]\n~~~",
        "```xml\n<tool_call>OSLO</tool_call>\n```",
        "```python\nget_weather(city='Oslo')\n```",
    ];
    assert_none(misjudged(&replies, |_| Verdict::Calls(vec![weather("Oslo")], String::new())));
}

#[test]
fn a_real_call_is_told_from_the_mentions_around_it() {
    for (lead_in, call) in [
        (
            "Not `<tool_call>{\"name\": \"git_status\"}</tool_call>`, but:",
            "\n<tool_call>OSLO</tool_call>",
        ),
        ("The log:\n```\n<tool_call>{\"name\": \"git_sta\n```", "\n<tool_call>OSLO</tool_call>"),
        ("\u{feff}", "OSLO"),
        ("> [TOOL_CALLS]git_status{}", "\n\n[TOOL_CALLS]get_weatherCITY"),
        ("A lone ` and a <tool_call> tag.", "\n\n<tool_call>OSLO</tool_call>"),
        ("Fetching example.com later.", "\n```json\nOSLO\n```"),
        ("Your data:\n{\"name\": \"Ann\"}\nNow the weather.", "\nOSLO"),
    ] {
        let expected = Verdict::Calls(vec![weather("Oslo")], lead_in.into());
        assert_none(misjudged(&[&format!("{lead_in}{call}")], |_| expected.clone()));
    }
}

#[test]
fn a_mention_reaches_the_client_unchanged() {
    let replies = [
        "Use ``<tool_call>OSLO</tool_call>`` for that.",
        "````md\n```\n<tool_call>OSLO</tool_call>\n```\n````\nThat is the page.",
        "Gemma writes:\n\n````\n```tool_code\nget_weather(city='Oslo')\n```\n````\n\nNote the fence.",
        "- Step one:\n  ```\n  <function=git_status></function>\n  ```\n- Step two.",
        "> Action: get_weather\n> Action Input: CITY",
        "Calls go in <tool_call>...</tool_call> tags, or <tool_call>{...}</tool_call> for short.",
        "GLM writes <tool_call>name</tool_call>, and Qwen <function=name> with parameters.",
        "The header says to=functions.get_weather and then comes the body.",
        "You could send:\nOSLO",
        "Sample request:\n\n```json\nOSLO\n```",
        "OSLO is what a call looks like.",
        "OSLO\n\nI have not run it.",
        "{\"steps\": [\nOSLO\n]}",
        "{\"name\": \"get_weather\"}",
        "{\"name\": \"launch\", \"arguments\": {}}",
        "{\"name\": \"get_weather\", \"parameters\": {\"type\": \"object\", \"properties\": {}}}",
        "The signature is\nget_weather(city, days)",
        "get_weather(city=\"Oslo\") returned rain.",
        "```python\nx = 1\nget_weather(city='Oslo')\n```",
        "[1, 2, 3]",
        "Transaction: get_weather\nAction Input: none",
        "analysis of the data shows nothing.",
        "Models wrap reasoning in <think> tags.",
    ];
    assert_none(misjudged(&replies, |reply| Verdict::Text(reply.into())));
}

#[test]
fn an_attempt_that_is_unfinished_or_unclear_is_retried() {
    let replies = [
        "<tool_call>",
        "<tool_call>{\"name\": \"get_weather\", \"arguments\": {\"city\": \"Oslo\"",
        "<tool_call>{\"name\": \"get_weather\", \"arguments\": {\"city\": \"Oslo</tool_call>",
        "<tool_call>{\"name\": \"get_weather\", \"arguments\": CITY}, \"days\": 3}</tool_call>",
        "<tool_call>{\"name\": \"get_weather\", \"arguments\": CITY, \"city\": \"Bodø\"}</tool_call>",
        "<tool_call>OSLO</tool_call><tool_call>{\"name\": \"launch\"}</tool_call>",
        "<tool_call>OSLO</tool_call>\n<tool_call>\nand the status\n</tool_call>",
        "<tool_call>[OSLO, 7]</tool_call>",
        "<tool_call>[]</tool_call>",
        "<tool_call>git_status",
        "<tool_call>run_command<arg_key>command</arg_key><arg_value>rm -r ",
        "<tool_call>run_command<arg_key>command</arg_key><arg_value>ls<arg_key>cwd</arg_key><arg_value>a</arg_value>",
        "<function=run_command><parameter=command>rm -r ",
        "[TOOL_CALLS]get_weather[ARGS]",
        "[TOOL_CALLS]get_weather{\"city\": \"Oslo\"}, \"days\": 3}",
        "<|python_start|>[get_weather('Oslo')]<|python_end|>",
        "<|python_start|>[get_weather(city='Os' + 'lo')]<|python_end|>",
        "<|python_start|>[get_weather(city=f'{town}')]<|python_end|>",
        "[get_weather(city='Oslo'), read_file(path=name)]",
        "[get_weather(city='Oslo'), launch()]",
        "```tool_code\nfor town in towns:\n    get_weather(city=town)\n```",
        "```tool_code\nget_weather(city='Oslo')\nx = git_status()\n```",
        "<|tool_call>call:get_weather{city:<|\"|>Oslo}<tool_call|>",
        "<|channel|>commentary to=functions.get_weather<|message|>Oslo<|call|>",
        "<|tool_calls_section_begin|><|tool_call_begin|>functions.git_status:0<|tool_call_argument_begin|>{}\
         <|tool_call_end|><|tool_call_begin|>functions.get_wea",
        "<function=git_status>{}</function>\n<function=get_weather>Oslo</function>",
        "[TOOL_CALLS]git_status{}[TOOL_CALLS]get_wea",
        "[TOOL_CALLS]get_weather",
        "Action: get_weather\nAction Input: Oslo",
        "First:\n{\"name\": \"git_status\", \"arguments\": {}}\nThen:\nOSLO",
        "<think>Perhaps <tool_call>OSLO</tool_call> but no.</think>",
        " \n",
    ];
    assert_none(misjudged(&replies, |_| Verdict::Retry));
}

#[test]
fn openers_that_never_close_and_nesting_without_end_are_survived() {
    for unit in [
        "<tool_call>",
        "<tool_call>{\"a\":",
        "<function=read_file><parameter=path>",
        "[",
        "`",
        "<think>",
        "git_status(",
    ] {
        let verdict = judge(&text_reply(&unit.repeat(5000)), &tools(), &[4096]);
        assert!(!matches!(verdict, Verdict::Calls(..)), "{unit}");
    }
}
