//! The tools that read, search and change files.

use std::fs;
use std::os::unix::fs::symlink;

use serde_json::{Value, json};

use super::{bench, grow};
use crate::support::{Setup, assert_has};

fn patch(body: &str) -> Value {
    json!({"patch": format!("*** Begin Patch\n{body}*** End Patch\n")})
}

#[tokio::test]
async fn a_path_may_have_4096_bytes_and_40_links() {
    let bench = bench(Setup::new(), "").await;
    let long = |bytes: usize| json!({"file_path": format!(".{}a", "/".repeat(bytes - 2))});
    bench.refuses_past(4096, "at most 4096 bytes", "Read", long).await;

    symlink("a", bench.setup.path("w/1")).unwrap();
    for link in 2..=100 {
        symlink((link - 1).to_string(), bench.setup.path(&format!("w/{link}"))).unwrap();
    }
    assert_eq!(bench.text("Read", json!({"file_path": "40"})).await, "a");
    assert_has(&bench.error("Read", json!({"file_path": "100"})).await, "in a circle");
}

#[tokio::test]
async fn a_page_has_24_kib() {
    let text = "x".repeat(24 << 10);
    let setup = Setup::new()
        .file("w/.agents/skills/full/SKILL.md", &text)
        .file("w/.agents/skills/over/SKILL.md", format!("{text}x"));
    let bench = bench(setup, "").await;
    for name in ["full", "over"] {
        let path = format!(".agents/skills/{name}/SKILL.md");
        for (tool, arguments) in
            [("Read", json!({"file_path": path})), ("skills.read", json!({"name": name}))]
        {
            let page = bench.text(tool, arguments).await;
            let footer = page.strip_prefix(&text).unwrap();
            assert_eq!(footer.contains("read on with"), name == "over", "{tool}: {footer}");
        }
    }
}

#[tokio::test]
async fn a_file_to_change_may_have_16_mib() {
    let bench = bench(Setup::new(), "").await;
    let edit = |bytes: usize| {
        fs::write(bench.setup.path("w/a"), format!("a{}", "x".repeat(bytes - 1))).unwrap();
        json!({"file_path": "a", "old_string": "a", "new_string": "b"})
    };
    bench.refuses_past(16 << 20, "a is larger than 16 MiB", "Edit", edit).await;
    for (tool, arguments) in [
        ("Write", json!({"file_path": "a", "content": ""})),
        ("apply_patch", patch("*** Update File: a\n+b\n")),
    ] {
        assert_has(&bench.error(tool, arguments).await, "a is larger than 16 MiB");
    }
    let write =
        |bytes: usize| json!({"file_path": bytes.to_string(), "content": "x".repeat(bytes)});
    bench.refuses_past(16 << 20, "grow past 16 MiB", "Write", write).await;
    let add =
        |bytes: usize| patch(&format!("*** Add File: p{bytes}\n+{}\n", "x".repeat(bytes - 1)));
    bench.refuses_past(16 << 20, "grow past 16 MiB", "apply_patch", add).await;
}

#[tokio::test]
async fn a_patch_that_is_too_large_changes_nothing() {
    let bench = bench(Setup::new(), "").await;
    let setup = &bench.setup;
    let files = |count| {
        patch(&(0..count).map(|n| format!("*** Add File: {count}/{n}\n+x\n")).collect::<String>())
    };
    bench.refuses_past(256, "1 to 256 files", "apply_patch", files).await;
    assert!(setup.path("w/256/255").exists() && !setup.path("w/257").exists());

    let new = |bytes: usize| {
        for (path, bytes) in [("w/a", 12 << 20), ("w/b", bytes - (12 << 20))] {
            fs::write(setup.path(path), format!("a\n{}\n", "x".repeat(bytes - 3))).unwrap();
        }
        patch("*** Update File: a\n-a\n+b\n*** Update File: b\n-a\n+b\n")
    };
    bench.refuses_past(24 << 20, "more than 24 MiB together", "apply_patch", new).await;
    assert!(setup.read("w/a").starts_with('a'));

    let old = |bytes| {
        grow(setup, "w/old", bytes);
        patch(&format!("*** Delete File: old\n*** Add File: {bytes}\n+x\n"))
    };
    bench.refuses_past(256 << 20, "too large to be put back", "apply_patch", old).await;
    assert!(setup.path("w/old").exists());
}

#[tokio::test]
async fn a_search_says_what_it_leaves_out() {
    let setup = (0..501).fold(Setup::new(), |setup, n| setup.file(&format!("w/many/{n}"), ""));
    let setup = setup
        .file(&format!("w/deep/{}near", "d/".repeat(99)), "needle")
        .file(&format!("w/deep/{}far", "d/".repeat(100)), "needle")
        .file("w/wide/fits", format!("needle{}\n", "x".repeat(15 << 20)))
        .file("w/wide/over", format!("needle{}\n", "x".repeat(16 << 20)));
    let bench = bench(setup, "").await;
    let unread = "[1 files or folders could not be read.]";
    for (tool, pattern, path, lines, found, remark) in [
        ("Glob", "*", "many", 500, "many/0", "[Showing 500 of 501 matches. Narrow the search.]"),
        ("Glob", "**/*ar", "deep", 1, "/near", unread),
        ("Grep", "needle", "deep", 1, "/near:1:needle", unread),
        ("Grep", "needle", "wide", 1, "wide/fits:1:needle", unread),
    ] {
        let result = bench.text(tool, json!({"pattern": pattern, "path": path})).await;
        assert_has(&result, found);
        assert_eq!((result.lines().count() - 1, result.lines().last()), (lines, Some(remark)));
    }
    for tool in ["Glob", "Grep"] {
        let pattern = |bytes| json!({"pattern": "a".repeat(bytes), "path": "a"});
        bench.refuses_past(1000, "longer than 1000 bytes", tool, pattern).await;
    }
}

