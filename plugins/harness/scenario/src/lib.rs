//! The tools of an evaluation's scenario. Each result carries the state, for the grader.

use forgeguard_plugin::{About, Call, Output, Plugin, Tool, ToolSpec, Turn, settings, state};
use forgeguard_scenario::Scenario;
use serde_json::Value;

const STATE_KEY: &str = "state";

struct Tools;

impl Plugin for Tools {
    fn about() -> Result<About, String> {
        Ok(forgeguard_plugin::about!())
    }
}

impl Tool for Tools {
    fn specs() -> Vec<ToolSpec> {
        let tools = settings().into_iter().flat_map(|scenario: Scenario| scenario.tools);
        tools.map(|(name, tool)| ToolSpec::new(name, &tool.description, tool.schema())).collect()
    }

    fn run(call: &Call, _: &Turn) -> Output {
        run(call).unwrap_or_else(|error| error)
    }
}

fn run(call: &Call) -> Result<Output, Output> {
    let (scenario, arguments): (Scenario, _) = (settings()?, call.decode()?);
    let kept = state::take(STATE_KEY).and_then(|json| serde_json::from_slice(&json).ok());
    let mut state = kept.unwrap_or_else(|| scenario.state.clone());
    let mut output =
        scenario.call(&call.name, &arguments, &mut state).map_or_else(Output::error, Output::text);
    let json = Value::Object(state).to_string();
    state::put(STATE_KEY, json.as_bytes())?;
    output.structured = Some(json);
    Ok(output)
}

forgeguard_plugin::export!(Tools: Tool);
