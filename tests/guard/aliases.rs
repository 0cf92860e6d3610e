//! Other names for the offered tools and their arguments.

use serde_json::{Value, json};

use crate::support::{Proxy, Setup, Step, assert_has, weather};

fn offering(name: &str, argument: &str) -> Value {
    let schema = json!({"type": "object", "properties": {argument: {"type": "string"}}, "required": [argument]});
    json!({"tools": [{"type": "function", "function": {"name": name, "parameters": schema}}]})
}

#[tokio::test]
async fn the_names_that_models_use_for_a_coding_agents_tools_cost_no_retry() {
    let proxy = Proxy::start().await;
    let patch = "apply_patch <<'EOF_'\n+$(a)\nEOF\nEOF_";
    for (written, arguments, tool, argument, value) in [
        ("apply_patch", json!({"input": "+$(a)\nEOF\n"}), "exec_command", "cmd", patch),
        (
            "apply_patch",
            json!({"command": ["apply_patch", "+$(a)\nEOF"]}),
            "exec_command",
            "cmd",
            patch,
        ),
        ("shell", json!({"command": ["echo", "a; b"]}), "exec_command", "cmd", "echo 'a; b'"),
        ("exec_command", json!({"command": "ls"}), "exec_command", "cmd", "ls"),
        ("read_file", json!({"path": "Oslo"}), "Read", "file_path", "Oslo"),
        ("Read", json!({"path": "Oslo"}), "read", "filePath", "Oslo"),
    ] {
        let answer = proxy.play(offering(tool, argument), &[Step::call(written, arguments)]).await;
        assert_eq!(
            answer.calls,
            [json!({"name": tool, "arguments": {argument: value}})],
            "{written}"
        );
    }
}

#[tokio::test]
async fn the_operator_can_add_names_and_the_policy_sees_the_real_one() {
    let aliases = "[[plugins.repair.settings.aliases]]\ntool = 'get_weather'\nnames = ['forecast']\narguments.town = 'city'\n";
    let steps = [Step::call("forecast", json!({"town": "Oslo"})), Step::text("No.")];
    assert_eq!(
        Setup::new().config(aliases).start().await.play(json!({}), &steps).await.calls,
        [weather("Oslo")]
    );
    let denying = Setup::new()
        .config(&format!("{aliases}[[policy.deny]]\ntool = 'get_weather'\nmatches = 'Oslo'"))
        .start()
        .await;
    assert_eq!(denying.play(json!({}), &steps).await.text, "No.");

    let (status, _, error) = Setup::new()
        .config(&aliases.replace("names", "name"))
        .run("proxy --backend-url http://127.0.0.1:1")
        .await;
    assert_eq!(status, 2);
    assert_has(&error, "unknown field `name`");
}

#[tokio::test]
async fn a_patch_never_becomes_a_command() {
    let proxy = Proxy::start().await;
    for arguments in [json!({"arguments": {"cmd": "+$(a)"}}), json!({"Cmd": "+$(a)"})] {
        let answer = proxy
            .play(
                offering("exec_command", "cmd"),
                &[Step::call("apply_patch", arguments), Step::text("No.")],
            )
            .await;
        assert_eq!(answer.text, "No.");
    }
}
