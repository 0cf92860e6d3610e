//! Sharing plugins through a real OCI registry, on loopback.

use std::fs::File;

use serde_json::json;
use tokio::process::{Child, Command};

use crate::support::{Setup, assert_has, guest, sha256, until};

/// The user `ann` with the password `swordfish`.
const HTPASSWD: &str = "ann:$2b$04$yXBHuzcjm0kAfnUdxEZPn.KcAKlC2NI9f4koZRrQPjQ8ZzyQmpseu";
const LOGIN: &str = "YW5uOnN3b3JkZmlzaA==";

/// Serves `store` in the setup's folder with these further `settings`, and returns its address.
async fn start(setup: &Setup, name: &str, settings: &[(&str, &str)]) -> (Child, String) {
    let config =
        "version: 0.1\nstorage: {filesystem: {rootdirectory: store}}\nhttp: {addr: '127.0.0.1:0'}";
    std::fs::write(setup.path("registry.yml"), config).unwrap();
    let log = File::create(setup.path(name)).unwrap();
    let mut command = Command::new("docker-registry");
    command
        .args(["serve", "registry.yml"])
        .current_dir(setup.path(""))
        .envs(settings.iter().copied());
    let child =
        command.stdout(log.try_clone().unwrap()).stderr(log).kill_on_drop(true).spawn().unwrap();
    until(|| setup.read(name).contains("listening on ")).await;
    let log = setup.read(name);
    let address = log.split("listening on ").nth(1).unwrap().split([',', '"']).next().unwrap();
    (child, address.to_owned())
}

fn sharer() -> Setup {
    Setup::new().file("a.wasm", guest("arrows")).env("DOCKER_CONFIG", "docker")
}

#[tokio::test]
#[ignore = "needs docker-registry"]
async fn what_is_pushed_is_added_by_the_line_that_push_prints() {
    let setup = sharer().file("htpasswd", HTPASSWD);
    let settings =
        [("REGISTRY_AUTH_HTPASSWD_REALM", "test"), ("REGISTRY_AUTH_HTPASSWD_PATH", "htpasswd")];
    let (_registry, address) = start(&setup, "log", &settings).await;
    let push = format!("plugin push a.wasm oci://{address}/team/arrows:1");
    assert_has(&setup.run(&push).await.2, "cannot push to oci://");

    let setup = setup.file(
        "docker/config.json",
        format!(r#"{{"auths": {{"{address}": {{"auth": "{LOGIN}"}}}}}}"#),
    );
    let (_, printed, log) = setup.run(&push).await;
    let add = printed.split_once("forgeguard ").expect(&log).1;
    assert_has(add, &sha256(&guest("arrows")));
    assert_has(&setup.run(&add.replace(":1 ", ":2 ")).await.2, "manifest unknown");
    assert_eq!(setup.run(add).await.0, 0);
    assert!(std::fs::read(setup.path("plugins/arrows.wasm")).unwrap() == guest("arrows"));

    let pin = sha256(&guest("arrows"));
    let blob = format!("store/docker/registry/v2/blobs/sha256/{}/{pin}/data", &pin[..2]);
    let setup = setup.file(&blob, guest("rival"));
    let (code, _, error) = setup.run(&format!("plugin add oci://{address}/team/arrows:1")).await;
    assert!(
        code == 1 && error.contains("igest") && !setup.path("plugins/rival.wasm").exists(),
        "{error}"
    );
}

#[tokio::test]
#[ignore = "needs docker-registry and openssl"]
async fn an_https_url_is_added_only_from_a_server_that_is_trusted() {
    let setup = sharer();
    let (_plain, address) = start(&setup, "log", &[]).await;
    setup.run(&format!("plugin push a.wasm oci://{address}/arrows:1")).await;
    let certify = "req -x509 -newkey rsa:2048 -nodes -keyout key.pem -out cert.pem -subj /CN=test \
                   -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:FALSE";
    let made = Command::new("openssl")
        .args(certify.split_whitespace())
        .current_dir(setup.path(""))
        .output()
        .await;
    assert!(made.unwrap().status.success());
    let settings =
        [("REGISTRY_HTTP_TLS_CERTIFICATE", "cert.pem"), ("REGISTRY_HTTP_TLS_KEY", "key.pem")];
    let (_secure, address) = start(&setup, "secure.log", &settings).await;
    let add =
        format!("plugin add https://{address}/v2/arrows/blobs/sha256:{}", sha256(&guest("arrows")));

    assert_has(&setup.run(&add).await.2, "certificate");
    let setup = setup.env("SSL_CERT_FILE", "cert.pem");
    let (code, _, error) = setup.run(&add).await;
    assert!(code == 0 && setup.path("plugins/arrows.wasm").exists(), "{error}");
}

#[tokio::test]
#[ignore = "needs docker-registry"]
async fn a_component_under_an_index_is_added() {
    let setup = sharer();
    let (_registry, address) = start(&setup, "log", &[]).await;
    setup.run(&format!("plugin push a.wasm oci://{address}/arrows:1")).await;
    let client = reqwest::Client::builder().no_proxy().tls_certs_only([]).build().unwrap();
    let [manifest_type, index_type] =
        ["manifest", "index"].map(|kind| format!("application/vnd.oci.image.{kind}.v1+json"));
    let url = |tag: &str| format!("http://{address}/v2/arrows/manifests/{tag}");
    let manifest = client
        .get(url("1"))
        .header("accept", &manifest_type)
        .send()
        .await
        .unwrap()
        .bytes()
        .await
        .unwrap();
    let entry = json!({
        "mediaType": manifest_type,
        "digest": format!("sha256:{}", sha256(&manifest)),
        "size": manifest.len(),
        "platform": {"architecture": "wasm", "os": "wasip2"},
    });
    let index = json!({"schemaVersion": 2, "mediaType": index_type, "manifests": [entry]});
    client
        .put(url("all"))
        .header("content-type", &index_type)
        .body(index.to_string())
        .send()
        .await
        .unwrap();
    let (code, _, error) = setup.run(&format!("plugin add oci://{address}/arrows:all")).await;
    assert!(code == 0 && setup.path("plugins/arrows.wasm").exists(), "{error}");
}
