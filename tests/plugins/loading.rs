//! Finding plugins, and refusing the files that are none.

use serde_json::{Value, json};

use crate::support::{Setup, assert_has, guest};

async fn list(setup: &Setup) -> Vec<Value> {
    serde_json::from_str(&setup.run("plugin list --json").await.1).unwrap()
}

/// The same component, as if built against another version of the contract.
fn for_next_version(mut component: Vec<u8>) -> Vec<u8> {
    let (this, next) = (b"@0.1.0", b"@0.2.0");
    for at in 0..component.len() {
        if component[at..].starts_with(this) {
            component[at..at + next.len()].copy_from_slice(next);
        }
    }
    component
}

#[tokio::test]
async fn a_file_that_is_no_plugin_is_reported_and_stops_the_start() {
    let arrows = guest("arrows");
    let mismatch = r#"(component
        (instance $empty)
        (export "forge:plugin/about@0.1.0" (instance $empty))
        (export "forge:plugin/parser@0.1.0" (instance $empty)))"#;
    let greedy = mismatch.replace(
        "(component",
        r#"(component (import "acme:db/query" (instance (export "run" (func))))"#,
    );
    let files = [
        ("garbage", b"not wasm at all".to_vec(), "is not WebAssembly"),
        ("empty", Vec::new(), "is not WebAssembly"),
        ("core", wat::parse_str("(module)").unwrap(), "is a core module"),
        ("half", arrows[..arrows.len() / 2].to_vec(), "is not a valid component"),
        ("other", wat::parse_str("(component)").unwrap(), "does not export forge:plugin/about"),
        ("hollow", wat::parse_str(mismatch).unwrap(), "does not fit the plugin interface"),
        (
            "greedy",
            wat::parse_str(greedy).unwrap(),
            "imports acme:db/query, which this forgeguard does not offer",
        ),
        ("future", for_next_version(arrows.clone()), "was built for forge:plugin@0.2.0"),
        ("twin", arrows, "has the name `arrows`, which plugins/arrows.wasm already has"),
    ];
    let drop_in = |setup: Setup, (name, bytes, _): &(_, Vec<u8>, _)| {
        setup.file(&format!("plugins/{name}.wasm"), bytes)
    };
    let setup = files.iter().fold(Setup::new().guest("arrows"), drop_in);

    let huge = std::fs::File::create(setup.path("plugins/huge.wasm")).unwrap();
    huge.set_len(1 << 40).unwrap();

    let (code, _, listed) = setup.run("plugin list").await;
    let (status, _, refusal) = setup.run("proxy --port 0 --backend-url http://127.0.0.1:9").await;

    assert_eq!((code, status), (1, 2));
    assert_has(&listed, "plugins/huge.wasm is larger than 128 MiB");
    for (name, _, cause) in files {
        assert_has(&listed, &format!("plugins/{name}.wasm {cause}"));
        assert_has(&refusal, &format!("plugins/{name}.wasm {cause}"));
    }
    let proxy = setup.flags("--no-plugins").start().await;
    assert_eq!(proxy.hears("==> get_weather ~ city: Oslo <==").await.calls.len(), 0);
}

#[tokio::test]
async fn a_drop_in_that_git_tracks_loads_only_if_pinned_or_named() {
    let pin = format!("plugins.arrows.sha256 = '{}'", crate::support::sha256(&guest("arrows")));
    let setup = Setup::new().guest("arrows").file("pin.toml", pin);
    setup.git("init");
    assert_eq!(setup.run("tool list").await.0, 0);

    setup.git("add plugins");
    let (code, _, refusal) = setup.run("tool list").await;
    assert_eq!(code, 2);
    assert_has(&refusal, "is tracked by Git");
    for flags in ["--plugins plugins", "--config pin.toml"] {
        assert_has(&setup.run(&format!("plugin list {flags}")).await.1, "arrows");
    }
}

