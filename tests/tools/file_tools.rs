//! `Read`, `Write`, `Edit`, `Glob` and `Grep` on real files.

use std::fs;

use serde_json::{Value, json};

use crate::support::{Bench, Setup, assert_has};

async fn start(setup: Setup, more: &str) -> Bench {
    Bench::with(setup, &format!("workspace = 'w'\nallow_write = ['w']\n{more}")).await
}

async fn text(bench: &Bench, tool: &str, arguments: Value) -> String {
    let output = bench.call(tool, arguments).await;
    assert!(!output.is_error, "{output:?}");
    output.content
}

#[tokio::test]
async fn read_gives_the_exact_text_a_page_at_a_time() {
    let setup = Setup::new()
        .file("w/my notes é.txt", "\u{feff}one\r\ntwo\r\nthree")
        .file("w/long", format!("{}\nnext\n{}", "é".repeat(15), "x".repeat(20)))
        .file("w/latin", b"caf\xe9")
        .file("w/binary", b"a\0b");
    let bench = start(setup, "plugins.read.settings.page_bytes = 21").await;
    for (arguments, page) in [
        (json!({"file_path": "my notes é.txt"}), "one\r\ntwo\r\nthree".to_owned()),
        (
            json!({"file_path": bench.setup.path("w/x/../my notes é.txt"), "offset": "2", "limit": 1}),
            "two\r\n".into(),
        ),
        (
            json!({"file_path": "long", "offset": 9}),
            "[The offset is past the end: the file has 3 lines.]".into(),
        ),
        (json!({"file_path": "my notes é.txt", "limit": 1, "column": 2}), "one\r\n".into()),
        (
            json!({"file_path": "long"}),
            "é".repeat(10) + "\n[This line is cut: read on with offset=1 and column=21.]",
        ),
        (
            json!({"file_path": "long", "column": 21}),
            "é".repeat(5) + "\nnext\n\n[More follows: read on with offset=3.]",
        ),
        (
            json!({"file_path": "latin"}),
            "caf\u{fffd}\n[Bytes that are not UTF-8 are shown as \u{fffd}.]".into(),
        ),
    ] {
        assert_eq!(text(&bench, "Read", arguments).await, page);
    }
    for (path, class, cause) in [
        ("absent", "not-found", "absent does not exist"),
        (".", "failed", "is a folder"),
        ("binary", "failed", "NUL bytes"),
        ("../library.toml", "denied", "--allow-read"),
        ("../absent", "denied", "under [plugins.read]"),
    ] {
        let output = bench.call("Read", json!({"file_path": path})).await;
        assert_eq!(output.error_class(), Some(class), "{output:?}");
        assert_has(&output.content, cause);
    }
}

#[tokio::test]
async fn write_and_edit_keep_the_mark_the_line_endings_and_foreign_bytes() {
    let bench =
        start(Setup::new().file("w/a", b"\xef\xbb\xbfone\r\ncaf\xe9\r\nthree\r\n"), "").await;
    let bytes = |path: &str| fs::read(bench.setup.path(path)).unwrap();

    assert_eq!(
        text(
            &bench,
            "Edit",
            json!({"file_path": "a", "old_string": "one\ncaf", "new_string": "1\n2\ncaf"})
        )
        .await,
        "ok"
    );
    assert_eq!(bytes("w/a"), b"\xef\xbb\xbf1\r\n2\r\ncaf\xe9\r\nthree\r\n");
    assert!(
        bench.call("Write", json!({"file_path": "a", "content": "caf\u{fffd}"})).await.is_error
    );
    assert!(
        bench
            .call("Edit", json!({"file_path": "a", "old_string": "e", "new_string": "E"}))
            .await
            .is_error
    );
    assert_eq!(
        text(&bench, "Write", json!({"file_path": "a", "content": "x\ny\n"})).await,
        "overwritten"
    );
    assert_eq!(bytes("w/a"), b"\xef\xbb\xbfx\r\ny\r\n");
    assert_eq!(
        text(&bench, "Write", json!({"file_path": "new/deep/b", "content": "x\n"})).await,
        "created"
    );
    assert_eq!(bytes("w/new/deep/b"), b"x\n");
    for (path, content, report) in
        [("new", "", "is a folder"), ("other/", "", "names a folder"), ("a", "x\ny\n", "unchanged")]
    {
        assert_has(
            &bench.call("Write", json!({"file_path": path, "content": content})).await.content,
            report,
        );
    }
}

