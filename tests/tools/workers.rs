//! Workers behind a real nats-server. `make test-services` installs it.

use std::process::Stdio;
use std::time::Duration;

use forgeguard::Workflow;
use forgeguard_nats::{ChannelError, Pool, Settings};
use serde_json::{Value, json};
use tokio::process::{Child, Command};

use crate::proxy::managed::{free_port, signal};
use crate::support::{Bench, Person, Proxy as Worker, Setup, Step, assert_has, until};
use crate::tools::shell::{is_running, long_time, read_until};

struct Nats {
    url: String,
    setup: Setup,
    server: Child,
}

impl Nats {
    async fn start() -> Self {
        Self::with(Setup::new(), "max_payload: 4096").await
    }

    async fn with(setup: Setup, config: &str) -> Self {
        let port = free_port();
        let setup = setup.file("nats.conf", format!("listen: 127.0.0.1:{port}\n{config}"));
        let mut command = Command::new("nats-server");
        command.args(["-c", "nats.conf"]).current_dir(setup.path("")).stderr(Stdio::null());
        let server = command.kill_on_drop(true).spawn().unwrap();
        until(|| std::net::TcpStream::connect(("127.0.0.1", port)).is_ok()).await;
        Self { url: format!("nats://127.0.0.1:{port}"), setup, server }
    }

    /// Its workspace has the files `name`, and `log` for the calls to append to.
    async fn worker(&self, name: &str, config: &str) -> Worker {
        let config = format!("workspace = 'w'\nallow_write = ['w']\nallow_run = true\n{config}");
        let setup = Setup::new().file("w/name", name).file("w/log", "").config(&config);
        let worker = setup.start_as(&format!("worker --nats {}", self.url)).await;
        assert_eq!(worker.url, "ready");
        worker
    }

    async fn pair(&self) -> [Worker; 2] {
        [self.worker("0", UNASKED).await, self.worker("1", UNASKED).await]
    }

    async fn caller(&self, config: &str, person: &Person) -> Bench {
        Bench::attended(Setup::new(), &format!("nats = '{}'\n{config}", self.url), person).await
    }
}

const UNASKED: &str = "shell.unmatched = 'allow'";

fn read_name() -> Value {
    json!({"file_path": "name"})
}

fn send(name: &str, worker: &Worker) {
    signal(name, worker.child.id().unwrap());
}

async fn the_one_that_has_logged(workers: &[Worker; 2]) -> usize {
    let find = || workers.iter().position(|worker| !worker.setup.read("w/log").is_empty());
    until(|| find().is_some()).await;
    find().unwrap()
}

#[tokio::test]
#[ignore = "needs nats-server"]
async fn calls_spread_over_the_workers_with_the_same_schemas_and_the_workers_grants() {
    let nats = Nats::start().await;
    let (_workers, bench) = (nats.pair().await, nats.caller("", &Person::default()).await);
    let mut names = Vec::new();
    for _ in 0..60 {
        names.push(bench.call("Read", read_name()).await.content);
    }
    assert!(names.contains(&"0".into()) && names.contains(&"1".into()), "{names:?}");
    assert_eq!(bench.environment.tools(), Bench::start().await.environment.tools());

    let setup =
        Setup::new().file("own/a", "").flags(&format!("--nats {} --allow-read own", nats.url));
    assert_has(
        &setup.call("Read", json!({"file_path": setup.path("own/a")})).await.0,
        "may not read",
    );
    assert_has(&setup.run("tool list").await.1, "needs --allow-net on the workers");
    let (code, _, error) = setup.flags("--nats-pool other").run("tool list").await;
    assert_eq!(code, 1);
    assert_has(&error, "no worker answers");
}

#[tokio::test]
#[ignore = "needs nats-server"]
async fn a_call_and_a_result_above_the_payload_limit_arrive_whole() {
    let (nats, limits) = (
        Nats::start().await,
        "plugins.limit-output.enabled = false\nplugins.read.settings.page_bytes = 9000000",
    );
    let (_worker, bench) =
        (nats.worker("0", limits).await, nats.caller(limits, &Person::default()).await);
    let content: String = (0..300_000).map(|line| format!("{line}€\n")).collect();
    assert_eq!(
        bench.call("Write", json!({"file_path": "big", "content": content})).await.content,
        "created"
    );
    assert!(bench.call("Read", json!({"file_path": "big"})).await.content == content);
}