#[tokio::test]
async fn the_list_shows_each_plugins_roles_in_running_order() {
    let setup = Setup::new()
        .file("mine/ALL.WASM", guest("all_roles"))
        .file("mine/notes.txt", "")
        .flags("--plugins mine");
    let plugins = list(&setup).await;

    assert_eq!(plugins[0]["name"], "all-roles");
    assert_eq!(plugins[0]["roles"], json!(["parser", "validator", "nudge", "tool", "filter"]));
    assert_eq!(
        (&plugins[0]["version"], &plugins[0]["file"]),
        (&json!("1.2.3"), &json!("mine/ALL.WASM"))
    );
    assert!(plugins.is_sorted_by_key(|plugin| plugin["order"].as_i64()));
    let (code, table, _) = setup.run("plugin list").await;
    assert_eq!((code, table.lines().count()), (0, plugins.len() + 1));
}

#[tokio::test]
async fn a_drop_in_takes_a_bundled_plugins_place_only_when_that_is_disabled() {
    let mut impostor = guest("arrows");
    let at = impostor.windows(6).rposition(|bytes| bytes == b"arrows").unwrap();
    impostor[at..at + 6].copy_from_slice(b"quotes");
    let setup = Setup::new().file("plugins/impostor.wasm", impostor);
    assert_has(&setup.run("plugin list").await.2, "which an enabled bundled plugin already has");

    let plugins = list(&setup.config("plugins.quotes.enabled = false")).await;
    let named = plugins.iter().filter(|plugin| plugin["name"] == "quotes");
    let states: Vec<_> =
        named.map(|plugin| (plugin["file"].is_string(), plugin["enabled"] == true)).collect();
    assert_eq!(states, [(true, true), (false, false)]);
}

#[tokio::test]
async fn a_plugin_that_the_config_counts_on_must_load() {
    let setup = Setup::new().file("plugins/guard.wasm", "damaged").config("\n[plugins.guard]");
    let (code, _, error) = setup.run("proxy --backend-url http://127.0.0.1:1").await;
    assert_eq!(code, 2);
    assert_has(&error, "config.toml:2: no plugin named \"guard\" is loaded");
    assert_has(&error, "plugins/guard.wasm is not WebAssembly");

    let setup = Setup::new().guest("rival").config("[plugins.rival.settings]\ntown = 'Oslo'");
    assert_has(
        &setup.run("plugin list").await.2,
        "plugin `rival` (plugins/rival.wasm) refuses to start: unknown field `town`",
    );
}

#[tokio::test]
async fn the_configs_plugin_folder_is_relative_to_the_file() {
    let setup = Setup::new()
        .file("etc/mine/a.wasm", guest("arrows"))
        .file("etc/c.toml", "plugins_dir = 'mine'");
    assert_eq!(list(&setup.flags("--config etc/c.toml")).await[0]["name"], "arrows");
}

#[tokio::test]
async fn listing_compiles_no_bundled_plugin_and_says_what_each_would_say_itself() {
    let json = async |setup: &Setup, command| {
        serde_json::from_str::<Vec<Value>>(&setup.run(command).await.1).unwrap()
    };
    let cold = Setup::new().config("cache_dir = 'cache'");
    let listed = json(&cold, "plugin list --json").await;
    assert!(!cold.path("cache").exists());

    // A plugin that the config names is compiled.
    let named: String =
        listed.iter().map(|plugin| format!("[plugins.{}]\n", plugin["name"])).collect();
    assert_eq!(listed, json(&Setup::new().config(&named), "plugin list --json").await);
    let folders = ["bundled", "toolbox"]
        .map(|group| format!("{}/../../plugins/{group}", env!("CARGO_MANIFEST_DIR")));
    assert_eq!(listed.len(), folders.iter().flat_map(std::fs::read_dir).flatten().count());

    let tools = json(&Setup::new(), "tool list --json").await;
    for plugin in
        serde_json::from_str::<Vec<Value>>(include_str!("../../plugins/index.json")).unwrap()
    {
        let own = tools.iter().filter(|tool| tool["plugin"] == plugin["name"]);
        assert_eq!(plugin["tools"], own.map(|tool| tool["name"].clone()).collect::<Value>());
    }
}
