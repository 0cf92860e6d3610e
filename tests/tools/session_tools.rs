//! The tools that speak to the user, the context and the catalog, and the two that widen authority.

use forgeguard::Workflow;
use serde_json::{Value, json};

use crate::support::{Backend, Bench, Person, Setup, Step, Terminal, assert_has, guest, sha256};

fn writing(folder: &str) -> Value {
    json!({"permissions": {"file_system": {"write": [folder]}}, "reason": "To save it"})
}

fn catalog(pin: &str) -> (Setup, String) {
    let config = format!(
        "[installable.all-roles]\nsource = 'store/a.wasm'\nsha256 = '{pin}'\ndescription = 'Echoes'"
    );
    (
        Setup::new().file("store/a.wasm", guest("all_roles")).file("drop/.keep", ""),
        format!("plugins_dir = 'drop'\n{config}"),
    )
}

#[tokio::test]
async fn the_plan_the_questions_and_the_budget_go_to_the_session() {
    let person = Person::default();
    let bench = Bench::attended(Setup::new(), "", &person).await;
    let plan = |second| json!({"plan": [{"step": "Read", "status": "in_progress"}, {"step": "Fix", "status": second}]});
    assert_has(&bench.error("update_plan", plan("in_progress")).await, "Only one step");
    bench.call("update_plan", plan("pending")).await;
    assert_eq!(person.heard(), ["Read: InProgress", "Fix: Pending"]);

    let question = json!({"id": "q", "header": "Drink", "question": "Tea?"});
    let answers = bench.json("request_user_input", json!({"questions": [question]})).await;
    assert_eq!(answers, json!({"answers": {"q": {"answers": ["Yes to Tea?"]}}}));
    assert_has(
        &bench.error("request_user_input", json!({"questions": [question, question]})).await,
        "`id` of its own",
    );
    assert_eq!(
        bench.json("get_context_remaining", json!({})).await,
        json!({"tokens_remaining": 77, "status": "ok"})
    );

    let alone = Bench::start().await;
    assert_has(
        &alone.error("request_user_input", json!({"questions": [question]})).await,
        "Nobody has answered",
    );
    assert_eq!(alone.json("get_context_remaining", json!({})).await["status"], "unknown");
    assert_has(&alone.error("new_context", json!({})).await, "does not renew it");
}

#[tokio::test]
async fn in_a_run_a_new_context_drops_the_steps_and_keeps_what_they_have_met() {
    let bench =
        Bench::with(Setup::new().file("w/a", "lorem ".repeat(1000)), "workspace = 'w'").await;
    let workflow = Workflow::new("Work.")
        .tool("Read")
        .tool("new_context")
        .tool("get_context_remaining")
        .tool("respond");
    let workflow =
        workflow.required_step("Read").context(|context| context.budget_tokens = Some(8000));
    let (ask, renew) =
        (Step::call("get_context_remaining", json!({})), Step::call("new_context", json!({})));
    let steps = [
        Step::call("Read", json!({"file_path": "a"})),
        ask.clone(),
        renew,
        ask,
        Step::respond("Done."),
    ];
    assert_eq!(bench.play(&workflow, &steps).await.unwrap(), "Done.");
    let seen = bench.backend.seen();
    assert!(
        seen[2].text.contains("lorem")
            && !seen[3].text.contains("lorem")
            && seen[3].text.contains("Go ahead.")
    );
    let results = bench.events("tool_finished");
    let left =
        |at: usize| results[at]["output"]["structured"]["tokens_remaining"].as_u64().unwrap();
    assert!(left(1) + 1000 < left(3) && left(3) < 8000, "{results:?}");
}

#[tokio::test]
async fn a_tool_that_has_left_the_prompt_is_found_and_called() {
    let bench = Bench::with(Setup::new().file("w/a", "needle"), "workspace = 'w'").await;
    let workflow = Workflow::new("Work.")
        .tool("Read")
        .tool("Glob")
        .tool("Grep")
        .tool("tool_search")
        .tool("respond");
    let workflow = workflow.context(|context| context.tool_budget_tokens = Some(1));
    let search = Step::call("tool_search", json!({"query": "find lines", "limit": 1}));
    bench
        .play(
            &workflow,
            &[search, Step::call("Grep", json!({"pattern": "needle"})), Step::respond("In a.")],
        )
        .await
        .unwrap();
    let seen = bench.backend.seen();
    assert!(seen[0].text.contains("Find more tools") && !seen[0].text.contains("Find lines"));
    let found = &bench.events("tool_finished")[0]["output"]["structured"]["tools"];
    assert_eq!(
        (&found[0]["name"], &found[0]["defer_loading"], found[1].is_null()),
        (&json!("Grep"), &json!(true), true)
    );
    assert_has(&seen[2].text, "a:1:needle");
    assert_eq!(bench.json("tool_search", json!({"query": "zebra"})).await["tools"], json!([]));
}

