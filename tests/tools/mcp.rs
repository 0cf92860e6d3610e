//! MCP in both directions, against the official Python SDK. `make test-services` installs it.

mod callers;

use std::process::Stdio;

use forgeguard::Workflow;
use serde_json::json;
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::process::Command;

use crate::proxy::managed::free_port;
use crate::support::{Backend, Bench, Person, Setup, Step, assert_has, until};
use crate::tools::shell::{is_running, long_time};

const SCRIPTS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../tests/tools/mcp");
const TOKEN: &str = "a-token-for-the-test";

fn notes(more: &str) -> String {
    format!(
        "[mcp_servers.notes]\ncommand = 'python3'\nargs = ['{SCRIPTS}/server.py']\nrequired = true\nstartup_timeout_sec = 300\n{more}"
    )
}

fn served() -> Setup {
    let config = "workspace = 'w'\nmemories = 'm'\nsearch_url = 'http://127.0.0.1:9'\nallow_run = true\n\
        plugins.redact.settings.patterns = ['PIN \\d+']";
    Setup::new()
        .file("w/a", "PIN 1\nmore\n")
        .file("w/wide.png", include_bytes!("../fixtures/wide.png"))
        .config(config)
}

async fn drive(setup: &Setup, script: &str, target: &[&str]) {
    let mut client = Command::new("python3");
    client.arg(format!("{SCRIPTS}/{script}")).args(target).current_dir(setup.path(""));
    let output = client.env("XDG_CACHE_HOME", env!("CARGO_TARGET_TMPDIR")).output().await.unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
}

#[tokio::test]
#[ignore = "needs the mcp package"]
async fn the_official_client_drives_the_server_on_standard_input() {
    drive(
        &served(),
        "client.py",
        &[env!("CARGO_BIN_EXE_forgeguard"), "mcp", "--config", "config.toml"],
    )
    .await;
}

#[tokio::test]
#[ignore = "needs the mcp package"]
async fn the_official_client_drives_the_server_over_http() {
    let setup = served().env("FORGE_MCP_TOKEN", TOKEN);
    let mut server =
        setup.command("mcp --http 127.0.0.1:0").stdout(Stdio::piped()).spawn().unwrap();
    let url =
        BufReader::new(server.stdout.take().unwrap()).lines().next_line().await.unwrap().unwrap();
    drive(&setup, "client.py", &[&url, TOKEN]).await;
}

#[tokio::test]
#[ignore = "needs the mcp package"]
async fn the_official_client_sees_a_servers_annotations_and_a_reload() {
    let setup = Setup::new().file("plugins/README", "").config(&notes(""));
    let plugin = format!("{SCRIPTS}/../../fixtures/frozen/tool/frozen-tool.wasm");
    drive(
        &setup,
        "gateway.py",
        &[&plugin, env!("CARGO_BIN_EXE_forgeguard"), "mcp", "--config", "config.toml"],
    )
    .await;
}

#[tokio::test]
async fn over_http_nothing_is_served_without_the_token() {
    let (code, _, error) = Setup::new().env("FORGE_MCP_TOKEN", "").run("mcp --http").await;
    assert_eq!(code, 2);
    assert_has(&error, "needs a token");

    let server =
        Setup::new().env("FORGE_MCP_TOKEN", TOKEN).start_as("mcp --http 127.0.0.1:0").await;
    let hello = json!({"jsonrpc": "2.0", "id": 1, "method": "initialize", "params": {
        "protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": {"name": "test", "version": "1"},
    }});
    for (token, status) in [("", 401), ("another-token", 401), (TOKEN, 200)] {
        let request = server.client.post(&server.url).bearer_auth(token).body(hello.to_string());
        let request = request
            .header("content-type", "application/json")
            .header("accept", "application/json, text/event-stream");
        assert_eq!(request.send().await.unwrap().status(), status);
    }
}

