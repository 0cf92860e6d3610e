//! Skills, memories, web search and images.

use std::os::unix::fs::{PermissionsExt, symlink};

use forgeguard::Workflow;
use serde_json::{Value, json};

use crate::support::{Backend, Bench, Setup, Step, assert_has};

/// 4,096 by 8 pixels.
const WIDE: &[u8] = include_bytes!("../fixtures/wide.png");

fn column(list: &Value, key: &str) -> Value {
    list.as_array().unwrap().iter().map(|item| item[key].clone()).collect()
}

#[tokio::test]
async fn skills_are_found_in_the_named_folders_and_the_workspace_and_nowhere_else() {
    let setup = Setup::new()
        .file(
            "s/deep/pdf/SKILL.md",
            "\u{feff}---\r\nname: Forms\r\ndescription: Use when: filling forms\r\n---\r\nStep 1",
        )
        .file("s/deep/pdf/other.md", "no")
        .file(
            "w/.agents/skills/git/skill.md",
            format!("---\n# no title\n---\n# Commit well\n{}The end", "€".repeat(10_000)),
        )
        .file("w/stray/SKILL.md", "no")
        .file("outside/SKILL.md", "no");
    symlink("../outside", setup.path("s/link")).unwrap();
    let bench = Bench::with(setup, "workspace = 'w'\nskills = ['s']").await;
    let skills = &bench.json("skills_list", json!({})).await["skills"];
    assert_eq!(column(skills, "name"), json!(["Forms", "git"]));
    assert_eq!(column(skills, "description"), json!(["Use when: filling forms", "Commit well"]));
    assert_has(&bench.call("skills.read", json!({"name": "forms"})).await.content, "Step 1");
    assert_has(
        &bench.call("skills.read", json!({"path": "git/skill.md"})).await.content,
        "Commit well",
    );
    let first = bench.call("skills.read", json!({"name": "git"})).await.content;
    let offset = first.rsplit('=').next().unwrap().trim_end_matches(".]");
    assert!(
        bench
            .call("skills.read", json!({"name": "git", "offset": offset}))
            .await
            .content
            .ends_with("€The end")
    );
    for path in ["deep/pdf/other.md", "link/SKILL.md", "../outside/SKILL.md"] {
        assert_has(
            &bench.error("skills.read", json!({"path": path})).await,
            "There are: Forms, git",
        );
    }
    assert_has(
        &bench.error("Read", json!({"file_path": "../s/deep/pdf/other.md"})).await,
        "may not read",
    );
    let ungranted = Bench::start().await;
    for tool in ["skills.list", "skills.read"] {
        assert_has(&ungranted.error(tool, json!({})).await, "may not read");
    }
}

#[tokio::test]
async fn a_note_outlasts_its_process_and_is_never_overwritten() {
    let setup = Setup::new().flags("--memories new/m");
    let (added, _) =
        setup.call("memories_add_ad_hoc_note", json!({"text": "Ann likes tea!"})).await;
    let path = serde_json::from_str::<Value>(&added).unwrap()["path"].as_str().unwrap().to_owned();
    assert!(
        path.starts_with("extensions/ad_hoc/notes/20") && path.contains("-ann-likes-tea-"),
        "{path}"
    );
    assert_has(&setup.call("memories.search", json!({"query": "tea"})).await.0, "Ann likes tea!");
    assert_eq!(setup.path("new/m").metadata().unwrap().permissions().mode() & 0o777, 0o700);
    for (filename, cause) in [
        (path.rsplit('/').next().unwrap(), "exists already"),
        ("../../a.md", "Leave out `filename`"),
    ] {
        assert_has(
            &setup
                .call("memories.add_ad_hoc_note", json!({"note": "x", "filename": filename}))
                .await
                .0,
            cause,
        );
    }
    assert_eq!(setup.read(&format!("new/m/{path}")), "Ann likes tea!");
    assert_has(&Setup::new().call("memories_list", json!({})).await.0, "it needs --memories");
}