#[tokio::test]
async fn an_edit_keeps_the_mode_and_the_links_and_replaces_the_file_at_once() {
    use std::io::read_to_string;
    use std::os::unix::fs::{PermissionsExt, symlink};

    let bench = start(
        Setup::new().file("w/run.sh", "a b c").file("w/twin", "long text").file("w/locked", "x"),
        "",
    )
    .await;
    let path = |name: &str| bench.setup.path("w").join(name);
    fs::set_permissions(path("run.sh"), fs::Permissions::from_mode(0o751)).unwrap();
    fs::set_permissions(path("locked"), fs::Permissions::from_mode(0o444)).unwrap();
    symlink("run.sh", path("relative")).unwrap();
    symlink(path("run.sh"), path("absolute")).unwrap();
    symlink("circle", path("circle")).unwrap();
    fs::hard_link(path("twin"), path("other")).unwrap();
    let opened_before = fs::File::open(path("run.sh")).unwrap();

    for (file, old) in [("relative", "a"), ("absolute", "b"), ("twin", "long text")] {
        text(&bench, "Edit", json!({"file_path": file, "old_string": old, "new_string": "X"}))
            .await;
    }

    assert_eq!((&*bench.setup.read("w/run.sh"), &*bench.setup.read("w/other")), ("X X c", "X"));
    assert_eq!(fs::metadata(path("run.sh")).unwrap().permissions().mode() & 0o777, 0o751);
    assert!(path("relative").is_symlink() && path("absolute").is_symlink());
    // The old file was never written to, so no crash could have left half of one.
    assert_eq!(read_to_string(opened_before).unwrap(), "a b c");
    assert_eq!(fs::read_dir(path("")).unwrap().count(), 7);
    assert_has(
        &bench.call("Write", json!({"file_path": "locked", "content": ""})).await.content,
        "read-only",
    );
    assert_has(&bench.call("Read", json!({"file_path": "circle"})).await.content, "in a circle");
}

