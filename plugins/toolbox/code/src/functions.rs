//! What a script has besides Python itself.

use std::collections::BTreeMap;

use forgeguard_plugin::tools;
use monty::FunctionCall;
use monty_types::{
    ExcType, ExtFunctionResult, MontyClassInstance, MontyClassType, MontyException, MontyObject,
    MontyUuid,
};
use serde_json::{Map, Value};

use crate::printed::Printed;
use crate::values::{from_json, to_json};

const FUNCTIONS: [&str; 6] = ["text", "notify", "store", "load", "yield_control", "exit"];

pub(crate) type Stored = BTreeMap<String, MontyObject>;

pub(crate) enum Effect {
    Result(ExtFunctionResult),
    Exit,
}

pub(crate) fn globals(tool_names: Vec<String>) -> Vec<(String, MontyObject)> {
    let class_type = MontyClassType {
        name: "Tools".into(),
        id: MontyUuid::from_u128(1),
        host_defined: true,
        is_dataclass: false,
        attrs: Vec::new().into(),
    };
    let tools = MontyClassInstance {
        class_type,
        instance_id: MontyUuid::from_u128(2),
        attrs: Vec::new().into(),
    };
    let function = |name: &str| {
        (name.to_owned(), MontyObject::Function { name: name.into(), docstring: None })
    };
    let mut globals = Vec::from(FUNCTIONS.map(function));
    globals.push(("tools".into(), MontyObject::ClassInstance(Box::new(tools))));
    globals.push(("ALL_TOOLS".into(), from_json(tool_names.into())));
    globals
}

pub(crate) fn is_yield(call: &FunctionCall) -> bool {
    call.object_id.is_none() && call.function_name == "yield_control"
}

pub(crate) fn as_text(value: MontyObject) -> String {
    match value {
        MontyObject::String(text) => text,
        value => to_json(&value).map_or_else(|_| value.py_repr(), |json| json.to_string()),
    }
}

pub(crate) fn answer(call: &FunctionCall, printed: &mut Printed, stored: &mut Stored) -> Effect {
    let name = call.function_name.as_str();
    let result = match (name, &call.args[..]) {
        _ if call.object_id.is_some() => call_tool(call),
        ("exit", _) => return Effect::Exit,
        ("yield_control", _) => Ok(MontyObject::None),
        ("text" | "notify", [value]) => {
            printed.line(&as_text(value.clone()));
            Ok(MontyObject::None)
        }
        ("store", [MontyObject::String(key), value]) => {
            stored.insert(key.clone(), value.clone());
            Ok(MontyObject::None)
        }
        ("load", [MontyObject::String(key)]) => {
            Ok(stored.get(key).cloned().unwrap_or(MontyObject::None))
        }
        _ if FUNCTIONS.contains(&name) => Err(misuse(format!("wrong arguments for {name}()"))),
        _ => return Effect::Result(ExtFunctionResult::NotFound(name.into())),
    };
    Effect::Result(result.map_or_else(Into::into, Into::into))
}

fn misuse(message: String) -> MontyException {
    MontyException::new(ExcType::TypeError, Some(message))
}

fn call_tool(call: &FunctionCall) -> Result<MontyObject, MontyException> {
    let (name, given) = match (call.function_name.as_str(), &call.args[..]) {
        ("call", [MontyObject::String(name), rest @ ..]) => (name.as_str(), rest),
        other => other,
    };
    let mut arguments = match given
        .iter()
        .map(to_json)
        .collect::<Result<Vec<_>, _>>()
        .map_err(misuse)?
        .as_slice()
    {
        [] | [Value::Null] => Map::new(),
        [Value::Object(members)] => members.clone(),
        [text @ Value::String(_)] => Map::from_iter([("input".to_owned(), text.clone())]),
        _ => return Err(misuse(format!("give {name} a dict or keyword arguments"))),
    };
    for (key, value) in &call.kwargs {
        arguments.insert(as_text(key.clone()), to_json(value).map_err(misuse)?);
    }
    let output = tools::call(name, &arguments.into()).map_err(MontyException::runtime_error)?;
    if output.is_error {
        return Err(MontyException::runtime_error(format_args!("{name}: {}", output.content)));
    }
    // A file that holds JSON must come back as its text, as any other file does.
    let structured = output.structured.and_then(|json| serde_json::from_str(&json).ok());
    Ok(structured.map_or(MontyObject::String(output.content), from_json))
}