#[tokio::test]
async fn a_persons_yes_widens_one_environment_for_file_tools_and_commands() {
    let person = Person::saying([false, true, true]);
    let config = "workspace = 'w'\nallow_run = true\nshell.unmatched = 'allow'";
    let bench = Bench::attended(Setup::new().file("w/out/a", ""), config, &person).await;
    let write = json!({"file_path": "out/a", "content": "x"});
    assert_has(&bench.error("request_permissions", writing("out")).await, "said no");
    assert_has(&bench.error("Write", write.clone()).await, "may not write");
    bench.json("request_permissions", writing("out")).await;
    assert_has(&person.heard()[1], "/w/out\"\nThe model says \"To save it\"");
    assert_eq!(bench.call("Write", write.clone()).await.content, "overwritten");
    assert!(!bench.call("Bash", json!({"command": "touch out/b && ! touch c"})).await.is_error);
    assert!(bench.runtime.call_tool("Write", &write).await.is_error);

    let server = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let connect = json!({"command": format!(": > /dev/tcp/127.0.0.1/{}", server.local_addr().unwrap().port())});
    bench.error("Bash", connect.clone()).await;
    bench.json("request_permissions", json!({"permissions": {"network": {"enabled": true}}})).await;
    assert!(!bench.call("Bash", connect).await.is_error);

    assert_has(
        &bench.error("request_permissions", writing("..")).await,
        "That would let tools change",
    );
    assert_has(&bench.error("request_permissions", writing("/")).await, "cannot be granted");
    assert_has(
        &bench.error("request_permissions", json!({"permissions": {}})).await,
        "Nothing is asked for",
    );
    assert_eq!(person.heard().len(), 3);
}

#[tokio::test]
async fn a_plugin_that_a_person_installs_is_called_in_the_same_run_and_kept() {
    let ((setup, config), person) =
        (catalog(&sha256(&guest("all_roles"))), Person::saying([false, true]));
    let bench = Bench::attended(setup, &config, &person).await;
    let listed = bench.json("list_available_plugins_to_install", json!({})).await;
    assert_eq!(
        (&listed["tools"][0]["id"], &listed["tools"][0]["description"]),
        (&json!("all-roles"), &json!("Echoes"))
    );
    let install = json!({"plugin_id": "all-roles", "reason": "To echo"});
    assert_has(
        &bench
            .error("request_plugin_install", json!({"tool_id": "b", "suggest_reason": "x"}))
            .await,
        "No plugin `b`",
    );
    assert_has(&bench.error("request_plugin_install", install.clone()).await, "said no");
    assert!(!bench.setup.path("drop/all-roles.wasm").exists());

    let steps = [
        Step::call("request_plugin_install", install),
        Step::call("echo", json!({"a": 1})),
        Step::respond("Done."),
    ];
    bench
        .play(
            &Workflow::new("Use all-roles.").tool("request_plugin_install").tool("respond"),
            &steps,
        )
        .await
        .unwrap();
    assert_eq!(bench.events("tool_finished")[1]["output"]["content"], r#"{"a":1}"#);
    assert_eq!(
        bench.json("list_available_plugins_to_install", json!({})).await["tools"],
        json!([])
    );
    assert!(!bench.setup.flags("--config library.toml").call("echo", json!({})).await.1);
}

#[tokio::test]
async fn a_plugin_with_another_digest_is_not_installed() {
    let (setup, config) = catalog(&"0".repeat(64));
    let bench = Bench::attended(setup, &config, &Person::saying([true])).await;
    let install = json!({"tool_id": "all-roles", "suggest_reason": "x"});
    assert_has(&bench.error("request_plugin_install", install).await, "the config pins another");
    assert!(!bench.setup.path("drop/all-roles.wasm").exists());
}

#[tokio::test]
async fn the_yes_flag_is_no_persons_yes() {
    let (setup, config) = catalog(&sha256(&guest("all_roles")));
    let setup = setup.config(&config).file("w/a", "").flags("--yes --workspace w");
    let install = json!({"tool_id": "all-roles", "suggest_reason": "x"});
    for (tool, arguments) in
        [("request_permissions", writing(".")), ("request_plugin_install", install)]
    {
        assert_has(&setup.call(tool, arguments).await.0, "Only a person can allow this");
    }
}

#[tokio::test]
async fn the_terminal_shows_the_plan_and_asks_its_user() {
    let options =
        json!([{"label": "Tea", "description": "Hot"}, {"label": "Milk", "description": "Cold"}]);
    let questions = json!([
        {"id": "drink", "header": "Drink", "question": "Which?\u{1b}[2J", "options": options},
        {"id": "pin", "header": "PIN", "question": "Yours?", "isSecret": true},
    ]);
    let backend = Backend::start().await;
    backend.script([
        Step::call("update_plan", json!({"plan": [{"step": "Ask", "status": "in_progress"}]})),
        Step::call("request_user_input", json!({"questions": questions})),
        Step::call("request_permissions", writing(".")),
        Step::call("Write", json!({"file_path": "a", "content": "new"})),
        Step::respond("Over."),
    ]);
    let workflow = "tools = ['update_plan', 'request_*', 'Write', 'respond']";
    let setup = Setup::new().file("w/a", "").file("f.toml", workflow).flags("--workspace w --yes");
    let mut terminal =
        Terminal::start(setup.command(&format!("run f.toml Go --backend-url {}", backend.url())));
    terminal.shows("plan     [>] Ask").await;
    assert!(!terminal.shows("2. Milk: Cold").await.contains("\u{1b}[2J"));
    terminal.enter("3").await;
    terminal.shows("from 1 to 2").await;
    terminal.enter("2").await;
    terminal.shows("Yours?").await;
    terminal.enter("4711").await;
    assert!(!terminal.shows("result").await.contains("4711"));
    terminal.shows("Allow this? [y/N]").await;
    terminal.enter("y").await;
    terminal.shows("result   Over.").await;
    assert_eq!(setup.read("w/a"), "new");
    assert_has(
        &backend.seen()[2].messages().last().unwrap()["content"].to_string().replace('\\', ""),
        r#"["Milk"]},"pin":{"answers":["4711"]"#,
    );
}
