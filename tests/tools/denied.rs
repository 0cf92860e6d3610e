//! Paths that `deny` takes out of the grants, tried with each way to a file.

use std::fs;
use std::os::unix::fs::symlink;

use serde_json::json;

use crate::support::{Bench, Person, Setup, assert_has};

const CONFIG: &str = "workspace = 'w'\nallow_write = ['w']\nallow_read = ['ro']\nallow_run = true\n\
    shell.unmatched = 'allow'\nplugins_dir = 'plugins'\nmemories = 'w/notes'\n\
    deny = ['vault/', '*.pem', 'app/.env', 'pointer']";
const SECRET: &str = "swordfish";
const FILES: [&str; 7] = [
    "w/vault/key",
    "w/app/.env",
    "w/deep/down/ID.PEM",
    "w/pointed-at",
    "w/notes/vault/note.md",
    "w/.agents/skills/vault/SKILL.md",
    "ro/id.pem",
];
/// From the workspace. The later ones are links.
const WAYS: [&str; 11] = [
    "vault/key",
    "app/.env",
    "app/../app/.env",
    "deep/down/ID.PEM",
    "../ro/id.pem",
    "to-file",
    "to-folder/key",
    "to-app/.env",
    "twin",
    "pointer",
    "pointed-at",
];

fn files() -> Setup {
    let setup = Setup::new().guest("escapist").file("w/app/open", "plain");
    let setup = FILES.iter().fold(setup, |setup, path| setup.file(path, SECRET));
    for (target, link) in [
        ("app/.env", "to-file"),
        ("vault", "to-folder"),
        ("app", "to-app"),
        ("pointed-at", "pointer"),
    ] {
        symlink(target, setup.path("w").join(link)).unwrap();
    }
    fs::hard_link(setup.path("w/vault/key"), setup.path("w/twin")).unwrap();
    setup
}

fn assert_untouched(setup: &Setup) {
    assert_eq!(FILES.map(|path| setup.read(path)), [SECRET; 7]);
    assert_eq!(fs::read_dir(setup.path("w/vault")).unwrap().count(), 1);
}

#[tokio::test]
async fn no_file_tool_reads_or_changes_a_denied_path_or_says_whether_it_exists() {
    let bench = Bench::with(files(), CONFIG).await;
    for path in WAYS.into_iter().chain(["vault", "vault/absent", "absent.pem"]) {
        let patch =
            |body: String| json!({"patch": format!("*** Begin Patch\n{body}\n*** End Patch")});
        for (tool, arguments) in [
            ("Read", json!({"file_path": path})),
            ("view_image", json!({"path": path})),
            ("Glob", json!({"pattern": "*", "path": path})),
            ("Grep", json!({"pattern": "s", "path": path})),
            ("Write", json!({"file_path": path, "content": "x"})),
            ("Edit", json!({"file_path": path, "old_string": "sword", "new_string": "x"})),
            ("apply_patch", patch(format!("*** Delete File: {path}"))),
            (
                "apply_patch",
                patch(format!("*** Update File: app/open\n*** Move to: {path}\n@@\n+x")),
            ),
            ("Bash", json!({"command": "ls", "workdir": path})),
        ] {
            let output = bench.call(tool, arguments).await;
            assert_eq!(output.error_class(), Some("denied"), "{tool} {path}: {output:?}");
        }
    }
    assert_untouched(&bench.setup);
}

#[tokio::test]
async fn a_search_does_not_reveal_a_denied_path() {
    let bench = Bench::with(files(), CONFIG).await;
    let code = "print(tools.Glob(pattern='**/*'), tools.Grep(pattern='.'))";
    for (tool, arguments, shown) in [
        ("Glob", json!({"pattern": "**/*", "include_ignored": true}), "app/open"),
        ("Grep", json!({"pattern": ".", "include_ignored": true}), "plain"),
        ("exec", json!({"source": code}), "plain"),
        ("skills.list", json!({}), ""),
        ("memories.list", json!({}), ""),
        ("memories.search", json!({"queries": ["sword"]}), ""),
    ] {
        let output = bench.call(tool, arguments).await;
        assert!(!output.is_error, "{output:?}");
        assert_has(&output.content, shown);
        for hidden in [SECRET, "vault", ".env", "PEM", "twin", "unreadable"] {
            assert!(!output.content.contains(hidden), "{tool}: {}", output.content);
        }
    }
    for (tool, arguments) in [
        ("memories.read", json!({"path": "vault/note.md"})),
        ("skills.read", json!({"name": "vault"})),
    ] {
        assert!(!bench.error(tool, arguments).await.contains(SECRET));
    }
}

