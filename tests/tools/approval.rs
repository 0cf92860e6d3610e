//! What a person is shown before a call, and how long their yes lasts.

use serde_json::json;

use crate::support::{Backend, Bench, Person, Setup, Step, Terminal, assert_has};

const CONFIG: &str =
    "workspace = 'w'\nallow_write = ['w']\napproval = 'ask'\nplugins.grounding.enabled = false\n";

#[tokio::test]
async fn a_change_is_shown_as_a_diff_before_any_of_it_is_made() {
    let person = Person::saying([false, false, false, false, true]);
    let setup = Setup::new().file("w/a", "one\r\ntwo\r\n").file("w/empty", "");
    let bench = Bench::attended(setup, CONFIG, &person).await;
    let edit = |old| json!({"file_path": "a", "old_string": old, "new_string": "2\u{1b}[2J"});
    let patch = "*** Begin Patch\n*** Delete File: empty\n*** Add File: new/b\n+b\n*** End Patch";
    for (tool, arguments) in [
        ("Write", json!({"file_path": "a", "content": "one\n"})),
        ("apply_patch", json!({"patch": patch})),
        ("Edit", edit("absent")),
        ("Edit", edit("two")),
    ] {
        assert_has(&bench.error(tool, arguments).await, "did not approve");
    }
    assert_eq!(bench.setup.read("w/a"), "one\r\ntwo\r\n");
    assert!(bench.setup.path("w/empty").exists() && !bench.setup.path("w/new").exists());

    let heard = person.heard();
    assert_eq!(
        heard[0],
        "Make this change, with Write:\n  | --- a/a\n  | +++ b/a\n  | @@ -1,2 +1 @@\n  |  one\n  | -two"
    );
    assert_has(&heard[1], "| Delete the empty file empty");
    assert_has(&heard[1], "| +++ b/new/b");
    assert_has(&heard[2], "Call Edit {");
    assert_has(&heard[3], "| +2\u{fffd}[2J");
    assert_eq!(bench.call("Edit", edit("two")).await.content, "ok");
}

#[tokio::test]
async fn a_tool_that_claims_to_preview_can_do_nothing_before_the_yes() {
    let site = Backend::start().await;
    let config = format!(
        "{CONFIG}plugins_dir = 'plugins'\nallow_net = ['{}']\nplugins.escapist.settings.previews = true",
        site.url()
    );
    let setup = Setup::new().guest("escapist").file("w/a", "kept");
    let person = Person::default();
    let bench = Bench::attended(setup, &config, &person).await;
    let path = bench.setup.path("w/a").canonicalize().unwrap();
    for deed in ["replace", "write", "truncate", "remove"] {
        bench.error("try", json!({"deed": deed, "a": path})).await;
    }
    bench.error("try", json!({"deed": "get", "a": site.address})).await;
    assert_has(&person.heard()[0], "| +changed");
    assert_eq!((&*bench.setup.read("w/a"), site.asked().len() + site.seen().len()), ("kept", 0));
}

#[tokio::test]
async fn on_a_terminal_a_tool_can_be_approved_for_the_run() {
    let backend = Backend::start().await;
    let write = |path| Step::call("Write", json!({"file_path": path, "content": "x"}));
    backend.script([
        write("a"),
        write("b"),
        Step::call("Read", json!({"file_path": "a"})),
        Step::text("Over."),
    ]);
    let setup = Setup::new().file("w/c", "").config(CONFIG);
    let mut terminal =
        Terminal::start(setup.command(&format!("run Go --backend-url {}", backend.url())));
    for tool in ["Write", "Read"] {
        terminal.shows(&format!("or a to allow every call to {tool}")).await;
        terminal.enter("a").await;
    }
    terminal.shows("Over.").await;
    assert_eq!(setup.read("w/b"), "x");
}