#[tokio::test]
async fn memories_are_listed_read_and_searched_in_pages_within_their_folder() {
    let setup = Setup::new()
        .file("m/a.md", "\u{feff}Tea\r\nred\r\nred\r\nE-mail\r\ntea, red\r\n")
        .file("m/d/b.md", "é€ tea")
        .file("m/d/quotes", "\"".repeat(40_000) + "needle")
        .file("m/binary", b"\xfftea")
        .file("m/.hidden", "tea")
        .file("secret", "tea");
    symlink("../secret", setup.path("m/link")).unwrap();
    let bench = Bench::with(setup, "memories = 'm'").await;
    let first = bench.json("memories.list", json!({"max_results": 2})).await;
    assert_eq!(column(&first["entries"], "path"), json!(["a.md", "binary"]));
    let second = bench.json("memories.list", json!({"cursor": first["next_cursor"]})).await;
    assert_eq!(
        (&second["entries"], &second["truncated"]),
        (&json!([{"path": "d", "entry_type": "directory"}]), &json!(false))
    );

    let lines = bench
        .json("memories.read", json!({"path": "a.md", "line_offset": 4, "max_lines": 1}))
        .await;
    assert_eq!((&lines["content"], &lines["truncated"]), (&json!("E-mail\r\n"), &json!(true)));
    assert_eq!(
        bench.json("memories.read", json!({"path": "d/b.md", "max_tokens": 1})).await["content"],
        "é"
    );
    for (search, numbers) in [
        (json!({"queries": ["tea"]}), json!([5, 1])),
        (json!({"queries": ["tea"], "case_sensitive": false, "path": "a.md"}), json!([1, 5])),
        (json!({"queries": ["Email"], "normalized": true}), json!([4])),
        (json!({"queries": ["tea", "red"], "match_mode": "all_on_same_line"}), json!([5])),
        (
            json!({"queries": ["red", "mail"], "match_mode": {"type": "all_within_lines", "line_count": 3}}),
            json!([3, 4]),
        ),
    ] {
        assert_eq!(
            column(&bench.json("memories.search", search).await["matches"], "match_line_number"),
            numbers
        );
    }
    assert_eq!(bench.json("memories.read", json!({"path": "d/quotes"})).await["truncated"], true);
    assert_has(
        &bench.json("memories.search", json!({"query": "needle"})).await["matches"][0]["content"]
            .to_string(),
        "needle",
    );
    let around =
        bench.json("memories.search", json!({"queries": ["mail"], "context_lines": 1})).await;
    assert_eq!(around["matches"][0]["content"], "red\nE-mail\ntea, red");

    for (path, cause) in
        [("../secret", "no `..`"), ("link", "through a link"), (".hidden", "does not exist")]
    {
        assert_has(&bench.error("memories.read", json!({"path": path})).await, cause);
        assert_has(&bench.error("memories.list", json!({"path": path})).await, cause);
        assert_has(
            &bench.error("memories.search", json!({"path": path, "queries": ["tea"]})).await,
            cause,
        );
    }
    assert_has(&bench.error("memories.read", json!({"path": "binary"})).await, "not UTF-8");
    assert_has(&bench.error("memories.list", json!({"cursor": "9"})).await, "`cursor` is not");
}

#[tokio::test]
async fn web_search_asks_its_provider_alone_and_is_not_offered_without_one() {
    let provider = Backend::start().await;
    let found = json!({"results": [{"title": "Tides", "url": "https://example.com/", "content": "High at 6.", "score": 1.5}]});
    provider.script([
        Step::raw(200, &found.to_string()),
        Step::raw(403, ""),
        Step::raw(200, "<html>"),
    ]);
    let bench =
        Bench::with(Setup::new(), &format!("search_url = '{}/searx/'", provider.url())).await;
    let query = json!({"query": "tide&format=csv #é"});
    let expected = json!({"results": [{"title": "Tides", "url": "https://example.com/", "snippet": "High at 6."}]});
    assert_eq!(bench.json("web_search", query.clone()).await, expected);
    assert_eq!(
        provider.seen()[0].target,
        "/searx/search?q=tide%26format%3Dcsv+%23%C3%A9&format=json"
    );
    assert_has(&bench.error("web_search", query.clone()).await, "`search.formats`");
    assert_has(&bench.error("web_search", query.clone()).await, "does not answer as SearXNG does");
    assert_has(&bench.error("web.run", json!({"url": provider.url()})).await, "may not reach");

    let without = Bench::start().await;
    assert_has(&without.error("web_search", query).await, "it needs --search-url");
    let workflow = Workflow::new("Look it up.").tool("web_search").tool("respond");
    without.play(&workflow, &[Step::respond("No.")]).await.unwrap();
    assert!(!without.backend.seen()[0].text.contains("web_search"));
}

#[tokio::test]
async fn an_image_is_scaled_and_shown_to_the_model() {
    let padded = [WIDE, &[0; 100_000]].concat();
    let setup = Setup::new()
        .file("w/a.jpg", &padded)
        .file("w/cut", &WIDE[..60])
        .file("w/text", "a")
        .file("b.png", WIDE);
    let bench = Bench::with(setup.file("w/huge", vec![0; 9 << 20]), "workspace = 'w'").await;
    let original = bench.json("view_image", json!({"path": "a.jpg", "detail": "original"})).await;
    assert_eq!(original["bytes"], padded.len());
    assert!(original["content_items"][0]["image_url"].as_str().unwrap().len() > padded.len());
    for (path, cause) in [
        ("cut", "is damaged"),
        ("text", "is not a PNG"),
        ("huge", "at most 8 MiB"),
        ("../b.png", "may not read"),
    ] {
        assert_has(&bench.error("view_image", json!({"path": path})).await, cause);
    }

    let steps = [Step::call("view_image", json!({"path": "a.jpg"})), Step::respond("Stripes.")];
    bench.play(&Workflow::new("Look.").tool("view_image").tool("respond"), &steps).await.unwrap();
    let shown = bench.backend.seen()[1].messages().last().unwrap().clone();
    assert_eq!(shown["role"], "user");
    // The head of a PNG of 2,048 by 4 pixels.
    assert_has(
        shown["content"][0]["image_url"]["url"].as_str().unwrap(),
        "data:image/png;base64,iVBORw0KGgoAAAANSUhEUgAACAAAAAAE",
    );
}
