//! Plugins that load because a trusted key has signed them.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use crate::support::{Setup, assert_has, guest, rival};

/// Returns the signed component, and the config that trusts the key.
pub(super) async fn sign(author: &Setup, component: Vec<u8>, key: &str) -> (Vec<u8>, String) {
    fs::write(author.path("a.wasm"), component).unwrap();
    let new = if author.path(key).exists() { "" } else { "--new-key" };
    let (code, printed, error) = author.run(&format!("plugin sign a.wasm --key {key} {new}")).await;
    assert_eq!(code, 0, "{error}");
    (fs::read(author.path("a.wasm")).unwrap(), printed.split_once("\n\n").unwrap().1.to_owned())
}

#[tokio::test]
async fn a_trusted_key_stands_for_each_version_of_one_plugin() {
    let author = Setup::new();
    let (first, trust) = sign(&author, rival("Paris"), "key").await;
    let (second, _) = sign(&author, rival("Tokyo"), "key").await;
    let (foreign, _) = sign(&author, first.clone(), "other").await;
    let (unrelated, _) = sign(&author, guest("arrows"), "key").await;
    let mut changed = first.clone();
    let at = changed.windows(5).position(|bytes| bytes == b"Paris").unwrap();
    changed[at] = b'B';
    let extended = forgeguard_sandbox::with_section(&first, "more", b"data");

    // In the workspace, nothing loads unless the config vouches for it.
    for (place, cause) in [
        ("workspace = '.'", "lies among the files"),
        ("", "is not signed by one of its `trusted_keys`"),
    ] {
        let start = async |component: &Vec<u8>| {
            Setup::new()
                .file("plugins/a.wasm", component)
                .config(&format!("{place}\n{trust}"))
                .run("tool list")
                .await
        };
        for component in [&first, &second] {
            assert_eq!(start(component).await.0, 0);
        }
        for component in [&rival("Paris"), &foreign, &changed, &extended] {
            let (code, _, error) = start(component).await;
            assert_eq!(code, 2);
            assert_has(&error, cause);
        }
    }
    let both = Setup::new().file("plugins/a.wasm", first).file("plugins/b.wasm", unrelated);
    assert_has(
        &both.config(&format!("workspace = '.'\n{trust}")).run("tool list").await.2,
        "b.wasm lies among the files",
    );
}

#[tokio::test]
async fn a_key_is_private_and_never_replaced_and_a_wrong_one_is_named() {
    let author = Setup::new().file("junk", "no key");
    let (_, trust) = sign(&author, rival("Paris"), "key").await;
    assert_eq!(author.path("key").metadata().unwrap().permissions().mode() & 0o777, 0o600);
    for (flags, cause) in [
        ("key --new-key", "exists"),
        ("absent", "--new-key creates it"),
        ("junk", "cannot use the key junk"),
    ] {
        assert_has(&author.run(&format!("plugin sign a.wasm --key {flags}")).await.2, cause);
    }
    fs::write(author.path("key"), format!("\u{feff}{}", author.read("key").replace('\n', "\r\n")))
        .unwrap();
    assert_eq!(sign(&author, rival("Tokyo"), "key").await.1, trust);

    let wrong = Setup::new().config("\nplugins.rival.trusted_keys = ['ssh-ed25519 AAAA']");
    assert_has(&wrong.run("plugin list").await.2, "config.toml:2: expected a minisign public key");
}