#[tokio::test]
#[ignore = "needs nats-server"]
async fn a_worker_holds_256_lines_and_a_message_48_mib() {
    let nats = Nats::with(Setup::new(), "").await;
    let _worker = nats.worker("0", "").await;
    let settings =
        Settings { urls: nats.url.clone(), pool: "default".into(), ..Settings::default() };
    let (pool, mut lines) = (Pool::connect(settings).await.unwrap(), Vec::new());
    for _ in 0..256 {
        lines.push(pool.open().await.unwrap());
    }
    let mut one_more = std::pin::pin!(pool.open());
    assert!(tokio::time::timeout(Duration::from_millis(300), &mut one_more).await.is_err());
    lines.clear();
    let line = one_more.await.unwrap();

    let message = |bytes: usize| "x".repeat(bytes - r#""""#.len());
    assert_eq!(line.send(&message((48 << 20) + 1)), Err(ChannelError::TooLarge));
    assert_eq!(line.send(&message(48 << 20)), Ok(()));
}

#[tokio::test]
#[ignore = "needs nats-server"]
async fn approvals_return_to_the_caller_and_both_sides_keep_their_rules() {
    let (nats, person) = (Nats::start().await, Person::saying([false, true]));
    let order = "policy.prerequisites.Bash = ['Read']";
    let worker = nats.worker("0", &format!("tools.Write.approval = 'deny'\n{order}")).await;
    let bench =
        nats.caller(&format!("plugins.redact.settings.patterns = ['^0$']\n{order}"), &person).await;
    let append = json!({"command": "echo x >> log"});
    assert_has(&bench.error("Bash", append.clone()).await, "Read");
    assert_eq!(bench.call("Read", read_name()).await.content, "[redacted]");
    assert_has(&bench.error("Bash", append.clone()).await, "did not approve");
    bench.call("Bash", append).await;
    assert_eq!((&*worker.setup.read("w/log"), person.heard().len()), ("x\n", 2));
    assert_has(
        &bench.error("Write", json!({"file_path": "log", "content": ""})).await,
        "is not allowed",
    );
}

#[tokio::test]
#[ignore = "needs nats-server"]
async fn sessions_stay_with_their_worker_and_end_with_their_caller() {
    let (nats, time) = (Nats::start().await, long_time(4));
    let (_workers, bench) = (nats.pair().await, nats.caller("", &Person::default()).await);
    let started = bench
        .json("exec_command", json!({"cmd": format!("sleep {time} & cat"), "tty": false}))
        .await;
    for line in 0..12 {
        let text = format!("line {line}\n");
        let page = bench
            .json("write_stdin", json!({"session_id": started["session_id"], "chars": text}))
            .await;
        assert_eq!(read_until(&bench, page, &text).await["output"], text);
    }
    assert!(is_running(&time));
    drop(bench);
    until(|| !is_running(&time)).await;
}

#[tokio::test]
#[ignore = "needs nats-server"]
async fn a_lost_sessions_id_means_no_other_and_a_disabled_plugin_stays_so() {
    let nats = Nats::start().await;
    let mut first = nats.worker("0", UNASKED).await;
    let bench = nats.caller("plugins.write.enabled = false", &Person::default()).await;
    assert_has(
        &bench.error("Write", json!({"file_path": "a", "content": ""})).await,
        "no tool named",
    );
    let lost = bench.json("exec_command", json!({"cmd": "cat"})).await;
    let _second = nats.worker("1", UNASKED).await;
    send("TERM", &first);
    first.child.wait().await.unwrap();
    let typing = json!({"session_id": lost["session_id"], "chars": "x"});
    bench.error("write_stdin", typing.clone()).await;
    bench.json("exec_command", json!({"cmd": "cat"})).await;
    assert_has(&bench.error("write_stdin", typing).await, "There is no session");
}

#[tokio::test]
#[ignore = "needs nats-server"]
async fn a_worker_that_is_killed_mid_run_hangs_nothing_and_repeats_nothing() {
    let (nats, time) = (Nats::start().await, long_time(5));
    let (workers, bench) = (nats.pair().await, nats.caller("", &Person::default()).await);
    let workflow = Workflow::new("Work.").tool("Bash").tool("Read").tool("respond");
    let workflow = workflow.recovery(|recovery| recovery.retryable_errors.push("lost".into()));
    let pay = json!({"command": format!("echo paid >> log; sleep {time}"), "timeout_ms": 600_000});
    let steps = [Step::call("Bash", pay), Step::call("Read", read_name()), Step::respond("Done.")];
    let kill = async {
        let victim = the_one_that_has_logged(&workers).await;
        send("KILL", &workers[victim]);
        victim
    };
    let (answer, victim) = tokio::join!(bench.play(&workflow, &steps), kill);

    assert_eq!(answer.unwrap(), "Done.");
    let results = bench.events("tool_finished");
    assert_has(results[0]["output"]["content"].as_str().unwrap(), "may have had its effect");
    assert_eq!(results[1]["output"]["content"], (1 - victim).to_string());
    assert_eq!(workers.each_ref().map(|worker| worker.setup.read("w/log")).concat(), "paid\n");
    until(|| !is_running(&time)).await;
}

#[tokio::test]
#[ignore = "needs nats-server"]
async fn a_stopping_worker_finishes_its_call_and_a_lost_server_is_an_error() {
    let mut nats = Nats::start().await;
    let (mut workers, bench) = (nats.pair().await, nats.caller("", &Person::default()).await);
    let slow = json!({"command": "echo begun >> log; sleep 7; echo ended", "timeout_ms": 600_000});
    let stop = async {
        let stopped = the_one_that_has_logged(&workers).await;
        send("TERM", &workers[stopped]);
        stopped
    };
    let (output, stopped) = tokio::join!(bench.call("Bash", slow), stop);
    assert_has(&output.content, "ended\nexit=0");
    assert!(workers[stopped].child.wait().await.unwrap().success());

    nats.server.kill().await.unwrap();
    assert_has(&bench.error("Read", read_name()).await, "The call was not made");
}

#[tokio::test]
#[ignore = "needs nats-server"]
async fn credentials_and_certificates_are_used() {
    let setup = Setup::new();
    let script = "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=ca -keyout ca.key -out ca.pem && \
        openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=own -CA ca.pem -CAkey ca.key -keyout key.pem -out own.pem \
        -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:FALSE";
    assert!(
        Command::new("sh")
            .args(["-c", script])
            .current_dir(setup.path(""))
            .output()
            .await
            .unwrap()
            .status
            .success()
    );
    let tls = "tls { cert_file: own.pem, key_file: key.pem, ca_file: ca.pem, verify: true }";
    let secure = Nats::with(setup, &format!("{tls}\nauthorization {{ token: sesame-1234 }}")).await;
    let [ca, certificate, key] =
        ["ca.pem", "own.pem", "key.pem"].map(|file| secure.setup.path(file).display().to_string());
    let (trust, identity) =
        (format!("--nats-ca {ca}"), format!("--nats-cert {certificate} --nats-key {key}"));
    let login =
        Nats::with(Setup::new(), "authorization { user: ann, password: sesame-1234 }").await;

    for (nats, flags, variable, secret, outcome) in [
        (
            &secure,
            format!("{trust} {identity}"),
            "FORGE_NATS_TOKEN",
            "sesame-1234",
            "no worker answers",
        ),
        (
            &secure,
            format!("{trust} {identity}"),
            "FORGE_NATS_TOKEN",
            "sesame-0000",
            "cannot connect",
        ),
        (&secure, trust.clone(), "FORGE_NATS_TOKEN", "sesame-1234", "cannot connect"),
        (&secure, identity.clone(), "FORGE_NATS_TOKEN", "sesame-1234", "cannot connect"),
        (&login, String::new(), "FORGE_NATS_PASSWORD", "sesame-1234", "no worker answers"),
        (&login, String::new(), "FORGE_NATS_PASSWORD", "sesame-0000", "cannot connect"),
        (&login, trust.clone(), "FORGE_NATS_PASSWORD", "sesame-1234", "cannot connect"),
        (
            &login,
            "--nats-creds none".to_owned(),
            "FORGE_NATS_PASSWORD",
            "sesame-1234",
            "cannot use none",
        ),
    ] {
        let user = if variable == "FORGE_NATS_PASSWORD" { "ann" } else { "" };
        let caller = Setup::new().env("FORGE_NATS_USER", user).env(variable, secret).flags(&flags);
        let (_, _, error) = caller.run(&format!("tool list --nats {}", nats.url)).await;
        assert!(error.contains(outcome) && !error.contains("sesame"), "{flags}: {error}");
    }
}

#[tokio::test]
#[ignore = "needs nats-server"]
async fn a_call_waits_for_a_worker_that_is_not_there_yet() {
    let nats = Nats::start().await;
    let pool = Pool::connect(Settings {
        urls: nats.url.clone(),
        pool: "late".into(),
        ..Settings::default()
    })
    .await
    .unwrap();
    let late = async {
        tokio::time::sleep(Duration::from_millis(300)).await;
        pool.listen().await.unwrap().accept().await
    };
    let (opened, accepted) =
        tokio::join!(pool.open(), tokio::time::timeout(Duration::from_secs(30), late));
    assert!(opened.is_ok() && accepted.unwrap().is_some());
}
