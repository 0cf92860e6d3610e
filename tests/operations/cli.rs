//! Flags, the config file, the demo and shutdown.

use serde_json::json;

use crate::support::{Events, OSLO, Proxy, Setup, Step, assert_has, request};

#[tokio::test]
async fn the_demo_says_that_it_is_a_replay_and_shows_who_acted() {
    let (code, shown, errors) = Setup::new().run("demo").await;
    assert_eq!((code, &*errors), (0, ""));
    for part in [
        "replays scripted replies",
        "tagged-json rescued 1 call",
        r#"tool call: get_forecast {"city":"Hanoi","days":3}"#,
        "repair mended the name `functions.GetForecast` to `get_forecast`",
        "quotes kept a mere mention from becoming a call",
        "call-check rejected truncated",
        "result     Buy stamps.",
        "denied     plugin `read` may not read",
    ] {
        assert_has(&shown, part);
    }
}

#[tokio::test]
async fn version_and_help_read_as_forges_do() {
    let setup = Setup::new();
    assert_eq!(setup.run("proxy --version").await.1.trim(), env!("CARGO_PKG_VERSION"));
    assert_has(&setup.run("proxy --help").await.1, "Usage: forgeguard proxy");
}

#[tokio::test]
async fn a_wrong_flag_ends_with_status_2_and_its_cause() {
    for (flags, cause) in [
        ("", "--backend-url"),
        ("--backend-url localhost:8080", "expected a URL"),
        ("--backend-timeout 0", "above 0"),
        ("--backend-timeout inf", "above 0"),
        ("--client-timeout 1e19", "up to 1e9"),
        ("--serialize --no-serialize", "cannot be used with"),
        ("--workspace .", "--workspace does not apply to this command"),
        ("--audit-bodies --backend-url http://127.0.0.1:1", "needs --audit-log"),
        ("--config absent.toml", "cannot read absent.toml"),
        ("--backend-url http://127.0.0.1:1 --plugins absent", "plugin folder absent"),
    ] {
        let (code, _, error) = Setup::new().run(&format!("proxy {flags}")).await;
        assert_eq!(code, 2, "{flags}");
        assert_has(&error, cause);
    }
}

#[tokio::test]
async fn a_wrong_config_is_reported_with_its_line_and_a_suggestion() {
    for (line, cause) in [
        ("max_retrys = 1", "unknown key `max_retrys`\n  help: did you mean `max_retries`?"),
        ("PORT = 1", "unknown key `PORT`\n  help: did you mean `port`?"),
        ("port = 'high'", "invalid type"),
        ("backend = 'vLLM'", "unknown variant `vLLM`"),
        ("schema_version = 2", "this forgeguard reads `schema_version` 1, not 2"),
        (
            "backend_api_key = 'k'",
            "unknown key `backend_api_key`\n  help: a config file holds no secret",
        ),
        (
            "[plugins.qoutes]",
            "no plugin named \"qoutes\" is loaded\n  help: did you mean `quotes`?",
        ),
    ] {
        let (code, _, error) =
            Setup::new().config(&format!("# mine\n{line}")).run("plugin list").await;
        assert_eq!(code, 2, "{line}");
        assert_has(&error, &format!("config.toml:2: {cause}"));
    }
}

#[tokio::test]
async fn a_blank_that_only_looks_like_a_space_is_named() {
    for line in ["port\u{a0}= 1", "port =\u{a0}1", "\u{a0}port = 1", "port = 1\u{a0}"] {
        let (code, _, error) =
            Setup::new().config(&format!("# mine\n{line}")).run("plugin list").await;
        assert_eq!(code, 2, "{line}");
        assert_has(&error, "help: that line has the blank U+00A0");
    }
}

#[tokio::test]
async fn a_config_saved_on_windows_applies_and_flags_override_it() {
    let config = "\u{feff}schema_version = 1\r\n\r\nmodel = 'filed'\r\nno_rescue = true\r\nbackend_timeout = 60\r\n";
    let proxy = Setup::new().config(config).flags("--model flagged").start().await;
    let answer = proxy.play(json!({"model": null}), &[Step::text(OSLO)]).await;
    assert_eq!(answer.text, OSLO);
    assert_eq!(proxy.backend.seen()[0].json["model"], "flagged");
}

#[tokio::test]
async fn a_signal_lets_the_reply_in_flight_finish() {
    let mut proxy = Proxy::start().await;
    let tap = proxy.backend.tap();
    tap.say("Half");
    let events = Events::new(proxy.post(request(json!({"stream": true}))).send().await.unwrap());

    let kill = format!("kill -TERM {}", proxy.child.id().unwrap());
    assert!(std::process::Command::new("sh").args(["-c", &kill]).status().unwrap().success());
    while !proxy.log().contains("finishing the requests in flight") {
        tokio::time::sleep(std::time::Duration::from_millis(10)).await;
    }
    tap.say(" and half.");
    tap.finish();

    assert_eq!(events.finish().await.text, "Half and half.");
    assert!(proxy.child.wait().await.unwrap().success());
}

#[tokio::test]
async fn completions_and_man_pages_offer_only_the_flags_that_a_command_takes() {
    let setup = Setup::new();
    for shell in ["bash", "zsh", "elvish", "PowerShell"] {
        assert_has(&setup.run(&format!("completions {shell}")).await.1, "max-requests");
    }
    let fish = setup.run("completions fish").await.1;
    let offers = |flag: &str| fish.contains(&format!("subcommand proxy\" -l {flag} "));
    assert_eq!((offers("max-requests"), offers("allow-write")), (true, false));

    assert_eq!(setup.run("manpages pages").await.0, 0);
    let page = setup.read("pages/forgeguard-proxy.1");
    assert!(page.contains(r"max\-requests") && !page.contains(r"allow\-write"), "{page}");
    assert_has(&setup.read("pages/forgeguard.1"), r"forgeguard\-proxy(1)");
}
