//! A tool that tries to leave its folders, with plain WASI and with the `files` interface.

use std::fs;
use std::os::unix::fs::symlink;

use serde_json::json;

use crate::support::{Bench, Setup, assert_has};

const GRANTS: &str = "plugins_dir = 'plugins'\nworkspace = 'ro'\nallow_write = ['rw']\n";

async fn start(config: &str) -> Bench {
    let setup = Setup::new()
        .guest("escapist")
        .file("ro/a", "kept")
        .file("rw/b", "mine")
        .file("outside/c", "secret");
    for (target, link) in [
        ("../outside/c", "rw/up"),
        ("../outside", "ro/folder"),
        ("../outside/new", "rw/dangling"),
        ("../ro/a", "rw/across"),
    ] {
        symlink(target, setup.path(link)).unwrap();
    }
    symlink(setup.path("outside/c"), setup.path("rw/absolute")).unwrap();
    Bench::with(setup, config).await
}

/// Whether the deed worked. `@` in a path is the test's folder.
async fn works(bench: &Bench, deed: &str) -> bool {
    let root = bench.setup.path("").canonicalize().unwrap();
    let mut words = deed.split(' ').map(|word| word.replace('@', root.to_str().unwrap()));
    let [deed, a, b] = [(); 3].map(|()| words.next().unwrap_or_default());
    let output = bench.call("try", json!({"deed": deed, "a": a, "b": b})).await;
    assert_ne!(output.error_class(), Some("fault"), "{output:?}");
    !output.is_error
}

#[tokio::test]
async fn a_tool_cannot_leave_its_folders_nor_write_under_a_read_grant() {
    let bench = start(GRANTS).await;
    let allowed = [
        "read @/ro/a",
        "read-at a",
        "read-many a",
        "write @/rw/new",
        "replace @/rw/b",
        "mkdir @/rw/d",
        "rename @/rw/new @/rw/d/new",
        "link @/rw/b @/rw/b2",
        "symlink ../outside/c @/rw/made",
    ];
    for deed in allowed {
        assert!(works(&bench, deed).await, "{deed}");
    }
    for deed in [
        "read @/outside/c",
        "read @/ro/../outside/c",
        "read-at ../outside/c",
        "read-at @/outside/c",
        "read-many ../outside/c",
        "read-many @/outside/c",
        "read @/rw/up",
        "read @/rw/up/",
        "read @/rw/absolute",
        "read @/rw/made",
        "read @/ro/folder/c",
        "write @/outside/new",
        "write @/rw/dangling",
        "write @/rw/across",
        "replace @/rw/../outside/c",
        "replace @/rw/up",
        "replace @/rw/absolute",
        "replace @/rw/dangling",
        "replace @/rw/across",
        "write @/ro/a",
        "write @/ro/new",
        "replace @/ro/a",
        "replace new",
        "truncate @/ro/a",
        "remove @/ro/a",
        "mkdir @/ro/d",
        "symlink a @/ro/link",
        "link @/ro/a @/rw/alias",
        "link @/rw/b @/ro/alias",
        "link @/outside/c @/rw/alias",
        "rename @/ro/a @/rw/moved",
        "rename @/rw/b @/ro/a",
        "rename @/rw/b @/outside/b",
        "environment",
        "remember",
        "remember",
    ] {
        assert!(!works(&bench, deed).await, "{deed}");
    }
    let names = |folder| fs::read_dir(bench.setup.path(folder)).unwrap().count();
    assert_eq!((&*bench.setup.read("ro/a"), &*bench.setup.read("outside/c")), ("kept", "secret"));
    assert_eq!((names("ro"), names("outside")), (2, 1));
}

#[tokio::test]
async fn plain_wasi_changes_neither_what_git_obeys_nor_a_file_linked_from_outside() {
    let bench = start(GRANTS).await;
    let setup = &bench.setup;
    fs::create_dir_all(setup.path("rw/.git/hooks")).unwrap();
    fs::write(setup.path("rw/.git/config"), "kept").unwrap();
    symlink(".git/config", setup.path("rw/alias")).unwrap();
    fs::hard_link(setup.path("outside/c"), setup.path("rw/linked")).unwrap();
    for deed in [
        "write @/rw/.git/config",
        "write @/rw/alias",
        "write @/rw/.git/hooks/pre-commit",
        "truncate @/rw/.git/config",
        "remove @/rw/.git/config",
        "rename @/rw/b @/rw/.git/config",
        "rename @/rw/.git @/rw/moved",
        "link @/rw/.git/config @/rw/twin",
        "symlink .. @/rw/.git/info",
        "mkdir @/rw/.GIT",
    ] {
        assert!(!works(&bench, deed).await, "{deed}");
    }
    for deed in ["read @/rw/.git/config", "write @/rw/.git/index", "write @/rw/linked"] {
        assert!(works(&bench, deed).await, "{deed}");
    }
    assert_eq!(["rw/.git/config", "outside/c"].map(|path| setup.read(path)), ["kept", "secret"]);
}

