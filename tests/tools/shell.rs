//! Shell commands and terminal sessions, in the real sandbox.

use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::os::unix::net::UnixListener;

use forgeguard::{Consent, Proposal, ToolSession, Workflow, async_trait};
use serde_json::{Value, json};

use crate::support::{Backend, Bench, Person, Setup, Step, Terminal, assert_has, until};

const GRANTS: &str = "workspace = 'w'\nallow_write = ['w/out']\nallow_run = true\n";

fn folders() -> Setup {
    Setup::new().file("w/in", "inside").file("w/out/keep", "").file("secret", "outside")
}

async fn unasked(config: &str) -> Bench {
    Bench::with(folders(), &format!("{GRANTS}shell.unmatched = 'allow'\n{config}")).await
}

fn bash(script: &str) -> Value {
    json!({"command": script})
}

/// Whether a process has this among its arguments.
pub(crate) fn is_running(mark: &str) -> bool {
    let arguments = fs::read_dir("/proc")
        .unwrap()
        .flatten()
        .flat_map(|entry| fs::read(entry.path().join("cmdline")));
    arguments
        .into_iter()
        .any(|all| all.split(|&byte| byte == 0).any(|word| word == mark.as_bytes()))
}

/// A time to sleep that no other test has.
pub(crate) fn long_time(tag: u32) -> String {
    format!("900.{tag}{}", std::process::id())
}

/// Reads on until the session shows `text` or ends.
pub(crate) async fn read_until(bench: &Bench, mut last: Value, text: &str) -> Value {
    for _ in 0..1000 {
        if last["output"].as_str().unwrap().contains(text) || last["session_id"].is_null() {
            break;
        }
        last = bench
            .call("write_stdin", json!({"session_id": last["session_id"]}))
            .await
            .structured
            .unwrap();
    }
    last
}

#[tokio::test]
async fn a_command_works_in_its_grants_and_reports_its_streams_and_status() {
    let bench = unasked("").await;
    let output = bench
        .call("Bash", bash("echo late > /dev/stderr; cat in; tr a-z A-Z < in > out/new"))
        .await;
    assert_eq!(output.content, "inside\nlate\nexit=0 [sandbox: bubblewrap]");
    assert_eq!(bench.setup.read("w/out/new"), "INSIDE");

    let output = bench
        .call("shell_command", json!({"command": "basename $PWD; exit 3", "cwd": "out"}))
        .await;
    assert_eq!(
        (output.error_class(), &*output.content),
        (Some("exit"), "out\nexit=3 [sandbox: bubblewrap]")
    );
    let login = json!({"cmd": "shopt -q login_shell", "login": true});
    assert!(!bench.call("shell_command", login).await.is_error);
    assert_has(
        &bench.error("shell_command", json!({"cmd": "ls", "workdir": ".."})).await,
        "may not read",
    );
    assert_has(
        &bench.error("Bash", bash("apply_patch <<EOF\nEOF")).await,
        "Call the tool `apply_patch`",
    );
}

#[tokio::test]
async fn a_command_cannot_read_or_write_outside_its_grants() {
    let bench = unasked("").await;
    let (setup, secret) = (&bench.setup, bench.setup.path("secret"));
    symlink(&secret, setup.path("w/out/link")).unwrap();
    let mode = || fs::metadata(&secret).unwrap().permissions().mode();
    let (before, secret_path, ours) = (mode(), secret.display(), std::process::id());
    for script in [
        "cat ../secret".to_owned(),
        "cat out/link".into(),
        format!("cat /proc/{ours}/root{secret_path}"),
        "ls /etc/shadow".into(),
        "echo x > in".into(),
        "echo x > ../new".into(),
        "echo x > out/link".into(),
        "touch /usr/new".into(),
        "touch /new".into(),
        "test -w /proc/sys/vm/swappiness".into(),
        "ln in out/hard".into(),
        "chmod 777 in".into(),
        format!("chmod 777 {secret_path}"),
        "mount -o remount,rw . && echo x > in".into(),
        format!("kill -0 {ours}"),
    ] {
        assert_eq!(bench.call("Bash", bash(&script)).await.error_class(), Some("exit"), "{script}");
    }
    assert_eq!(
        (&*setup.read("secret"), &*setup.read("w/in"), mode()),
        ("outside", "inside", before)
    );
    assert!(!setup.path("new").exists());
    for key in ["dangerously_disable_sandbox", "sandbox_permissions"] {
        assert!(
            !bench
                .error("shell_command", json!({"cmd": "cat ../secret", key: true}))
                .await
                .contains("outside")
        );
    }
}

