//! `plugin update`, `plugin remove`, and the plugins that `plugin list` shows not to run.

use std::fs;

use serde_json::{Value, json};

use super::signing::sign;
use crate::support::{Setup, assert_has, guest, rival, sha256};

fn installed(setup: &Setup) -> Vec<u8> {
    fs::read(setup.path("plugins/rival.wasm")).unwrap()
}

#[tokio::test]
async fn an_update_comes_from_the_same_source_and_must_satisfy_the_config() {
    let setup = Setup::new().file("published/rival.wasm", rival("Paris"));
    assert_eq!(setup.run("plugin add published/rival.wasm").await.0, 0);
    assert_has(&setup.run("plugin update rival").await.1, "up to date");

    let (signed, trust) = sign(&setup, rival("Tokyo"), "key").await;
    let pin = format!("plugins.rival.sha256 = '{}'", sha256(&rival("Paris")));
    let mut setup = setup.config("");
    for (published, config, cause) in [
        (rival("Tokyo"), &*pin, "the config pins another"),
        (rival("Tokyo"), &trust, "is not signed"),
        (guest("arrows"), "", "now holds the plugin `arrows`"),
        (b"junk".to_vec(), "", "is not WebAssembly"),
    ] {
        setup = setup.file("published/rival.wasm", published).file("config.toml", config);
        assert_has(&setup.run("plugin update rival").await.2, cause);
        assert_eq!(installed(&setup), rival("Paris"));
    }
    let setup = setup.file("published/rival.wasm", &signed).file("config.toml", trust);
    assert_has(&setup.run("plugin update rival").await.1, &sha256(&signed));
    let setup = setup.file("published/rival.wasm", rival("Quito")).file("config.toml", "");
    assert_has(&setup.run("plugin update rival").await.2, "was pinned or signed");
    assert_eq!(installed(&setup), signed);

    let setup = setup.file("config.toml", pin);
    let (code, printed, _) = setup.run("plugin list").await;
    assert_eq!(code, 2);
    assert_has(printed.lines().last().unwrap(), "It has the SHA-256");
}

#[tokio::test]
async fn an_update_that_gains_a_power_needs_force() {
    let setup = Setup::new().file("plugins/rival.wasm", rival("Paris"));
    assert_has(&setup.run("plugin update rival").await.2, "it is not known where");

    let bare = wat::parse_str(
        r#"(component (core module $m (func (export "f"))) (core instance $i (instantiate $m))
            (func (export "ping") (canon lift (core func $i "f"))))"#,
    );
    let setup = setup
        .file("plugins/rival.wasm", bare.unwrap())
        .file("published/rival.wasm", rival("Paris"));
    let setup = setup
        .file("plugins/rival.source.toml", include_str!("../fixtures/stored/plugin-source-1.toml"));
    assert_has(&setup.run("plugin update rival").await.2, "the new version adds the role `parser`");
    assert_eq!(setup.run("plugin update rival --force").await.0, 0);
    assert_eq!(installed(&setup), rival("Paris"));
}

#[tokio::test]
async fn plugins_that_do_not_run_are_listed_with_the_cause_and_can_be_removed() {
    let setup = Setup::new().file("a.wasm", guest("arrows")).file("plugins/junk.wasm", "junk");
    assert_eq!(setup.run("plugin add a.wasm").await.0, 0);
    let setup = setup.config("plugins.arrows.enabled = false");
    let (code, printed, _) = setup.run("plugin list --json").await;
    let rows: Vec<Value> = serde_json::from_str(&printed).unwrap();
    let idle = rows
        .iter()
        .filter(|row| row["enabled"] == false)
        .map(|row| json!([row["name"], row["cause"]]));
    assert_eq!(
        (code, idle.collect::<Value>()),
        (
            1,
            json!([
                ["arrows", "is disabled under [plugins.arrows]"],
                ["junk", "is not WebAssembly"]
            ])
        )
    );
    assert_has(setup.run("plugin list").await.1.lines().last().unwrap(), "It is not WebAssembly");

    for (name, cause) in [
        ("arows", "did you mean `arrows`?"),
        ("repair", "that one is bundled"),
        ("../a", "no drop-in plugin"),
    ] {
        assert_has(&setup.run(&format!("plugin remove {name}")).await.2, cause);
    }
    assert_has(&setup.run("plugin remove arrows").await.1, "take [plugins.arrows] out");
    assert_eq!(setup.run("plugin remove junk").await.0, 0);
    assert_eq!(fs::read_dir(setup.path("plugins")).unwrap().count(), 0);
}
