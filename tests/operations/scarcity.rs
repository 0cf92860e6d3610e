//! A machine that lacks something costs one message, and no request.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use serde_json::{Value, json};

use crate::support::{OSLO, Proxy, Setup, Step, assert_has, until, weather};

/// The proxy sees this machine, with the mounts that follow.
const MOUNTS: &str = "bwrap --dev-bind / / --die-with-parent";

async fn assert_serves_after_one_message(proxy: &Proxy, message: &str) {
    for _ in 0..3 {
        assert_eq!(proxy.hears(OSLO).await.calls, [weather("Oslo")]);
    }
    let log = proxy.log();
    let complaints: Vec<_> = log.lines().filter(|line| !line.contains(" INFO ")).collect();
    assert_eq!(complaints.len(), 1, "{log}");
    assert_has(complaints[0], message);
}

/// With `mount` at the folder `disk`.
fn on_disk(mount: &str) -> Setup {
    let setup = Setup::new().file("disk/kept", "");
    let launcher = format!("{MOUNTS} {mount} {}", setup.path("disk").display());
    setup.under(&launcher)
}

#[tokio::test]
async fn a_cache_that_cannot_be_written_costs_a_compilation() {
    for (mount, cause) in
        [("--size 4096 --tmpfs", "No space left"), ("--ro-bind disk", "Read-only file system")]
    {
        let proxy = on_disk(mount).flags("--cache-dir disk").start().await;
        assert_serves_after_one_message(&proxy, "plugins will be compiled at every start").await;
        assert_has(&proxy.log(), cause);
    }
}

#[tokio::test]
async fn a_damaged_cache_is_never_run_and_is_mended() {
    let Proxy { setup, .. } = Setup::new().flags("--cache-dir cache").start().await;
    let entries = fs::read_dir(setup.path("cache/compiled")).unwrap();
    for (number, path) in entries.map(|entry| entry.unwrap().path()).take(3).enumerate() {
        let mut code = fs::read(&path).unwrap();
        let middle = code.len() / 2;
        match number {
            0 => code[middle] ^= 1,
            1 => code.truncate(middle),
            _ => code.clear(),
        }
        fs::write(path, code).unwrap();
    }
    let proxy = setup.start().await;
    assert_serves_after_one_message(&proxy, "is damaged").await;

    let cache = proxy.setup.path("cache");
    let read_only = format!("{MOUNTS} --ro-bind {0} {0}", cache.display());
    assert_eq!(proxy.setup.under(&read_only).start().await.log(), "");
}

#[tokio::test]
async fn a_cache_that_others_can_write_to_is_not_used() {
    let setup = Setup::new().guest("rival").file("cache/compiled/planted", "");
    let (folder, inspect) =
        (setup.path("cache/compiled"), "plugin inspect plugins/rival.wasm --cache-dir cache");
    fs::set_permissions(&folder, fs::Permissions::from_mode(0o777)).unwrap();
    let (code, _, log) = setup.run(inspect).await;
    assert_eq!((code, fs::read_dir(&folder).unwrap().count()), (0, 1));
    assert_has(&log, "other users can write there");

    // Nor is an entry that they could have changed, so it is replaced.
    fs::remove_dir_all(&folder).unwrap();
    setup.run(inspect).await;
    let entry = fs::read_dir(&folder).unwrap().next().unwrap().unwrap().path();
    fs::set_permissions(&entry, fs::Permissions::from_mode(0o666)).unwrap();
    assert_eq!(setup.run(inspect).await.0, 0);
    assert_eq!(entry.metadata().unwrap().permissions().mode() & 0o777, 0o600);
}

#[tokio::test]
async fn without_address_space_for_the_pool_plugins_still_run() {
    let setup = Setup::new().under("prlimit --as=3000000000").env("MALLOC_ARENA_MAX", "2");
    let proxy = setup.env("RAYON_NUM_THREADS", "2").env("TOKIO_WORKER_THREADS", "2").start().await;
    assert_serves_after_one_message(&proxy, "no address space for the instance pool").await;
}

/// A path in the proxy's own mounts.
fn inside(proxy: &Proxy, path: &str) -> String {
    let launcher = proxy.child.id().unwrap();
    let children =
        fs::read_to_string(format!("/proc/{launcher}/task/{launcher}/children")).unwrap();
    format!("/proc/{}/root{}", children.trim(), proxy.setup.path(path).display())
}

fn fill(path: impl AsRef<Path>) {
    assert_eq!(
        fs::write(path, vec![0; 1 << 20]).unwrap_err().kind(),
        std::io::ErrorKind::StorageFull
    );
}

#[tokio::test]
async fn an_audit_log_on_a_full_disk_loses_records_and_says_how_many() {
    let proxy =
        on_disk("--size 16384 --tmpfs").flags("--audit-log disk/log --audit-bodies").start().await;
    let (log, filler) = (inside(&proxy, "disk/log"), inside(&proxy, "disk/filler"));
    let ask = async |words: String| {
        let messages = json!({"messages": [{"role": "user", "content": words}], "tools": [{"function": {"name": "a"}}]});
        proxy.play(messages, &[Step::text("Hello.")]).await;
    };
    ask("first".into()).await;
    fill(&filler);
    ask("cut ".repeat(2000)).await;
    assert_serves_after_one_message(&proxy, "cannot write to the audit log").await;

    fs::remove_file(filler).unwrap();
    ask("last".into()).await;
    assert_has(&proxy.log(), "records lost: 7");
    let log = fs::read_to_string(log).unwrap();
    let records = log.lines().filter_map(|line| serde_json::from_str::<Value>(line).ok());
    let asked: Vec<_> =
        records.map(|record| record["body"]["request"]["messages"][0]["content"].clone()).collect();
    assert_eq!(asked, ["first", "last"]);
}

#[tokio::test]
async fn captures_on_a_full_disk_are_left_out() {
    let proxy = on_disk("--size 16384 --tmpfs").flags("--capture disk").start().await;
    fill(inside(&proxy, "disk/filler"));
    for _ in 0..3 {
        proxy.play(json!({}), &[Step::call("nothing", json!({})), Step::weather("Oslo")]).await;
    }
    until(|| proxy.log().contains("not captured")).await;
    assert_serves_after_one_message(&proxy, "No space left").await;
}

#[tokio::test]
async fn a_log_on_a_full_disk_costs_no_request() {
    let setup = Setup::new().file("full", "exec \"$@\" 2>/dev/full").under("sh full");
    assert_eq!(setup.start().await.hears(OSLO).await.calls, [weather("Oslo")]);
}
