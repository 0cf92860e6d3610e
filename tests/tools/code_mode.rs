//! `exec` and `wait`. One runtime serves all cases, since the interpreter is slow to compile.

use forgeguard::Workflow;
use serde_json::{Value, json};

use crate::support::{Bench, Person, Setup, Step, assert_has};

async fn exec(bench: &Bench, source: &str) -> Value {
    let output = bench.call("exec", json!({"source": source})).await;
    let cell = output.structured.unwrap();
    assert_eq!(output.is_error, cell.get("error_text").is_some(), "{cell}");
    cell
}

fn printed(cell: &Value) -> &str {
    cell["content_items"][0]["text"].as_str().unwrap()
}

#[tokio::test]
async fn python_calls_tools_under_the_same_guards_as_the_model() {
    let config = "allow_run = true\nshell.unmatched = 'allow'\nworkspace = 'w'\nallow_write = ['w']\nmemories = 'm'\naudit_log = 'audit'\ntools.Write.approval = 'ask'\n\
        tools.Edit.approval = 'deny'\nplugins.redact.settings.patterns = ['PIN \\d+']";
    let setup =
        Setup::new().file("w/a", "[1, 2]").file("w/b", "PIN 1234").file("secret", "outside");
    let bench =
        Bench::attended(setup, config, &Person::saying([true, false, true, true, true, true]))
            .await;
    calls_pass_the_guards(&bench).await;
    results_come_whole(&bench).await;
    a_paused_cell_keeps_its_variables(&bench).await;
    a_runaway_cell_is_stopped(&bench).await;
    a_cell_goes_as_far_as_each_limit(&bench).await;
    a_run_lends_only_its_own_tools_and_rules(&bench).await;
}