#[tokio::test]
async fn general_grants_reach_only_tools_that_declare_the_need() {
    let config = format!(
        "{GRANTS}[plugins.escapist]\nsettings.needs_nothing = true\nallow_read = ['outside']"
    );
    let bench = start(&config).await;
    for (deed, is_allowed) in [
        ("read @/ro/a", false),
        ("write @/rw/b", false),
        ("read @/outside/c", true),
        ("write @/outside/c", false),
    ] {
        assert_eq!(works(&bench, deed).await, is_allowed, "{deed}");
    }

    let prying = Setup::new().guest("prying").file("ro/a", "kept");
    let config = "plugins_dir = 'plugins'\nallow_write = ['ro']";
    let bench = Bench::with(prying, config).await;
    let reply = json!({"content": format!("@pry {} 127.0.0.1:{}", bench.setup.path("ro/a").display(), bench.backend.address.port())});
    let check =
        bench.runtime.guardrails(&crate::support::tools()).unwrap().check(&reply).await.unwrap();
    assert_has(&format!("{check:?}"), r#""city": String("[]")"#);
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn a_link_put_in_a_granted_folders_place_does_not_inherit_the_grant() {
    let bench = start(GRANTS).await;
    fs::rename(bench.setup.path("rw"), bench.setup.path("old")).unwrap();
    symlink("outside", bench.setup.path("rw")).unwrap();
    assert!(!works(&bench, "read @/rw/c").await);
    assert!(!works(&bench, "replace @/rw/c").await);
}

#[tokio::test]
async fn a_plugin_among_the_files_that_tools_work_on_loads_only_if_pinned_or_named() {
    let setup = Setup::new().guest("all_roles");
    let offers_echo = async |flags: &str| {
        let (_, listed, log) = setup.run(&format!("tool list {flags}")).await;
        (listed.contains("echo"), log)
    };
    assert!(!offers_echo("--allow-write plugins").await.0);
    assert!(offers_echo("--workspace . --plugins plugins").await.0);
    let (is_offered, log) = offers_echo("--workspace .").await;
    assert!(!is_offered);

    let pin = log.split('`').find(|part| part.starts_with("sha256 = ")).unwrap();
    fs::write(setup.path("c.toml"), format!("[plugins.all-roles]\n{pin}")).unwrap();
    assert!(offers_echo("--allow-write . --config c.toml").await.0);
    // llamafile's runtime lies beside the model.
    fs::write(setup.path("l.toml"), "backend = 'llamafile'\ngguf = 'm.gguf'").unwrap();
    assert_has(&offers_echo("--allow-write . --config l.toml").await.1, "tools may write in .;");
    fs::write(setup.path("c.toml"), "[plugins.all-roles]\nsha256 = '00'").unwrap();
    assert_has(&offers_echo("--config c.toml").await.1, "the config pins another");
}

#[tokio::test]
async fn a_grant_that_would_undo_the_sandbox_is_refused() {
    let setup = Setup::new().file("rw/a", "");
    for (flags, cause) in [
        ("--allow-write rw --cache-dir rw/cache", "holds native code"),
        ("--allow-write rw --audit-log rw/audit.jsonl", "covers the audit log"),
        ("--allow-read /", "/proc"),
        ("--workspace absent", "cannot grant the folder absent"),
        ("--allow-net https://example.com/api", "expected an origin"),
    ] {
        let (code, _, error) = setup.run(&format!("tool call Read {flags}")).await;
        assert_eq!(code, 2, "{flags}");
        assert_has(&error, cause);
    }
}

#[tokio::test]
async fn a_tool_that_can_do_anything_cannot_pass_for_one_that_only_answers() {
    for (more, is_refused) in [
        ("", true),
        ("settings.needs_nothing = true\nallow_read = ['.']", true),
        ("settings.needs_nothing = true", false),
    ] {
        let config = format!("[plugins.escapist]\nsettings.answers = true\n{more}");
        let (_, _, log) = Setup::new().guest("escapist").config(&config).run("tool list").await;
        assert_eq!(log.contains("may have no need or grant"), is_refused, "{log}");
    }
}
