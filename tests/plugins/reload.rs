//! Changes to the plugin folder of a running proxy.

use std::fs;
use std::sync::atomic::{AtomicBool, Ordering};

use serde_json::{Value, json};

use crate::support::{
    Answer, Events, OSLO, Proxy, Setup, Step, assert_has, guest, request, rival, sha256, until,
    weather,
};

const ARROWS: &str = "==> get_weather ~ city: Oslo <==";

impl Proxy {
    /// Makes a change, and waits until the log has `line` once more.
    async fn change(&self, line: &str, change: impl FnOnce(&Setup) -> std::io::Result<()>) {
        let before = self.log().matches(line).count();
        change(&self.setup).unwrap();
        until(|| self.log().matches(line).count() > before).await;
    }

    async fn put(&self, file: &str, bytes: &[u8], line: &str) {
        let write = |setup: &Setup| {
            fs::create_dir_all(setup.path("plugins"))?;
            fs::write(setup.path("plugins").join(file), bytes)
        };
        self.change(line, write).await;
    }

    async fn remove(&self, file: &str, line: &str) {
        self.change(line, |setup| fs::remove_file(setup.path("plugins").join(file))).await;
    }

    /// The city that the `rival` guest reads into any call, or Oslo without it.
    async fn city(&self) -> Value {
        self.hears(OSLO).await.calls[0]["arguments"]["city"].clone()
    }
}

fn with_rival(city: &str) -> Setup {
    Setup::new().file("plugins/rival.wasm", rival(city))
}

#[tokio::test]
async fn adding_replacing_and_removing_take_effect_and_are_audited() {
    let proxy = Setup::new().flags("--audit-log audit.jsonl").start().await;

    for city in ["Paris", "Tokyo"] {
        proxy.put("rival.wasm", &rival(city), "plugin `rival` from").await;
        assert_eq!(proxy.city().await, city);
        assert_has(proxy.setup.read("audit.jsonl").lines().last().unwrap(), &sha256(&rival(city)));
    }
    proxy.remove("rival.wasm", "plugin `rival` is removed").await;
    assert_eq!(proxy.city().await, "Oslo");
}

#[tokio::test]
async fn a_half_copied_file_keeps_the_last_good_version_and_holds_up_no_other() {
    let (proxy, next) = (with_rival("Paris").start().await, rival("Tokyo"));

    proxy.put("rival.wasm", &next[..next.len() / 2], "rival.wasm is not a valid component").await;
    proxy.put("arrows.wasm", &guest("arrows"), "plugin `arrows` from").await;

    assert_eq!(proxy.city().await, "Paris");
    assert_eq!(proxy.hears(ARROWS).await.calls, [weather("Oslo")]);
    proxy.put("rival.wasm", &next, "plugin `rival` from").await;
    assert_eq!(proxy.city().await, "Tokyo");
}

#[tokio::test]
async fn a_replacement_of_the_same_size_and_time_is_noticed() {
    let proxy = with_rival("Paris").start().await;
    let replace = |setup: &Setup| {
        let path = setup.path("plugins/rival.wasm");
        let modified = path.metadata()?.modified()?;
        fs::write(&path, rival("Tokyo"))?;
        fs::File::options().write(true).open(&path)?.set_modified(modified)
    };
    proxy.change("plugin `rival` from", replace).await;
    assert_eq!(proxy.city().await, "Tokyo");
}

#[tokio::test]
async fn a_newcomer_gets_a_name_only_once_its_owner_has_gone() {
    let proxy = with_rival("Paris").start().await;

    proxy.put("a.wasm", &rival("Tokyo"), "which plugins/rival.wasm already has").await;
    assert_eq!(proxy.city().await, "Paris");

    proxy.put("rival.wasm", b"half", "stays as it was").await;
    assert_eq!(proxy.city().await, "Paris");
    proxy.put("rival.wasm", &rival("Quito"), "plugin `rival` from").await;
    assert_eq!(proxy.city().await, "Quito");

    proxy.remove("rival.wasm", "plugin `rival` from plugins/a.wasm").await;
    assert_eq!(proxy.city().await, "Tokyo");
}