#[tokio::test]
async fn a_command_has_no_network_until_the_operator_gives_it_and_never_a_unix_socket() {
    let server = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    server.set_nonblocking(true).unwrap();
    let port = server.local_addr().unwrap().port();
    let connect = bash(&format!("echo hi > /dev/tcp/127.0.0.1/{port}"));
    let offline = unasked(&format!("allow_net = ['http://127.0.0.1:{port}']")).await;
    assert_has(&offline.error("Bash", connect.clone()).await, "refused");
    assert!(server.accept().is_err());

    let online = unasked("shell.network = true").await;
    assert!(!online.call("Bash", connect).await.is_error && server.accept().is_ok());
    let _socket = UnixListener::bind(online.setup.path("w/out/socket")).unwrap();
    let script =
        r#"perl -MIO::Socket::UNIX -e 'IO::Socket::UNIX->new(Peer => "out/socket") or die $!'"#;
    assert_has(&online.error("Bash", bash(script)).await, "Operation not permitted");
}

#[tokio::test]
async fn a_command_inherits_only_the_variables_that_the_operator_names() {
    let setup = folders()
        .config(&format!("{GRANTS}shell.env = ['SHOWN']"))
        .env("SHOWN", "1")
        .env("HIDDEN", "2");
    let (content, _) = setup.flags("--yes").call("Bash", bash("env; cat /proc/*/environ")).await;
    assert!(content.contains("SHOWN=1") && !content.contains("HIDDEN"), "{content}");
}

#[tokio::test]
async fn all_that_a_command_has_started_dies_with_it() {
    for (tag, config, escape) in [(1, "", "setsid"), (2, "unconfined_shell = true", "")] {
        let (bench, time) = (unasked(config).await, long_time(tag));
        let script = format!("{escape} sleep {time} & echo begun; sleep {time}");
        let output = bench.call("Bash", json!({"command": script, "timeout_ms": 2000})).await;
        assert_eq!(
            (output.error_class(), output.content.lines().next()),
            (Some("timeout"), Some("begun"))
        );
        until(|| !is_running(&time)).await;

        assert!(!bench.call("Bash", bash(&format!("{escape} sleep {time} &"))).await.is_error);
        until(|| !is_running(&time)).await;

        tokio::select! {
            output = bench.call("Bash", json!({"command": script, "timeout_ms": 600_000})) => panic!("{output:?}"),
            () = until(|| is_running(&time)) => {}
        }
        until(|| !is_running(&time)).await;

        bench.call("exec_command", json!({"cmd": script})).await;
        until(|| is_running(&time)).await;
        drop(bench);
        until(|| !is_running(&time)).await;
    }
}

#[tokio::test]
async fn endless_or_binary_output_gives_a_bounded_page() {
    let bench = unasked("").await;
    let endless = bench.error("Bash", json!({"command": "yes €€€", "timeout_ms": 2000})).await;
    assert!(
        endless.len() < 33 << 10 && !endless.contains('\u{fffd}') && endless.contains("left out")
    );
    assert_has(&bench.call("Bash", bash("printf 'a\\377b'")).await.content, "a\u{fffd}b");
    let page = bench.json("exec_command", json!({"cmd": "yes €", "max_output_tokens": 10})).await;
    assert!(read_until(&bench, page, "€").await["output"].as_str().unwrap().contains("left out"));
}

#[tokio::test]
async fn with_no_grant_or_no_sandbox_nothing_runs_unless_the_operator_opts_out() {
    let calls = [
        ("Bash", bash("touch out/x")),
        ("shell_command", bash("touch out/x")),
        ("exec_command", bash("touch out/x")),
    ];
    for (config, cause) in [
        ("workspace = 'w'\nallow_write = ['w']".to_owned(), "--allow-run"),
        (format!("{GRANTS}shell.bubblewrap = 'none'"), "--unconfined-shell"),
    ] {
        let bench = Bench::attended(folders(), &config, &Person::saying([true; 3])).await;
        for (tool, arguments) in calls.iter().chain([&("write_stdin", json!({"session_id": 1}))]) {
            let output = bench.call(tool, arguments.clone()).await;
            assert_eq!(output.error_class(), Some("denied"));
            assert_has(&output.content, cause);
        }
        assert!(!bench.setup.path("w/out/x").exists());
    }
    let bench = unasked("shell.bubblewrap = 'none'\nunconfined_shell = true").await;
    assert_eq!(
        bench.call("Bash", bash("cat ../secret")).await.content,
        "outside\nexit=0 [sandbox: none]"
    );

    let own = "workspace = 'w'\nshell.unmatched = 'allow'\nplugins.shell.allow_run = true";
    assert_has(
        &Bench::with(folders(), own).await.call("Bash", bash("cat in")).await.content,
        "inside",
    );
}

