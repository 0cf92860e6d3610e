//! A model that writes back what it was shown loses nothing that it was not shown.

use std::fs;

use forgeguard::Workflow;
use rustix::fs::{XattrFlags, getxattr, setxattr};
use serde_json::{Value, json};

use crate::support::{Bench, Setup, Step, assert_has};

async fn start(setup: Setup, more: &str) -> Bench {
    Bench::with(setup, &format!("workspace = 'w'\nallow_write = ['w']\n{more}")).await
}

async fn read(bench: &Bench, path: &str, offset: usize) -> String {
    bench.call("Read", json!({"file_path": path, "offset": offset})).await.content
}

fn write(path: &str, content: &str) -> Value {
    json!({"file_path": path, "content": content})
}

fn edit(path: &str, old: &str, new: &str) -> Value {
    json!({"file_path": path, "old_string": old, "new_string": new})
}

#[tokio::test]
async fn a_mask_never_takes_the_place_of_a_secret() {
    let env = "PORT=1\nDB_PASSWORD=correct horse\nURL=postgres://app:s3cret@db/app\n";
    let config = "allow_run = true\nshell.unmatched = 'allow'";
    let bench = start(Setup::new().file("w/.env", env), config).await;
    let shown = read(&bench, ".env", 1).await;
    assert_eq!(shown, "PORT=1\nDB_PASSWORD=[redacted]\nURL=postgres://app:[redacted]@db/app\n");

    let added = "*** Begin Patch\n*** Add File: new\n+DB_PASSWORD=[redacted]\n*** End Patch";
    for (tool, arguments) in [
        ("Write", write(".env", &shown.replace('1', "2"))),
        ("Write", write("copy", &shown)),
        ("Edit", edit(".env", "PORT=1", "DB_PASSWORD=[redacted]")),
        ("apply_patch", json!({"patch": added})),
        ("Bash", json!({"command": format!("echo '{shown}' > .env")})),
    ] {
        assert_has(&bench.error(tool, arguments).await, "stands for a secret");
    }
    assert!(!bench.call("Edit", edit(".env", "PORT=1", "PORT=2")).await.is_error);
    assert_eq!(bench.setup.read("w/.env"), env.replace('1', "2"));

    let elsewhere = bench.runtime.call_tool("Write", &write(".env", &shown)).await;
    assert_has(&elsewhere.content, "stands for a secret");
    assert!(!bench.runtime.call_tool("Write", &write("log", "It says [redacted].")).await.is_error);
}

#[tokio::test]
async fn no_line_of_a_private_key_is_shown_by_a_page_or_a_search() {
    let line = "aB3+".repeat(16);
    let key =
        format!("-----BEGIN {0}-----\n{line}\n{line}\naB3=\n-----END {0}-----\n", "PRIVATE KEY");
    let bench = start(Setup::new().file("w/notes.txt", key), "").await;
    for (tool, arguments) in [
        ("Read", json!({"file_path": "notes.txt", "offset": 3, "limit": 2})),
        ("Grep", json!({"pattern": "aB3"})),
    ] {
        let shown = bench.call(tool, arguments).await.content;
        assert!(shown.contains("[redacted]") && !shown.contains("aB3"), "{shown}");
    }
}

#[tokio::test]
async fn a_file_is_replaced_only_once_all_of_it_has_been_read() {
    let setup = Setup::new().file("w/a", "line one\nline two\n");
    let bench = start(setup, "plugins.read.settings.page_bytes = 12").await;
    let page = read(&bench, "a", 1).await;
    assert_has(&bench.error("Write", write("a", &page)).await, "only part of a text was shown");
    assert_has(&bench.error("Write", write("a", "line 1\n")).await, "read on with offset=2");
    assert_eq!(bench.setup.read("w/a"), "line one\nline two\n");

    read(&bench, "a", 2).await;
    assert_eq!(bench.call("Write", write("a", "1\n2\n")).await.content, "overwritten");
}

#[tokio::test]
async fn a_file_whose_text_a_run_has_cut_to_save_room_is_not_replaced() {
    let text = "a line of the file\n".repeat(1000);
    let bench = start(Setup::new().file("w/a", &text), "").await;
    let workflow = Workflow::new("Work.").tool("Read").tool("Write");
    let workflow = workflow.context(|context| context.budget_tokens = Some(1500));
    let read = Step::call("Read", json!({"file_path": "a"}));
    let steps = [read, Step::call("Write", write("a", "its start")), Step::text("No.")];
    bench.play(&workflow, &steps).await.unwrap();
    assert_has(&bench.backend.last_heard(), "only part of it");
    assert!(bench.setup.read("w/a") == text);
}

#[tokio::test]
async fn a_file_that_has_changed_since_it_was_read_is_not_replaced() {
    let bench = start(Setup::new().file("w/a", "one"), "").await;
    for path in ["a", "absent"] {
        read(&bench, path, 1).await;
        fs::write(bench.setup.path("w").join(path), "theirs").unwrap();
        assert_has(&bench.error("Write", write(path, "mine")).await, "changed since");
        let anew = format!(
            "*** Begin Patch\n*** Delete File: {path}\n*** Add File: {path}\n+mine\n*** End Patch"
        );
        assert_has(&bench.error("apply_patch", json!({"patch": anew})).await, "changed since");

        read(&bench, path, 1).await;
        bench.call("Edit", edit(path, "theirs", "ours")).await;
        assert_eq!(bench.call("Write", write(path, "mine")).await.content, "overwritten");
    }
}

#[tokio::test]
async fn a_file_keeps_its_encoding_or_the_refusal_names_it() {
    let (wide, latin) = (b"\xff\xfea\0\n\0", b"caf\xe9 a\n");
    let bench = start(Setup::new().file("w/wide", wide).file("w/latin", latin), "").await;
    let bytes = |path| fs::read(bench.setup.path(path)).unwrap();
    for (tool, arguments, cause) in [
        ("Edit", edit("wide", "a", "bc"), "UTF-16"),
        ("Write", write("wide", "b\n"), "UTF-16"),
        ("Edit", edit("latin", " a", " é"), "Latin-1"),
        ("Write", write("latin", "café b\n"), "Latin-1"),
        ("Write", write("latin", "caf\u{fffd} b\n"), "Latin-1"),
    ] {
        assert_has(&bench.error(tool, arguments).await, cause);
    }
    assert_eq!((&*bytes("w/wide"), &*bytes("w/latin")), (&wide[..], &latin[..]));
    bench.call("Edit", edit("latin", " a", " b")).await;
    assert_eq!(bytes("w/latin"), b"caf\xe9 b\n");
}

#[tokio::test]
async fn a_file_keeps_its_extended_attributes() {
    let bench = start(Setup::new().file("w/a", "one"), "").await;
    let path = bench.setup.path("w/a");
    // Not every file system has them.
    let is_set = setxattr(&path, "user.tag", b"red", XattrFlags::empty()).is_ok();
    assert_eq!(bench.call("Edit", edit("a", "one", "two")).await.content, "ok");
    assert_eq!(getxattr(&path, "user.tag", &mut [0; 8]).ok(), is_set.then_some(3));
}