async fn calls_pass_the_guards(bench: &Bench) {
    let source = "import json\nnumbers = json.loads(tools.Read(file_path='a'))\n\
        tools.call('Write', {'file_path': 'sum', 'content': sum(numbers)})\n\
        print(tools.Read({'file_path': 'b'}).lower())\ntext(tools.memories_list()['entries'])\n'exec' in ALL_TOOLS";
    assert_eq!(printed(&exec(bench, source).await), "[redacted]\n[]\nfalse\n");
    assert_eq!(bench.setup.read("w/sum"), "3");
    assert_has(&bench.setup.read("audit"), r#""verdict":"ok","tool":"Write""#);
    for (source, cause) in [
        ("tools.Write(file_path='sum', content='4')", "did not approve"),
        ("tools.Edit(file_path='sum', old_string='3', new_string='4')", "is not allowed"),
        ("tools.Read(file_path='../secret')", "may not read"),
        ("tools.Read()", "required property"),
        ("tools.exec(source='1')", "There is no tool named"),
        ("open('a').read()", "there are no files"),
        ("import socket", "ModuleNotFoundError"),
        ("def (", "SyntaxError"),
    ] {
        assert_has(exec(bench, source).await["error_text"].as_str().unwrap(), cause);
    }
    let caught = "try:\n    tools.Read(file_path='none')\nexcept RuntimeError as error:\n    print(error)\n    exit()\nprint('on')";
    assert_eq!(printed(&exec(bench, caught).await), "Read: none does not exist.\n");
    assert_eq!(bench.setup.read("w/sum"), "3");
}

async fn results_come_whole(bench: &Bench) {
    std::fs::write(bench.setup.path("w/long.txt"), "line\n".repeat(20_000)).unwrap();
    std::fs::write(bench.setup.path("w/latin"), b"caf\xe9").unwrap();
    let source = "print(len(tools.Read(file_path='long.txt')), len(tools.Grep(pattern='line')), tools.Glob(pattern='*.none'))\n\
        tools.Bash(command='echo 1; exit 2')";
    let expected = "100000 20000 []\n{\"stdout\":\"1\\n\",\"stderr\":\"\",\"exit_code\":2}\n";
    assert_eq!(printed(&exec(bench, source).await), expected);
    let source = "len(tools.Bash(command='seq 100000')['stdout'])";
    assert_eq!(printed(&exec(bench, source).await), "588895\n");
    let source = "tools.Bash(command='seq 1000000')";
    assert_has(exec(bench, source).await["error_text"].as_str().unwrap(), "too large");
    bench.call("Read", json!({"file_path": "pin"})).await;
    std::fs::write(bench.setup.path("w/pin"), "PIN 1234").unwrap();
    let source = "tools.Write(file_path='pin', content=tools.Read(file_path='pin') + '!')";
    assert_has(exec(bench, source).await["error_text"].as_str().unwrap(), "stands for a secret");
    let unseen = bench.error("Write", json!({"file_path": "pin", "content": ""})).await;
    assert_has(&unseen, "changed since");
    std::fs::write(bench.setup.path("w/pin"), "gone").unwrap();
    bench.call("Read", json!({"file_path": "pin"})).await;
    assert_eq!(
        printed(&exec(bench, "tools.Write(file_path='pin', content='')").await),
        "overwritten\n"
    );
    assert_has(
        exec(bench, "tools.Read(file_path='latin')").await["error_text"].as_str().unwrap(),
        "is not UTF-8",
    );
}

async fn a_paused_cell_keeps_its_variables(bench: &Bench) {
    let cell = exec(bench, "store('k', [7])\nfor n in range(2):\n    print(n)\n    yield_control()\nprint(n, load('k'))").await;
    let wait = json!({"cell_id": cell["cell_id"]});
    assert_eq!((&cell["kind"], printed(&cell)), (&json!("yielded"), "0\n"));
    assert_has(&bench.runtime.call_tool("wait", &wait).await.content, "There is no cell");
    assert_eq!(printed(&bench.json("wait", wait.clone()).await), "1\n");
    let last = bench.json("wait", wait.clone()).await;
    assert_eq!((&last["kind"], printed(&last)), (&json!("result"), "1 [7]\n"));
    assert_eq!(bench.json("wait", wait).await, last);

    let cell =
        exec(bench, "# @exec: {\"yield_time_ms\": 1}\nwhile True:\n    tools.Read(file_path='a')")
            .await;
    assert_eq!(cell["kind"], "yielded");
    assert_eq!(
        bench.json("wait", json!({"cell_id": cell["cell_id"], "terminate": true})).await["kind"],
        "terminated"
    );
}

async fn a_runaway_cell_is_stopped(bench: &Bench) {
    let flood = exec(bench, "while True:\n    print('€' * 100)").await;
    assert_has(flood["error_text"].as_str().unwrap(), "TimeoutError");
    assert!(printed(&flood).len() < 25_000 && printed(&flood).ends_with("left out.]"));
    assert_has(
        exec(bench, "def f():\n    f()\nf()").await["error_text"].as_str().unwrap(),
        "RecursionError",
    );
    let hog = bench
        .call("exec", json!({"source": "a = []\nwhile True:\n    a.append(str(len(a)) * 1000000)"}))
        .await;
    assert_has(&hog.content, "128 MiB");
}

async fn a_cell_goes_as_far_as_each_limit(bench: &Bench) {
    let write = |text: String| std::fs::write(bench.setup.path("w/large"), text).unwrap();
    let read = |bytes| {
        write("x".repeat(bytes));
        "tools.Read(file_path='large')\npass".to_owned()
    };
    let grep = |lines| {
        write("x\n".repeat(lines));
        "tools.Grep(pattern='x', path='large')\npass".to_owned()
    };
    let recurse = |depth| format!("def f(n):\n    return n == 1 or f(n - 1)\nf({depth})");
    let allocate = |mib| format!("len('x' * ({mib} << 20))");
    let cases: [(&dyn Fn(usize) -> String, _, _); 4] = [
        (&read, 4 << 20, "larger than 4 MiB"),
        (&grep, 20_000, "over 20000 matches"),
        (&recurse, 200, "RecursionError"),
        (&allocate, 32, "MemoryError"),
    ];
    for (source, limit, cause) in cases {
        assert_eq!(exec(bench, &source(limit)).await.get("error_text"), None, "{cause}");
        assert_has(exec(bench, &source(limit + 1)).await["error_text"].as_str().unwrap(), cause);
    }
    let failed = exec(bench, "raise ValueError('é' * 5000)").await;
    assert_eq!(failed["error_text"].as_str().unwrap().chars().count(), 4000);
    let source = "# @exec: {\"max_output_tokens\": 99999}\nprint('x' * ((256 << 10) + 1))";
    let output = bench.call("exec", json!({"source": source})).await;
    assert!(output.content.ends_with("x\n[2 more bytes were left out.]"));
}

async fn a_run_lends_only_its_own_tools_and_rules(bench: &Bench) {
    let workflow = Workflow::new("Work.")
        .tool("exec")
        .tool("Read")
        .tool("Write")
        .tool("respond")
        .prerequisite("Write", "Read", None);
    let write = "tools.Write(file_path='sum', content='5')";
    let sources =
        ["ALL_TOOLS".to_owned(), write.to_owned(), format!("tools.Read(file_path='a')\n{write}")];
    let mut steps = Vec::from(sources.map(|source| Step::call("exec", json!({"code": source}))));
    steps.push(Step::respond("Done."));
    bench.play(&workflow, &steps).await.unwrap();
    let results = bench.events("tool_finished");
    assert_eq!(printed(&results[0]["output"]["structured"]), "[\"Read\",\"Write\"]\n");
    assert_has(results[1]["output"]["structured"]["error_text"].as_str().unwrap(), "Read");
    assert_eq!(bench.setup.read("w/sum"), "5");
}
