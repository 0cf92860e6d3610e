//! Plugins built from source in each language. `make test-plugins` installs the toolchains.

mod registry;

use std::path::{Path, PathBuf};

use serde_json::{Value, json};

use crate::support::{Backend, Setup, Step, assert_has, weather};

const KINDS: [&str; 6] = ["preparer", "parser", "validator", "nudge", "tool", "filter"];

fn checkout(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../..").join(path)
}

fn setup() -> Setup {
    // The Rust projects then share one build of their dependencies.
    Setup::new().env("CARGO_TARGET_DIR", concat!(env!("CARGO_TARGET_TMPDIR"), "/projects"))
}

/// A copy of a folder of the checkout, in `p`.
fn copy_of(folder: &str) -> Setup {
    let (source, setup) = (checkout(folder), setup());
    let files =
        [source.clone(), source.join("src")].into_iter().flat_map(std::fs::read_dir).flatten();
    files.map(|entry| entry.unwrap().path()).filter(|path| path.is_file()).fold(
        setup,
        |setup, path| {
            let copy = Path::new("p").join(path.strip_prefix(&source).unwrap());
            setup.file(copy.to_str().unwrap(), std::fs::read(&path).unwrap())
        },
    )
}

async fn build_and_test(setup: &Setup, folder: &str) {
    for command in ["build", "test"] {
        let (code, printed, log) = setup.run(&format!("plugin {command} {folder}")).await;
        assert!(code == 0 && !log.contains("warning"), "{folder}: {printed}{log}");
    }
}

async fn example(name: &str) -> Setup {
    let setup = copy_of(&format!("examples/plugins/{name}"));
    build_and_test(&setup, "p").await;
    assert_eq!(setup.run(&format!("plugin add p/{name}.wasm")).await.0, 0);
    setup
}

async fn every_template_works(language: &str) {
    let setup = setup();
    for kind in KINDS {
        assert_eq!(
            setup.run(&format!("plugin new my-{kind} --kind {kind} --lang {language}")).await.0,
            0
        );
        build_and_test(&setup, &format!("my-{kind}")).await;
        assert_eq!(setup.run(&format!("plugin add my-{kind}/my-{kind}.wasm")).await.0, 0);
    }
    assert_eq!(setup.call("count_words", json!({"text": "a b"})).await, ("2".into(), false));

    let proxy = setup.start().await;
    let replies = ["TODO", "Åre"]
        .map(|city| Step::text(&format!("På\n@run get_weather {}", json!({"city": city}))));
    let messages = json!([{"role": "user", "content": "PRIVATE: no\nGo."}]);
    let answer = proxy.play_both(json!({"messages": messages}), &replies).await;
    assert_eq!(proxy.backend.seen()[0].messages()[0]["content"], "Go.");
    assert_eq!(answer.calls, [weather("Åre")]);
    assert_eq!(
        proxy.backend.last_heard(),
        "Fix this and try again:\nReplace TODO with the real value."
    );
}

async fn the_sdk_carries_the_whole_contract(language: &str, traceback: &str) {
    let setup = copy_of(&format!("tests/guests/{language}"));
    let (code, _, log) = setup.run("plugin build p").await;
    assert_eq!(code, 0, "{log}");
    super::conformance::passes(setup, traceback, language != "c").await;
}

macro_rules! language {
    ($name:ident $(, $traceback:literal)?) => {
        mod $name {
            #[tokio::test]
            #[ignore = "needs the toolchain"]
            async fn every_template_works() {
                super::every_template_works(stringify!($name)).await;
            }

            $(#[tokio::test]
            #[ignore = "needs the toolchain"]
            async fn the_sdk_carries_the_whole_contract() {
                super::the_sdk_carries_the_whole_contract(stringify!($name), $traceback).await;
            })?
        }
    };
}

language!(rust);
language!(python, "raise RuntimeError(\"on purpose\")");
language!(js, "on purpose");
language!(c, "fg_run");

#[tokio::test]
#[ignore = "needs the toolchains"]
async fn the_personal_data_example_spares_the_tools_that_it_is_told_to() {
    let setup = example("personal-data").await;
    let setup = setup.config("plugins.personal-data.settings.allow.get_weather = ['email']");
    let proxy = setup.start().await;
    let request =
        json!({"messages": [{"role": "user", "content": "Weather for ann@example.com?"}]});
    let answer =
        proxy.play(request, &["+44 20 7946 0000", "ann@example.com"].map(Step::weather)).await;
    assert_eq!(answer.calls, [weather("ann@example.com")]);
    assert_has(&proxy.backend.last_heard(), "phone at /city");

    let setup =
        proxy.setup.file("config.toml", "plugins.personal-data.settings.allow.a = ['mail']");
    assert_has(
        &setup.run("plugin list").await.2,
        "refuses to start: `allow` gives each tool a list",
    );
}

