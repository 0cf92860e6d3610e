//! Components that know nothing of our interface, as tools.

use serde_json::{Value, json};

use crate::support::{Bench, Setup, assert_has, guest};

const SOURCE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../tests/guests/plain");

/// `component` implements `shop.wit`.
pub(super) async fn the_shop_works(component: Vec<u8>) {
    let setup = Setup::new()
        .file("My Shop.WASM", component)
        .file("ro/a", "read")
        .file("rw/b", "old")
        .file("rw/.env", "secret")
        .file("c", "outside");
    let wit = format!("{SOURCE}/shop.wit");
    for (command, more) in
        [("plugin document", &["My Shop.WASM", &wit][..]), ("plugin add", &["My Shop.WASM"])]
    {
        let (code, _, error) = setup.run_with(command, more).await;
        assert_eq!(code, 0, "{error}");
    }
    let listed: Vec<Value> = serde_json::from_str(&setup.run("tool list --json").await.1).unwrap();
    let mut tools: Vec<_> = listed
        .iter()
        .filter(|tool| tool["plugin"] == "my-shop" && tool["available"] == true)
        .collect();
    tools.sort_by_key(|tool| tool["name"].as_str());
    assert_eq!(
        tools.iter().map(|tool| json!([tool["name"], tool["description"]])).collect::<Value>(),
        json!([
            ["append_note", "Appends to a file, and gives its whole text."],
            ["orders_status", "status"],
            ["place_order", "Places an order, and gives its receipt."],
            ["status", "status"],
        ])
    );
    assert_eq!(tools[0]["parameters"]["required"], json!(["path"]));

    let bench = Bench::with(
        setup,
        "plugins_dir = 'plugins'\nallow_read = ['ro']\nallow_write = ['rw']\ndeny = ['.env']",
    )
    .await;
    for payment in [json!("cash"), json!({"card": "å"})] {
        let items = json!([
            {"name": "tea", "unit_price": 1.5, "count": 3, "size": "extra-large"},
            {"name": "cup", "unit_price": 0.25, "count": 1, "size": null},
        ]);
        let mut order = json!({"items": items, "extras": ["gift-wrap"], "payment": payment, "slot": ["ø", i64::MIN]});
        let receipt = bench.json("place_order", order.clone()).await;
        order["total"] = json!(4.75);
        assert_eq!(receipt, order);
    }
    let order = |items: Value, slot: Value| json!({"items": items, "extras": [], "payment": "cash", "slot": slot});
    for (arguments, class, cause) in [
        (order(json!([]), json!(["a", 2.0])), "failed", "The order is empty."),
        (
            order(json!([{"name": "a", "unit_price": 1, "count": 256}]), json!(["a", 1])),
            "invalid",
            "255",
        ),
        (order(json!([]), json!(["a", u64::MAX])), "invalid", "`slot` does not fit"),
    ] {
        let output = bench.call("place_order", arguments).await;
        assert_eq!(output.error_class(), Some(class), "{output:?}");
        assert_has(&output.content, cause);
    }
    assert_eq!(bench.call("status", json!({})).await.content, "ok");
    assert_eq!(bench.call("orders_status", json!({})).await.content, "open");

    let root = bench.setup.path("").canonicalize().unwrap();
    for (path, text, result) in [
        ("ro/a", None, Some("read")),
        ("rw/b", Some("er"), Some("older")),
        ("ro/a", Some("er"), None),
        ("rw/.env", None, None),
        ("c", None, None),
    ] {
        let output =
            bench.call("append_note", json!({"path": root.join(path), "text": text})).await;
        assert_eq!((!output.is_error).then_some(&*output.content), result, "{output:?}");
    }
}

#[tokio::test]
async fn one_built_with_wit_bindgen_runs_as_tools_under_the_grants() {
    the_shop_works(guest("shop")).await;
}

#[tokio::test]
async fn one_that_is_dropped_in_needs_no_docs_and_takes_no_settings() {
    let setup = Setup::new().guest("shop");
    assert_eq!(setup.call("orders_status", json!({})).await, ("open".into(), false));
    let setup = setup.file("other.wit", "package a:b;\n/// Other.\nworld other {}");
    assert_has(
        &setup.run("plugin document plugins/shop.wasm other.wit").await.2,
        "has no comment on any tool",
    );
    let (code, _, error) = setup.config("plugins.shop.settings.a = 1").run("tool list").await;
    assert_eq!(code, 2);
    assert_has(&error, "cannot read settings");
}