#[tokio::test]
async fn a_plugin_that_the_config_counts_on_outlasts_its_file_and_keeps_its_pin() {
    let pin = format!("plugins.rival.sha256 = '{}'", sha256(&rival("Paris")));
    let proxy = with_rival("Paris").config(&pin).start().await;

    proxy.put("rival.wasm", &rival("Tokyo"), "the config pins another").await;
    proxy.put("rival.wasm", &guest("censor"), "no longer holds `rival`").await;
    proxy.remove("rival.wasm", "stays as it was until the next start").await;
    proxy.put("arrows.wasm", &guest("arrows"), "plugin `arrows` from").await;

    assert_eq!(proxy.city().await, "Paris");
}

#[tokio::test]
async fn a_replacement_gets_the_settings_of_its_name() {
    let proxy = with_rival("Paris").config("plugins.rival.settings.city = 'Lima'").start().await;
    proxy.put("rival.wasm", &rival("Tokyo"), "plugin `rival` from").await;
    assert_eq!(proxy.city().await, "Lima");
}

#[tokio::test]
async fn a_request_in_flight_ends_on_the_set_that_it_began_with() {
    let proxy = with_rival("Paris").start().await;
    let tap = proxy.backend.tap();
    tap.say("Looking. ");
    let mut events =
        Events::new(proxy.post(request(json!({"stream": true}))).send().await.unwrap());
    events.until("Looking").await;

    proxy.put("rival.wasm", &rival("Tokyo"), "plugin `rival` from").await;
    assert_eq!(proxy.city().await, "Tokyo");
    tap.say(OSLO);
    tap.finish();

    assert_eq!(events.finish().await.calls, [weather("Paris")]);
}

#[tokio::test]
async fn no_request_fails_or_misses_the_plugin_while_it_is_swapped() {
    let (proxy, is_done) = (with_rival("Paris").start().await, AtomicBool::new(false));
    proxy.backend.model(|_| Step::text(OSLO));
    let client = async || {
        while !is_done.load(Ordering::Relaxed) {
            let Answer { calls, .. } = proxy.chat(&request(json!({}))).await;
            assert!(calls == [weather("Paris")] || calls == [weather("Tokyo")], "{calls:?}");
        }
    };
    let swaps = async {
        for city in ["Tokyo", "Paris"].repeat(3) {
            proxy.put("rival.wasm", &rival(city), "plugin `rival` from").await;
        }
        is_done.store(true, Ordering::Relaxed);
    };
    tokio::join!(client(), client(), swaps);
}

#[tokio::test]
async fn what_a_plugin_could_have_planted_is_not_loaded() {
    let config = "plugins_dir = 'plugins'\nplugins.rival.allow_write = ['plugins']";
    let writable = with_rival("Paris").config(config).start().await;
    assert_has(&writable.log(), "plugins are not reloaded, because a write grant covers plugins");
    fs::write(writable.setup.path("plugins/rival.wasm"), rival("Tokyo")).unwrap();

    let in_workspace = Setup::new().config("workspace = '.'").start().await;
    in_workspace
        .put("rival.wasm", &rival("Tokyo"), "lies among the files that tools work on")
        .await;

    assert_eq!([writable.city().await, in_workspace.city().await], ["Paris", "Oslo"]);
}

#[tokio::test]
async fn a_link_into_a_write_grant_stops_the_reloading() {
    let config = "plugins_dir = 'plugins'\nplugins.rival.allow_write = ['work']";
    let proxy =
        with_rival("Paris").file("work/a.wasm", guest("arrows")).config(config).start().await;
    let link =
        |setup: &Setup| std::os::unix::fs::symlink("../work/a.wasm", setup.path("plugins/a.wasm"));
    proxy.change("a write grant covers plugins/a.wasm", link).await;
    assert!(proxy.hears(ARROWS).await.calls.is_empty());
}

#[tokio::test]
async fn the_plugins_outlast_a_named_folder_that_goes_missing() {
    let proxy = with_rival("Paris").flags("--plugins plugins").start().await;
    let away = |setup: &Setup| fs::rename(setup.path("plugins"), setup.path("away"));
    proxy.change("the plugins stay as they are: cannot read", away).await;
    assert_eq!(proxy.city().await, "Paris");
}

#[tokio::test]
async fn a_validator_outlasts_its_file() {
    let proxy = Setup::new().guest("unruly").start().await;
    proxy.put("unruly.wasm", b"corrupt", "is not WebAssembly").await;
    proxy.remove("unruly.wasm", "stays as it was until the next start").await;
    assert_eq!(proxy.play(json!({}), &[Step::weather("@validator mute")]).await.status, 500);
}
