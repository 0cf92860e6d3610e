//! `apply_patch`.

use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};

use serde_json::{Value, json};

use crate::support::{Bench, Setup, assert_has};

async fn bench(setup: Setup) -> Bench {
    Bench::with(setup, "workspace = 'w'\nallow_write = ['w']").await
}

fn patch(body: &str) -> Value {
    json!({"patch": format!("*** Begin Patch\n{body}\n*** End Patch\n")})
}

fn mode(setup: &Setup, path: &str) -> u32 {
    fs::metadata(setup.path(path)).unwrap().permissions().mode() & 0o777
}

fn set_mode(setup: &Setup, path: &str, mode: u32) {
    fs::set_permissions(setup.path(path), fs::Permissions::from_mode(mode)).unwrap();
}

#[tokio::test]
async fn one_patch_adds_changes_moves_and_deletes() {
    let bench =
        bench(Setup::new().file("w/a", "1\n2\n").file("w/run.sh", "old\n").file("w/gone", ""))
            .await;
    let setup = &bench.setup;
    set_mode(setup, "w/run.sh", 0o750);
    let body = "*** Delete File: gone\n*** Update File: a\n@@\n 1\n-2\n+two\n\n\
        *** Update File: run.sh\n*** Move to: bin/run.sh\n-old\n+new\n*** Add File: d/new\n+x\n+\n\
        *** Update File: d/new\n-x\n+y";
    let saved_on_windows =
        format!("\u{feff}<<'EOF'\n*** Begin Patch\n{body}\n*** End Patch\nEOF\n")
            .replace('\n', "\r\n");
    let output = bench.call("apply_patch", json!({"input": saved_on_windows})).await;
    assert_eq!(output.content, "A d/new\nM a\nM bin/run.sh\nM d/new\nD gone");
    assert_eq!(
        ["w/a", "w/bin/run.sh", "w/d/new"].map(|path| setup.read(path)),
        ["1\ntwo\n", "new\n", "y\n\n"]
    );
    assert_eq!(mode(setup, "w/bin/run.sh"), 0o750);
    assert!(!setup.path("w/gone").exists() && !setup.path("w/run.sh").exists());
}

#[tokio::test]
async fn a_hunk_finds_its_place_and_keeps_every_byte_that_it_does_not_change() {
    let bench = bench(Setup::new().file("w/f", "")).await;
    let cases: [(&[u8], &str, &[u8]); 18] = [
        (b"x\nfoo\n    x\n\nbar\n", "-x\n+y\n", b"y\nfoo\n    x\n\nbar\n"),
        (b"a\n\nb\n", "@@\n+tail\n", b"a\n\nb\ntail\n"),
        (b"x\ny\n\nx\n", "@@\n\n-x\n+z", b"x\ny\n\nz\n"),
        (b"x\ny\nx\n", "@@ -3,1 +3,1 @@\n-x\n+z", b"x\ny\nz\n"),
        (b"\xef\xbb\xbfa\r\nb\r\nc\nd", "-a\n+A\n+B\n b\n c", b"\xef\xbb\xbfA\r\nB\r\nb\r\nc\nd"),
        (b"caf\xe9\nx\n", "-x\n+y", b"caf\xe9\ny\n"),
        (b"f\nx\ng\nx\n", "@@ g\n-x\n+y", b"f\nx\ng\ny\n"),
        (b"A\nf\nx\nB\nf\nx\n", "@@ B\n@@ f\n-x\n+y", b"A\nf\nx\nB\nf\ny\n"),
        (b"x\nx\ny\n", "@@ -1,1 +1,1 @@\n-x\n+1\n@@\n-x\n+2", b"1\n2\ny\n"),
        (b"f\nx\ng\nx\n", "@@ f\n+y", b"f\ny\nx\ng\nx\n"),
        (b"f:\n a\n x\ng:\n x\n", "@@ f:\n- x\n+ y", b"f:\n a\n y\ng:\n x\n"),
        (b"a\nb", "-b\n+c", b"a\nc"),
        (b"x\nx\n", "-x\n+y\n*** End of File", b"x\ny\n"),
        (b"a", "+b", b"a\nb"),
        (b"a  \nb\n", " a\n-b\n+c", b"a  \nc\n"),
        (b"if a:\n\tb\n", " if a:\n-    b\n+    if c:\n+        d", b"if a:\n\tif c:\n\t\td\n"),
        ("“a” – b\nc\n".as_bytes(), " \"a\" - b\n-c", "“a” – b\n".as_bytes()),
        (b"a\n", "*** Move to: ./f\n-a\n+b", b"b\n"),
    ];
    for (old, hunks, new) in cases {
        fs::write(bench.setup.path("w/f"), old).unwrap();
        let output =
            bench.call("apply_patch", patch(&format!("*** Update File: f\n{hunks}"))).await;
        assert_eq!(fs::read(bench.setup.path("w/f")).unwrap(), new, "{hunks}: {}", output.content);
    }
}