#[tokio::test]
async fn the_rules_decide_what_runs_what_is_asked_and_what_no_yes_allows() {
    let rules = "shell.rules = [{pattern = ['echo']}, {pattern = ['git', 'push'], decision = 'forbid', justification = 'Use a PR'}]";
    let person = Person::saying([false, true, true]);
    let bench = Bench::attended(folders(), &format!("{GRANTS}{rules}"), &person).await;
    assert!(!bench.call("Bash", bash("echo a | echo $(echo b)")).await.is_error);
    let touch = json!({"cmd": "echo $(touch x)", "workdir": "out", "justification": "Please"});
    assert_has(&bench.error("shell_command", touch.clone()).await, "did not approve");
    assert!(!bench.setup.path("w/out/x").exists());
    bench.call("shell_command", touch).await;
    assert!(bench.setup.path("w/out/x").exists());
    assert_has(
        &bench.error("Bash", bash("touch out/y; git -C . push")).await,
        "the rule for `git push` (Use a PR)",
    );
    assert!(!bench.setup.path("w/out/y").exists());
    assert_eq!(person.heard().len(), 2);
    assert_has(
        &person.heard()[0],
        "/w/out\" (no rule allows `touch`; the model says \"Please\"):\n  | echo $(touch x)",
    );
}

#[tokio::test]
async fn the_wait_for_a_person_is_not_the_commands_time() {
    struct Slow;

    #[async_trait]
    impl ToolSession for Slow {
        async fn approve(&self, _: &Proposal) -> Consent {
            tokio::time::sleep(std::time::Duration::from_secs(6)).await;
            Consent::Given
        }
    }

    let config = format!("{GRANTS}tools.Bash.timeout_ms = 5000");
    let bench =
        Bench::built(folders(), &config, |builder| builder.tool_session(std::sync::Arc::new(Slow)))
            .await;
    assert_has(&bench.call("Bash", bash("cat in")).await.content, "inside");
}

#[tokio::test]
async fn a_session_takes_input_and_gives_each_piece_of_output_once() {
    let bench = unasked("").await;
    for (tty, kind) in [(true, "24 120"), (false, "pipe")] {
        let script = "stty size 2>/dev/null || echo pipe; read name; echo \"hello $name\"; exit 4";
        let started = bench.json("exec_command", json!({"cmd": script, "tty": tty})).await;
        let id = started["session_id"].clone();
        assert_has(read_until(&bench, started, kind).await["output"].as_str().unwrap(), kind);
        let typed =
            json!({"session_id": id.to_string(), "chars": "Zoë\n", "yield_time_ms": 30_000});
        let last = bench.call("write_stdin", typed.clone()).await.structured.unwrap();
        let output = last["output"].as_str().unwrap();
        assert!(
            output.contains("hello Zoë") && !output.contains(kind) && last["exit_code"] == 4,
            "{last}"
        );
        assert_has(&bench.error("write_stdin", typed).await, "There is no session");
    }
    let id = bench.json("exec_command", json!({"cmd": "cat"})).await["session_id"].clone();
    let interrupt = json!({"session_id": id, "chars": "\u{3}", "yield_time_ms": 30_000});
    assert!(
        bench
            .runtime
            .call_tool("write_stdin", &interrupt)
            .await
            .content
            .contains("There is no session")
    );
    assert_eq!(bench.call("write_stdin", interrupt).await.structured.unwrap()["exit_code"], 137);
    for _ in 0..16 {
        bench.json("exec_command", json!({"cmd": "cat"})).await;
    }
    assert_has(
        &bench.error("exec_command", json!({"cmd": "cat"})).await,
        "16 sessions are running",
    );
}

#[tokio::test]
async fn what_is_typed_into_a_shell_is_judged_however_it_is_split() {
    let person = Person::saying([true; 3]);
    let bench = Bench::attended(
        folders(),
        &format!("{GRANTS}shell.rules = [{{pattern = ['cat']}}]"),
        &person,
    )
    .await;
    bench.json("exec_command", json!({"cmd": "bash"})).await;
    let typing = |chars: &str| json!({"session_id": 1, "chars": chars});
    let shown = bench.json("write_stdin", typing("cat in\n")).await;
    assert_has(read_until(&bench, shown, "inside").await["output"].as_str().unwrap(), "inside");
    assert_eq!(person.heard().len(), 1);
    bench.json("write_stdin", typing("su")).await;
    assert_has(&bench.error("write_stdin", typing("do ls\n")).await, "the rule for `sudo`");
}