#[tokio::test]
#[ignore = "needs the mcp package"]
async fn a_servers_tools_pass_the_same_validators_approval_and_filters() {
    let config = format!(
        "tools.'mcp__notes__*'.approval = 'ask'\ntools.mcp__notes__add.approval = 'allow'\n\
         plugins.redact.settings.patterns = ['tea\\w+']\n{}",
        notes("env.DRINK = 'teapot'\ndisabled_tools = ['crash']")
    );
    let bench =
        Bench::attended(Setup::new(), &config, &Person::saying([false, true, true, true])).await;
    let add = |arguments| Step::call("mcp__notes__add", arguments);
    let steps = [add(json!({"a": 1})), add(json!({"a": "1", "b": 1.5})), Step::respond("2.5")];
    bench
        .play(&Workflow::new("Add 1 and 1.5.").tool("mcp__notes__*").tool("respond"), &steps)
        .await
        .unwrap();
    let (results, seen) = (bench.events("tool_finished"), bench.backend.seen());
    assert_eq!(
        results[0]["output"],
        json!({"content": "2.5", "is_error": false, "structured": {"result": 2.5}})
    );
    assert!(seen[0].text.contains("Adds two numbers.") && !seen[0].text.contains("crash"));

    assert_has(&bench.error("mcp__notes__environment", json!({})).await, "did not approve");
    let variables = bench.call("mcp__notes__environment", json!({})).await.content;
    assert!(
        variables.contains("DRINK=[redacted]") && !variables.contains("CARGO_MANIFEST_DIR"),
        "{variables}"
    );
    assert!(bench.call("mcp__notes__flood", json!({})).await.content.len() < 33 << 10);
    let picture = bench.call("mcp__notes__picture", json!({})).await;
    assert_eq!(picture.images().collect::<Vec<_>>(), ["data:image/png;base64,iVBORw=="]);
}

#[tokio::test]
#[ignore = "needs the mcp package"]
async fn a_server_may_hang_crash_or_change_its_tools() {
    let bench = Bench::with(
        Setup::new(),
        &format!(
            "tools.mcp__notes__hang.timeout_ms = 300\ntools.mcp__notes__block.timeout_ms = 300\n{}",
            notes("")
        ),
    )
    .await;
    for (tool, class) in [
        ("mcp__notes__hang", "timeout"),
        ("mcp__notes__block", "timeout"),
        ("mcp__notes__crash", "lost"),
    ] {
        let output = bench.call(tool, json!({})).await;
        assert_eq!(output.error_class(), Some(class));
        assert_has(&output.content, "may have had its effect");
        assert_eq!(bench.call("mcp__notes__add", json!({"a": 1, "b": 1})).await.content, "2.0");
    }
    bench.call("mcp__notes__grow", json!({})).await;
    until(|| bench.environment.tools().to_string().contains("mcp__notes__new_tool")).await;
    assert_eq!(bench.call("mcp__notes__new_tool", json!({})).await.content, "grown");
}

#[tokio::test]
#[ignore = "needs the mcp package"]
async fn a_servers_resources_are_listed_and_read() {
    let bench = Bench::with(Setup::new(), &notes("")).await;
    assert_eq!(
        bench.json("list_mcp_resources", json!({})).await["notes"]["resources"][0]["uri"],
        "notes://today"
    );
    let templates = bench.json("list_mcp_resource_templates", json!({"server": "notes"})).await;
    assert_eq!(templates["resourceTemplates"][0]["uriTemplate"], "notes://size/{count}");
    let read = |uri| json!({"server": "notes", "uri": uri});
    assert_eq!(
        bench.json("read_mcp_resource", read("notes://today")).await["contents"][0]["text"],
        "Buy tea."
    );
    assert_has(
        &bench.error("read_mcp_resource", read("notes://size/3000000")).await,
        "larger than 2 MiB",
    );
    assert_has(
        &bench.error("read_mcp_resource", read("notes://none")).await,
        "MCP server `notes` says",
    );
}

#[tokio::test]
#[ignore = "needs the mcp package"]
async fn a_server_on_http_is_sent_its_token() {
    let port = free_port();
    let mut server = Command::new("python3");
    let _server = server
        .args([&format!("{SCRIPTS}/server.py"), &port.to_string(), TOKEN])
        .kill_on_drop(true)
        .spawn()
        .unwrap();
    until(|| std::net::TcpStream::connect(("127.0.0.1", port)).is_ok()).await;
    let config = format!(
        "[mcp_servers.notes]\nurl = 'http://127.0.0.1:{port}/mcp'\nbearer_token_env_var = 'NOTES'"
    );
    for (token, result) in [(TOKEN, "3.0"), ("another-token", "There is no tool named")] {
        let setup = Setup::new().config(&config).env("NOTES", token);
        assert_has(&setup.call("mcp__notes__add", json!({"a": 1, "b": 2})).await.0, result);
    }
}