#[tokio::test]
async fn plain_wasi_does_not_reach_a_denied_path() {
    let bench = Bench::with(files(), CONFIG).await;
    let root = bench.setup.path("w").canonicalize().unwrap();
    let attempt = async |deed: &str, a: &str, b: &str| {
        let [a, b] = [a, b].map(|path| match deed {
            "read-at" | "read-many" => path.into(),
            _ => root.join(path),
        });
        bench.call("try", json!({"deed": deed, "a": a, "b": b})).await
    };
    for deed in ["read", "read-at", "read-many", "stat", "write", "truncate", "replace"] {
        assert!(!attempt(deed, "app/open", "").await.is_error, "{deed}");
        for path in WAYS {
            assert!(attempt(deed, path, "").await.is_error, "{deed} {path}");
        }
    }
    for (deed, a, b) in [
        ("list", "vault", ""),
        ("list", "to-folder", ""),
        ("remove", "app/.env", ""),
        ("mkdir", "vault/new", ""),
        ("link", "app/.env", "alias"),
        ("rename", "app/.env", "moved"),
        ("rename", "app", "moved"),
        ("rename", "app/open", "app/.env"),
    ] {
        assert!(attempt(deed, a, b).await.is_error, "{deed} {a}");
    }
    assert_eq!(attempt("list", "app", "").await.content, "open");
    assert_untouched(&bench.setup);
}

#[tokio::test]
async fn a_command_does_not_reach_a_denied_path() {
    let bench = Bench::with(files(), CONFIG).await;
    let run = async |script: &str| bench.call("Bash", json!({"command": script})).await;
    for path in WAYS {
        let script = format!("cat {path} || echo x > {path} || (ln -L {path} alias && cat alias)");
        assert!(run(&script).await.is_error, "{path}");
    }
    for script in [
        "ls vault",
        "chmod 777 vault",
        "touch vault/new",
        "rm app/.env",
        "rm -r vault",
        "mv vault moved",
        "mv app moved",
        "mv deep moved",
        "umount vault",
    ] {
        assert!(run(script).await.is_error, "{script}");
    }
    let found = run("echo more >> app/open; grep -rs '' . ../ro; find . -name key").await.content;
    assert!(
        found.contains("plainmore") && !found.contains(SECRET) && !found.contains("key"),
        "{found}"
    );

    fs::write(bench.setup.path("w/late.pem"), SECRET).unwrap();
    assert!(run("cat late.pem").await.is_error);
    assert_untouched(&bench.setup);

    for number in 0..256 {
        fs::write(bench.setup.path(&format!("w/{number}.pem")), SECRET).unwrap();
    }
    assert_has(&run("true").await.content, "matches more than 256 paths");
}

#[tokio::test]
async fn a_persons_yes_does_not_lift_a_denial() {
    let setup = files().file("more/vault/key", SECRET).file("more/open", "plain");
    let bench = Bench::attended(setup, CONFIG, &Person::saying([true])).await;
    let wanted = json!({"permissions": {"file_system": {"read": ["../more", "vault"]}}});
    bench.json("request_permissions", wanted).await;
    bench.error("Read", json!({"file_path": "../more/vault/key"})).await;
    let script = "cat ../more/open ../more/vault/key vault/key";
    let printed = bench.error("Bash", json!({"command": script})).await;
    assert!(printed.contains("plain") && !printed.contains(SECRET), "{printed}");
}

#[tokio::test]
async fn a_denial_that_could_not_hold_stops_the_start() {
    for (config, cause) in [
        (
            "workspace = 'w'\ndeny = [\n'a',\n'[b']",
            "config.toml:4: the `deny` pattern \"[b\" is no glob",
        ),
        ("workspace = 'w'\ndeny = ['w']", "covers all of the granted folder"),
        ("deny = ['a']\nallow_run = true\nunconfined_shell = true", "--unconfined-shell"),
        ("deny = ['a']\nnats = 'nats://127.0.0.1:9'", "pass it to `forgeguard worker`"),
    ] {
        let (code, _, error) = Setup::new().file("w/a", "").config(config).run("tool list").await;
        assert_eq!(code, 2);
        assert_has(&error, cause);
    }
}