#[tokio::test]
#[ignore = "needs the toolchains"]
async fn the_github_example_reaches_its_api_with_a_key_that_the_host_holds() {
    let (api, setup) = (Backend::start().await, example("github-issues").await);
    let config = format!(
        "plugins.github-issues = {{ allow_net = ['{0}'], settings.api_url = '{0}' }}\n\
         secrets.TOKEN = {{ plugin = 'github-issues', origin = '{0}' }}",
        api.url()
    );
    let setup = setup.config(&config).env("TOKEN", "hunter2hunter2");
    let listed: Value = json!([
        {"number": 7, "title": "Crash on å", "state": "open"},
        {"number": 8, "title": "Fix it", "state": "open", "pull_request": {}},
    ]);
    api.script([Step::raw(200, &listed.to_string()), Step::raw(404, "{}")]);

    let list = async || setup.call("list_issues", json!({"repository": "a/b"})).await;

    assert_eq!(list().await, ("#7 (open) Crash on å".into(), false));
    assert_eq!(list().await, ("There is no such repository.".into(), true));
    let seen = api.seen().remove(0);
    assert_eq!(seen.target, "/repos/a/b/issues?state=open");
    assert_eq!(seen.headers["authorization"], "Bearer hunter2hunter2");
}

#[tokio::test]
#[ignore = "needs the toolchains"]
async fn the_tag_calls_and_chinese_examples_act_on_requests() {
    let proxy = example("tag-calls").await.start().await;
    let answer = proxy.hears("<get_weather><city>Oslo</city></get_weather>").await;
    assert_eq!((answer.calls, &*answer.text), (vec![weather("Oslo")], ""));

    let proxy = example("nudges-zh").await.start().await;
    proxy.play(json!({}), &[Step::call("tides", json!({})), Step::weather("Oslo")]).await;
    assert_has(&proxy.backend.last_heard(), "没有名为 `tides` 的工具");
}

#[tokio::test]
#[ignore = "needs the toolchains"]
async fn the_known_addresses_example_refuses_an_address_that_the_user_never_gave() {
    let proxy = example("known-addresses").await.start().await;
    let messages = json!([{"role": "user", "content": "Write to ann@example.org."}]);
    let steps = ["ann@example.com", "ann@example.org"].map(Step::weather);
    assert_eq!(
        proxy.play_both(json!({"messages": messages}), &steps).await.calls,
        [weather("ann@example.org")]
    );
    assert_has(&proxy.backend.last_heard(), "The user has not given the address ann@example.com");
}

#[tokio::test]
#[ignore = "needs the toolchains"]
async fn the_current_date_example_ends_the_system_message_with_todays_date() {
    let proxy = example("current-date").await.start().await;
    let today =
        || format!("Rules.\n\nToday is {} (UTC).", jiff::Timestamp::now().strftime("%A, %F"));
    let messages =
        json!([{"role": "system", "content": "Rules."}, {"role": "user", "content": "Hello."}]);
    let before = today();
    proxy.play(json!({"messages": messages}), &[Step::text("Hello.")]).await;
    let sent = proxy.backend.seen()[0].messages()[0]["content"].clone();
    assert!(sent == before || sent == today(), "{sent}");
}

#[tokio::test]
#[ignore = "needs the toolchains"]
async fn a_failed_build_shows_why_and_keeps_the_last_good_one() {
    let setup = setup();
    setup.run("plugin new p --kind parser --lang c").await;
    build_and_test(&setup, "p").await;
    let source = setup.read("p/plugin.c");
    for (from, to, cause) in [
        ("strcspn(", "strcspn(,", "plugin.c:"),
        ("markers", "marks", "unknown field `marks`"),
        ("\\\"p\\\"", "\\\"q\\\"", "calls the plugin `q`"),
        ("void fg_parse", "fg_output fg_run();\nvoid fg_parse", "to `roles` in plugin.toml"),
    ] {
        std::fs::write(setup.path("p/plugin.c"), source.replace(from, to)).unwrap();
        let (code, _, error) = setup.run("plugin build p").await;
        assert_eq!(code, 1);
        assert_has(&error, cause);
    }
    let (code, _, log) = setup.run("plugin test p").await;
    assert_eq!(code, 0);
    assert_has(&log, "plugin.c has changed since");
}

#[tokio::test]
#[ignore = "needs the toolchains"]
async fn a_plain_component_built_with_componentize_py_runs_as_tools() {
    let setup = copy_of("tests/guests/plain");
    let mut build = tokio::process::Command::new("componentize-py");
    build.args([
        "--wit-path",
        "shop.wit",
        "--world",
        "shop",
        "componentize",
        "app",
        "-o",
        "shop.wasm",
    ]);
    assert!(build.current_dir(setup.path("p")).status().await.unwrap().success());
    super::plain::the_shop_works(std::fs::read(setup.path("p/shop.wasm")).unwrap()).await;
}