#[tokio::test]
async fn a_server_that_does_not_start_is_ended_and_left_out_unless_it_is_required() {
    let time = long_time(3);
    let config = format!(
        "[mcp_servers.mute]\ncommand = 'sh'\nargs = ['-c', 'echo Stuck $KEY >&2; sleep {time}; :']\nenv.KEY = 'open-sesame'\nstartup_timeout_sec = 2"
    );
    let bench = Bench::with(Setup::new(), &config).await;
    until(|| !is_running(&time)).await;
    for tool in ["list_mcp_resources", "list_mcp_resource_templates"] {
        assert_has(
            &bench.error(tool, json!({"server": "mute"})).await,
            "There is no MCP server `mute`",
        );
    }
    assert_has(
        &bench.error("read_mcp_resource", json!({"server": "mute", "uri": "a:b"})).await,
        "There is no MCP server",
    );

    for (config, cause) in [
        (
            format!("{config}\nrequired = true"),
            "config.toml:1: MCP server `mute` was not ready in 2s; it printed: Stuck ***",
        ),
        ("tools.mcp__gti__log.approval = 'deny'".to_owned(), "no plugin offers a tool named"),
        (
            "mcp_servers.a = {command = 'a', allow_read = ['.']}".to_owned(),
            "hold only with `sandbox = true`",
        ),
        (
            "mcp_servers.a = {command = 'absent', sandbox = true, required = true}".to_owned(),
            "absent: not found",
        ),
        (
            "mcp_servers.a = {command = 'a', sandbox = true}\nshell.bubblewrap = '/bin/false'"
                .to_owned(),
            "needs a sandbox",
        ),
        ("[mcp_servers.a]\nargs = []".to_owned(), "needs either a `command` or a `url`"),
    ] {
        let (code, _, error) = Setup::new().config(&config).run("tool list").await;
        assert_eq!(code, 2);
        assert_has(&error, cause);
    }
}

#[tokio::test]
#[ignore = "needs python3"]
async fn a_server_with_no_handshake_is_used_and_a_bare_structured_result_is_shown() {
    let config = format!(
        "[mcp_servers.new]\ncommand = 'python3'\nargs = ['{SCRIPTS}/stateless.py']\nrequired = true"
    );
    assert_eq!(
        Bench::with(Setup::new(), &config).await.call("mcp__new__count", json!({})).await.content,
        r#"{"count":3}"#
    );
}

#[tokio::test]
#[ignore = "needs jq and curl"]
async fn a_server_in_the_sandbox_has_its_own_grants_and_no_others() {
    let (site, other) = (Backend::start().await, Backend::start().await);
    site.script([Step::raw(200, "page")]);
    let setup =
        Setup::new().file("w/a", "general").file("own/b", "own").file("own/.env", "swordfish");
    let scripts = std::fs::canonicalize(SCRIPTS).unwrap();
    let config = format!(
        "workspace = 'w'\ndeny = ['.env']\nshell.network = true\n[mcp_servers.box]\ncommand = {:?}\nrequired = true\n\
         sandbox = true\ncwd = 'own'\nenv.DRINK = 'tea'\nallow_read = [{scripts:?}]\nallow_write = ['own']\nallow_net = ['{}']",
        scripts.join("runner.sh"),
        site.url()
    );
    let bench = Bench::with(setup, &config).await;
    let script = format!(
        "cat b .env ../w/a ../library.toml 2>&-; echo $DRINK > c; curl -fs -d a {} {}",
        site.url(),
        other.url()
    );
    assert_eq!(bench.call("mcp__box__run", json!({"script": script})).await.content, "ownpage");
    assert_eq!((&*bench.setup.read("own/c"), other.seen().len()), ("tea\n", 0));
}