#[tokio::test]
async fn glob_and_grep_honour_ignore_files_and_say_so() {
    let setup = Setup::new()
        .file("w/.gitignore", "\u{feff}*.log\r\n\r\nbuild/\r\n")
        .file("w/.git/config", "needle")
        .file("w/.hidden.rs", "")
        .file("w/build/out.rs", "needle")
        .file("w/src/a.rs", b"\xef\xbb\xbfneedle\r\ncaf\xe9 needle\r\n")
        .file("w/src/binary", b"\0needle")
        .file("w/src/old.log", "needle")
        .file("w/wide/line", format!("x{}", "é".repeat(400)))
        .file("w/wide/many", "hay\n".repeat(250));
    let bench = start(setup, "").await;
    let hid = |count: u32| {
        format!(
            "\n[Ignore files hid {count} files or folders. Set include_ignored to search them.]"
        )
    };
    for (tool, arguments, found) in [
        ("Glob", json!({"pattern": "**/*.rs"}), ".hidden.rs\nsrc/a.rs".to_owned() + &hid(2)),
        (
            "Glob",
            json!({"pattern": "*/*.rs", "include_ignored": true}),
            "build/out.rs\nsrc/a.rs".into(),
        ),
        (
            "Glob",
            json!({"pattern": "*", "path": "./src/"}),
            "src/a.rs\nsrc/binary".to_owned() + &hid(1),
        ),
        ("Glob", json!({"pattern": "*.md", "path": "wide"}), "(no matches)".into()),
        (
            "Grep",
            json!({"pattern": "needle$"}),
            "src/a.rs:1:needle\nsrc/a.rs:2:caf\u{fffd} needle".to_owned() + &hid(2),
        ),
        (
            "Grep",
            json!({"pattern": "^needle", "glob": "*.log", "include_ignored": true}),
            "src/old.log:1:needle".into(),
        ),
        (
            "Grep",
            json!({"pattern": "é", "path": "wide/line"}),
            format!("wide/line:1:x{}…", "é".repeat(249)),
        ),
    ] {
        assert_eq!(text(&bench, tool, arguments).await, found);
    }
    assert_has(
        &text(&bench, "Grep", json!({"pattern": "hay"})).await,
        ":200:hay\n[Showing 200 of 250 matches.",
    );
    for (tool, arguments, cause) in [
        ("Glob", json!({"pattern": "../*"}), "must be relative"),
        ("Glob", json!({"pattern": "[a"}), "unclosed"),
        ("Glob", json!({"pattern": "*", "path": "absent"}), "does not exist"),
        ("Grep", json!({"pattern": "("}), "`pattern` is wrong"),
        ("Grep", json!({"pattern": "a".repeat(1001)}), "longer than 1000 bytes"),
        ("Grep", json!({"pattern": "a", "path": ".."}), "may not read"),
    ] {
        assert_has(&bench.call(tool, arguments).await.content, cause);
    }
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn another_encoding_in_a_name_or_in_a_file_costs_nothing_else() {
    use std::os::unix::ffi::OsStrExt;

    let setup = (0..20).fold(Setup::new(), |setup, n| setup.file(&format!("w/{n}.txt"), ""));
    fs::write(setup.path("w").join(std::ffi::OsStr::from_bytes(b"caf\xe9.txt")), "").unwrap();
    let bench = start(setup.file("w/cyrillic", b"\xe4\xe0\xe4\xe0\n".repeat(9000)), "").await;

    let found = text(&bench, "Glob", json!({"pattern": "*.txt"})).await;
    assert_eq!(
        (found.lines().count(), found.lines().last()),
        (21, Some("[1 files or folders could not be read.]"))
    );
    let page = text(&bench, "Read", json!({"file_path": "cyrillic"})).await;
    assert_has(&page, &format!("read on with offset={}.", page.lines().count() - 1));
}

#[tokio::test]
async fn edit_changes_several_matches_only_when_told_to() {
    let bench = start(Setup::new().file("w/a", "old\r\nolder\r\n"), "").await;
    let mut edit = json!({"file_path": "a", "old_string": "old", "new_string": "new"});
    assert_has(&bench.error("Edit", edit.clone()).await, "set `replace_all`");
    edit["replace_all"] = true.into();
    assert_eq!(text(&bench, "Edit", edit).await, "ok: 2 replaced");
    assert_eq!(bench.setup.read("w/a"), "new\r\nnewer\r\n");
}

#[tokio::test]
async fn pages_in_a_row_add_up_to_the_file_as_it_is_now() {
    let lines = |word: &str| (1..=9).map(|n| format!("{word} {n}\r\n")).collect::<String>();
    let setup = Setup::new().file("w/a", format!("\u{feff}{}", lines("old")));
    let bench = start(setup, "plugins.read.settings.page_bytes = 21").await;
    let page =
        async |offset| text(&bench, "Read", json!({"file_path": "a", "offset": offset})).await;
    let write = json!({"file_path": "a", "content": "new"});

    assert_has(&page(1).await, "old 3\r\n\n[More follows: read on with offset=4.]");
    assert!(page(4).await.starts_with("old 4\r\nold 5\r\nold 6\r\n\n["));
    assert!(bench.call("Write", write.clone()).await.is_error);
    fs::write(bench.setup.path("w/a"), lines("NEW")).unwrap();
    assert_eq!(page(7).await, "NEW 7\r\nNEW 8\r\nNEW 9\r\n");
    assert!(bench.call("Write", write.clone()).await.is_error);

    for offset in [1, 4, 7] {
        assert!(page(offset).await.starts_with(&format!("NEW {offset}")));
    }
    assert_eq!(page(10).await, "[The offset is past the end: the file has 9 lines.]");
    assert_eq!(text(&bench, "Write", write).await, "overwritten");
}