#[tokio::test]
async fn skills_and_memories_are_small_files_near_the_top() {
    let below = |root: &str, depth: usize| format!("{root}/{}SKILL.md", "d/".repeat(depth - 1));
    let described = format!("---\ndescription: {}\n---\n", "é".repeat(1025));
    let setup = Setup::new()
        .file(&below("s", 16), &described)
        .file(&below("s", 17), "")
        .file(&below("m", 32), "needle")
        .file(&below("m", 33), "needle");
    let bench = bench(setup, "skills = ['s']\nmemories = 'm'").await;
    let skills = bench.json("skills.list", json!({})).await["skills"].take();
    assert_eq!((&skills[0]["description"], skills.get(1)), (&json!("é".repeat(1024)), None));
    let found = bench.json("memories.search", json!({"query": "needle"})).await["matches"].take();
    assert_eq!(found.as_array().unwrap().len(), 1);

    for (tool, root) in [("skills.read", "s"), ("memories.read", "m")] {
        let file = |bytes| {
            grow(&bench.setup, format!("{root}/SKILL.md"), bytes);
            json!({"path": "SKILL.md"})
        };
        bench.refuses_past(2 << 20, "larger than 2 MiB", tool, file).await;
    }
    let note = |bytes| json!({"note": "x".repeat(bytes)});
    bench.refuses_past(256 << 10, "at most 256 KiB", "memories.add_ad_hoc_note", note).await;
    let named = |bytes| json!({"note": "x", "filename": format!("2025-01-31T09-30-00-{}.md", "x".repeat(bytes))});
    bench.refuses_past(80, "Leave out `filename`", "memories.add_ad_hoc_note", named).await;
}

#[tokio::test]
async fn memories_come_in_bounded_pages() {
    let name = |n: usize| format!("m/many/{n:0>90}");
    let setup = (0..200).fold(Setup::new(), |setup, n| setup.file(&name(n), ""));
    let gap = |lines: usize| format!("first{}last", "\n".repeat(lines - 1));
    let setup = setup
        .file("m/x", "x\n".repeat(201))
        .file("m/wide", "x".repeat(24_001))
        .file("m/near", gap(200))
        .file("m/far", gap(201));
    let bench = bench(setup, "memories = 'm'").await;
    let page = bench.json("memories.list", json!({"path": "many"})).await;
    let entry_bytes = page["entries"][0].to_string().len();
    assert_eq!(page["next_cursor"], (20usize << 10).div_ceil(entry_bytes).to_string());
    let page = bench.json("memories.read", json!({"path": "wide"})).await;
    assert_eq!(
        (page["content"].as_str().unwrap().len(), &page["truncated"]),
        (24_000, &json!(true))
    );

    let search = async |arguments| bench.json("memories.search", arguments).await;
    let page = search(json!({"path": "x", "query": "x"})).await;
    assert!((190..=200).contains(&page["next_cursor"].as_str().unwrap().parse().unwrap()));
    for (path, content) in [("x", ["x"; 51].join("\n")), ("wide", "x".repeat(4000))] {
        let page = search(json!({"path": path, "query": "x", "context_lines": 99})).await;
        assert_eq!(page["matches"][0]["content"], content);
    }
    let window =
        json!({"queries": ["first", "last"], "match_mode": "all_within_lines", "line_count": 999});
    let found = search(window).await["matches"].take();
    assert_eq!((&found[0]["path"], found.get(1)), (&json!("near"), None));
}

#[tokio::test]
async fn an_image_may_have_8_mib_and_80_when_it_is_decoded() {
    // A GIF's size is that of its screen, whose pixels take four bytes each.
    let gif = |height: u16| {
        let frame = b"\x80\0\0\0\0\0\xff\xff\xff,\0\0\0\0\x01\0\x01\0\0\x02\x02D\x01\0;";
        [&b"GIF89a"[..], &4096u16.to_le_bytes(), &height.to_le_bytes(), frame].concat()
    };
    let bench = bench(Setup::new().file("w/small", gif(1)), "").await;
    let padded = |bytes| {
        grow(&bench.setup, "w/small", bytes);
        json!({"path": "small", "detail": "original"})
    };
    bench.refuses_past(8 << 20, "at most 8 MiB", "view_image", padded).await;
    let tall = |height: usize| {
        fs::write(bench.setup.path("w/tall"), gif(height.try_into().unwrap())).unwrap();
        json!({"path": "tall"})
    };
    bench.refuses_past(5120, "too many pixels to scale", "view_image", tall).await;
    bench.text("view_image", json!({"path": "tall", "detail": "original"})).await;
}