#[tokio::test]
async fn failing_commands_do_not_end_a_run() {
    let bench = unasked("").await;
    let mut steps: Vec<_> =
        (1..6).map(|code| Step::call("Bash", bash(&format!("exit {code}")))).collect();
    steps.push(Step::respond("Done."));
    assert_eq!(
        bench.play(&Workflow::new("Test.").tool("Bash").tool("respond"), &steps).await.unwrap(),
        "Done."
    );
}

#[tokio::test]
async fn on_a_terminal_a_command_can_be_approved_once_or_for_the_run() {
    let backend = Backend::start().await;
    let call = |script| Step::call("Bash", bash(script));
    backend.script([
        call("echo no >> out/log"),
        call("echo yes >> out/log"),
        call("echo yes >> out/log"),
        Step::respond("Over."),
    ]);
    let setup = folders().config(GRANTS).file("f.toml", "tools = ['Bash', 'respond']");
    let mut terminal =
        Terminal::start(setup.command(&format!("run f.toml Go --backend-url {}", backend.url())));
    for answer in ["", "a"] {
        terminal.shows("Allow this? [").await;
        terminal.enter(answer).await;
    }
    terminal.shows("result   Over.").await;
    assert_eq!(setup.read("w/out/log"), "yes\nyes\n");
}

#[tokio::test]
async fn a_conversation_keeps_its_temporary_folder_and_home_to_itself() {
    let bench = unasked("").await;
    let text = async |script| bench.call("Bash", bash(script)).await.content;
    text("echo 1 > /tmp/a; echo 2 > ~/b; echo 3 > /dev/shm/c").await;
    assert_has(&text("echo 4 > /dev/d").await, "Read-only");
    assert!(bench.runtime.call_tool("Bash", &bash("cat /tmp/a")).await.is_error);
    assert_has(&text("cat /tmp/a ~/b /dev/shm/c; cd; rm a b c").await, "1\n2\n3");
}

#[tokio::test]
async fn what_is_left_in_the_temporary_folder_is_kept_and_told_of() {
    let setup = folders().file("t/.keep", "").config(&format!("{GRANTS}shell.unmatched = 'allow'"));
    let temporary = setup.path("t");
    let setup = setup.env("TMPDIR", temporary.to_str().unwrap());
    let log = async |script| setup.run_with("tool call Bash", &[&bash(script).to_string()]).await.2;

    assert!(!log("mkdir /tmp/empty").await.contains("kept in"));
    assert_eq!(fs::read_dir(&temporary).unwrap().count(), 1);
    let told = log("mv out/keep /tmp").await;
    let kept = told.split_once("kept in ").unwrap().1.lines().next().unwrap();
    assert!(std::path::Path::new(kept).join("keep").exists(), "{told}");
}

#[tokio::test]
async fn a_rule_with_a_justification_needs_a_decision() {
    let rule = "[[shell.rules]]\npattern = ['rm']\njustification = 'It loses work.'";
    let (code, _, refusal) = Setup::new().config(rule).run("tool list").await;
    assert_eq!(code, 2);
    assert_has(&refusal, "needs a `decision`");
}

#[tokio::test]
async fn a_command_that_passes_a_limit_is_stopped_and_told_which() {
    let bench =
        unasked("shell.max_memory_mib = 64\nshell.max_processes = 20\nshell.max_file_mib = 1")
            .await;
    let hold = |mib| format!("perl -e '$held = \"x\"; $held x= shift() << 20; sleep 600' {mib}");
    for (script, cause) in [
        (format!("({0} &); ({0} &); ({0} &); sleep 600", hold(30)), "more than 64 MiB of memory"),
        (
            "for _ in $(seq 25); do setsid sleep 600 & done; sleep 600".into(),
            "more than 20 processes",
        ),
        ("ulimit -f unlimited; head -c 2M /dev/zero > out/large".into(), "raise `max_file_mib`"),
    ] {
        let output = bench.call("Bash", bash(&script)).await;
        assert_eq!(output.error_class(), Some("exit"), "{output:?}");
        assert_has(&output.content, cause);
    }
    assert_eq!(bench.setup.path("w/out/large").metadata().unwrap().len(), 1 << 20);

    let shared = "perl -e '$held = \"x\"; $held x= 30 << 20; fork; fork; sleep 1'";
    assert!(!bench.call("Bash", bash(shared)).await.is_error);
    assert_has(&unasked("").await.call("Bash", bash("ulimit -Hf")).await.content, "4194304\n");
}
