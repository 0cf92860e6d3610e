//! HTTPS, for the proxy and the MCP server.

use serde_json::json;

use crate::support::{Proxy, Setup, Step, assert_has, request, weather};

const FLAGS: &str = "--tls-cert cert.pem --tls-key key.pem";

/// With a certificate for loopback as Windows would save it, its key, and the key of another.
fn certified() -> Setup {
    let setup = Setup::new().env("FORGE_MCP_TOKEN", "a-long-token");
    for key in ["other.pem", "key.pem"] {
        let arguments = format!(
            "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout {key} -out plain.pem -subj /CN=test \
             -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:FALSE"
        );
        let mut openssl = std::process::Command::new("openssl");
        assert!(
            openssl
                .args(arguments.split_whitespace())
                .current_dir(setup.path(""))
                .output()
                .unwrap()
                .status
                .success()
        );
    }
    let saved = format!("\u{feff}{}", setup.read("plain.pem").replace('\n', "\r\n"));
    setup.file("cert.pem", saved)
}

fn trusting(server: Proxy) -> Proxy {
    let certificate = reqwest::Certificate::from_pem(server.setup.read("plain.pem").as_bytes());
    let client = reqwest::Client::builder().no_proxy().tls_certs_only([certificate.unwrap()]);
    assert_has(&server.url, "https://");
    Proxy { client: client.build().unwrap(), ..server }
}

#[tokio::test]
async fn both_servers_speak_only_tls_and_a_silent_client_holds_up_no_other() {
    let proxy = trusting(certified().flags(FLAGS).start().await);
    let _silent =
        tokio::net::TcpStream::connect(proxy.url.trim_start_matches("https://")).await.unwrap();
    assert!(proxy.client.get(proxy.url.replace("https", "http")).send().await.is_err());
    assert_eq!(proxy.play_both(json!({}), &[Step::weather("Oslo")]).await.calls, [weather("Oslo")]);

    let server = trusting(certified().flags(FLAGS).start_as("mcp --http 127.0.0.1:0").await);
    assert_eq!(server.post_to("", request(json!({}))).send().await.unwrap().status(), 401);
}

#[tokio::test]
async fn a_wrong_file_is_named() {
    let (setup, proxy) = (certified(), "proxy --backend-url http://127.0.0.1:9");
    for (command, flags, cause) in [
        (proxy, "--tls-cert cert.pem", "go together"),
        (proxy, "--tls-cert none.pem --tls-key key.pem", "cannot read none.pem"),
        (proxy, "--tls-cert key.pem --tls-key key.pem", "key.pem is not a list of certificates"),
        (proxy, "--tls-cert cert.pem --tls-key cert.pem", "cert.pem has no private key"),
        (
            "mcp --http",
            "--tls-cert cert.pem --tls-key other.pem",
            "other.pem is no key for cert.pem",
        ),
        ("mcp", FLAGS, "need --http"),
    ] {
        let (status, _, error) = setup.run(&format!("{command} {flags}")).await;
        assert_eq!(status, 2, "{error}");
        assert_has(&error, cause);
    }
}
