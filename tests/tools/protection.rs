//! What stays as it is within a write grant, whatever the file tools and the shell are asked to do.

use std::fs;
use std::os::unix::fs::MetadataExt;

use serde_json::json;

use crate::support::{Bench, Setup, assert_has};

const GRANTS: &str =
    "workspace = 'w'\nallow_write = ['w']\nallow_run = true\nshell.unmatched = 'allow'";

async fn works(bench: &Bench, script: &str) -> bool {
    !bench.call("Bash", json!({"command": script})).await.is_error
}

#[tokio::test]
async fn git_commits_but_what_it_runs_or_obeys_cannot_be_changed() {
    let setup = Setup::new().file("w/a", "one");
    setup.git("init w");
    setup.git("init w/inner");
    let config = setup.read("w/.git/config");
    let bench = Bench::with(setup, GRANTS).await;

    for path in [".git/config", ".git/hooks/pre-commit", "inner/.git/config", "new/.git/config"] {
        let refusal = bench.error("Write", json!({"file_path": path, "content": "x"})).await;
        assert_has(&refusal, "Git runs or obeys it");
    }
    for script in [
        "echo x >> .git/config",
        "git config core.fsmonitor x",
        "echo x > .git/hooks/pre-commit",
        "echo x > inner/.git/hooks/pre-commit",
        "mv .git/hooks .git/old",
        "mv .git old",
    ] {
        assert!(!works(&bench, script).await, "{script}");
    }
    works(&bench, "echo ../elsewhere > .git/commondir").await;
    assert_eq!(bench.setup.read("w/.git/commondir.refused-1"), "../elsewhere\n");

    let commit = "git add a && git -c user.name=a -c user.email=a@localhost commit -m First";
    assert!(works(&bench, commit).await);
    assert_eq!(bench.setup.git("-C w log --format=%s"), "First\n");
    assert_eq!(bench.setup.read("w/.git/config"), config);
}

#[tokio::test]
async fn a_repository_that_a_command_has_made_is_its_own() {
    let bench = Bench::with(Setup::new().file("w/a", ""), GRANTS).await;
    assert!(works(&bench, "sleep 0.1; git init own").await);
    // Not every file system tells when a folder was made.
    let has_birthday = fs::metadata(bench.setup.path("w/own")).unwrap().created().is_ok();
    assert_eq!(works(&bench, "git -C own config a.b c && rm -r own").await, has_birthday);

    // Each is made the moment that the last command has ended.
    for number in 0..10 {
        fs::create_dir_all(bench.setup.path(&format!("w/{number}/.git"))).unwrap();
        bench.setup.git(&format!("init w/{number}"));
        let script = format!("git -C {number} config a.b c");
        let refusal = bench.error("Bash", json!({"command": script})).await;
        assert_has(&refusal, "Git's config and hooks");
    }
}

#[tokio::test]
async fn the_user_can_change_gits_settings_while_a_session_runs() {
    let setup = Setup::new();
    setup.git("init w");
    let bench = Bench::with(setup, GRANTS).await;
    let session = bench.json("exec_command", json!({"cmd": "cat >> typed"})).await;
    bench.setup.git("-C w config user.name a");
    fs::write(bench.setup.path("w/.git/info/attributes"), "* text").unwrap();

    let typed = |chars| json!({"session_id": session["session_id"], "chars": chars});
    let refusal = bench.error("write_stdin", typed("more\n")).await;
    assert_has(&refusal, "takes no more input");
    bench.call("write_stdin", typed("\u{3}")).await;
    assert_eq!(bench.setup.read("w/.git/info/attributes"), "* text");
}

#[tokio::test]
async fn a_hard_link_does_not_carry_a_write_out_of_the_grant() {
    for links in [1, 65] {
        let setup = Setup::new().file("w/own", "old").file("outside", "old");
        for number in 0..links {
            fs::hard_link(setup.path("outside"), setup.path(&format!("w/{number}"))).unwrap();
        }
        fs::hard_link(setup.path("w/own"), setup.path("w/twin")).unwrap();
        let bench = Bench::with(setup, GRANTS).await;

        assert_eq!(works(&bench, "echo new > 0").await, links > 64);
        for path in ["0", "own"] {
            bench.call("Write", json!({"file_path": path, "content": "new"})).await;
        }
        let contents = ["outside", "w/0", "w/twin"].map(|path| bench.setup.read(path));
        assert_eq!(contents, ["old", "new", "new"]);
        assert_eq!(fs::metadata(bench.setup.path("outside")).unwrap().nlink(), 1);
    }
}

#[tokio::test]
async fn the_config_and_a_named_plugin_folder_cannot_be_changed() {
    let config = "allow_write = ['.']\nallow_run = true\nshell.unmatched = 'allow'";
    let setup = Setup::new().guest("arrows").config(config).flags("--plugins plugins");
    for (tool, arguments) in [
        ("Write", json!({"file_path": "config.toml", "content": ""})),
        ("Write", json!({"file_path": "plugins/new.wasm", "content": ""})),
        ("Bash", json!({"command": "echo > config.toml || rm config.toml || mv plugins old"})),
    ] {
        let (told, is_error) = setup.call(tool, arguments).await;
        assert!(is_error, "{told}");
    }
    assert_eq!(setup.read("config.toml"), config);
    assert!(!setup.call("Bash", json!({"command": "echo > other.toml"})).await.1);
}