#[tokio::test]
async fn a_patch_that_fails_in_its_last_file_changes_nothing() {
    let setup =
        Setup::new().file("w/a", "1\n").file("w/b", "2\n").file("w/last", "the line \nthe line \n");
    let bench =
        bench(setup.file("w/locked", "1\n").file("w/wide", "a\0\n\0").file("secret", "1\n")).await;
    let setup = &bench.setup;
    set_mode(setup, "w/b", 0o700);
    set_mode(setup, "w/locked", 0o444);
    symlink(setup.path("made"), setup.path("w/dangling")).unwrap();
    symlink("last", setup.path("w/link")).unwrap();
    fs::hard_link(setup.path("w/a"), setup.path("w/twin")).unwrap();
    for (last, cause) in [
        ("*** Update File: last\n-the lines\n+x", "The nearest text is from line"),
        ("*** Update File: last\n-the line\n+x", "loosely in 2 places"),
        ("*** Update File: last\n-the line \n+x", "in 2 places"),
        ("*** Update File: last\n@@ the line\n+x", "stands in several places"),
        ("*** Update File: last\n@@ nowhere\n+x\n*** End of File", "was not found: nowhere"),
        ("*** Update File: last\n@@ nowhere\n+x", "was not found: nowhere"),
        ("*** Update File: last\nthe line", "Line 9 of the patch"),
        ("*** Update File: missing\n+x", "missing does not exist"),
        ("*** Add File: last\n+x", "exists already"),
        ("*** Update File: locked\n*** Move to: last", "exists already"),
        ("*** Update File: ../secret\n+x", "may not write"),
        ("*** Add File: dangling\n+x", "a link out of its grants"),
        ("*** Delete File: link", "is a link"),
        ("*** Update File: last\n@@ -0,0 +1 @@\n+x", "Add a line of context"),
        ("*** Update File: wide\n+x", "binary or UTF-16"),
        ("*** Update File: twin\n+x", "are one file"),
        // These fail only when the files before them have been written.
        ("*** Update File: locked\n+x", "it is read-only. No file is changed."),
        ("*** Add File: d/e/new/inner\n+x", "No file is changed."),
    ] {
        let body = format!(
            "*** Update File: a\n-1\n+one\n*** Delete File: b\n*** Add File: d/e/new\n+x\n{last}"
        );
        assert_has(&bench.error("apply_patch", patch(&body)).await, cause);
        assert_eq!(
            (&*setup.read("w/a"), &*setup.read("w/b"), mode(setup, "w/b")),
            ("1\n", "2\n", 0o700),
            "{last}"
        );
        assert_eq!(fs::read_dir(setup.path("w")).unwrap().count(), 8, "{last}");
    }
    assert!(!setup.path("made").exists());
    assert_has(
        &bench.error("apply_patch", json!({"patch": "--- a\n+++ b"})).await,
        "starts with `*** Begin Patch`",
    );
}

#[tokio::test]
async fn an_inner_anchor_must_stand_once_in_the_block_of_the_outer_one() {
    let bench =
        bench(Setup::new().file("w/f", "A:\n if a:\n  1\n if a:\n  2\nB:\n run:\n  3\n")).await;
    for (inner, cause) in [("if a:", "several places"), ("run:", "was not found")] {
        let body = format!("*** Update File: f\n@@ A:\n@@ {inner}\n+  0");
        assert_has(&bench.error("apply_patch", patch(&body)).await, cause);
    }
}
