//! Finds where a schema contradicts itself. A model must not be refused for that.

use jsonschema::ValidationError;
use jsonschema::error::ValidationErrorKind;
use serde_json::{Map, Value};

use super::child_pointer;

/// Bounds the work on a schema whose references loop or multiply.
const MAX_BRANCHES: usize = 256;
const BOUNDS: [[&str; 2]; 4] = [
    ["minimum", "maximum"],
    ["minLength", "maxLength"],
    ["minItems", "maxItems"],
    ["minProperties", "maxProperties"],
];
/// Their values are data, and no schemas.
const DATA_KEYWORDS: [&str; 4] = ["const", "default", "enum", "examples"];

/// Adds pointers to the keywords that no value could satisfy together with their neighbours.
pub(super) fn find_unsatisfiable(
    root: &Value,
    node: &Value,
    pointer: &str,
    found: &mut Vec<String>,
) {
    let has_names = pointer.ends_with("/properties");
    match node {
        Value::Object(members) => {
            if !has_names {
                found.extend(unsatisfiable(members, root).map(|key| child_pointer(pointer, key)));
            }
            for (key, inner) in members {
                if has_names || !DATA_KEYWORDS.contains(&key.as_str()) {
                    find_unsatisfiable(root, inner, &child_pointer(pointer, key), found);
                }
            }
        }
        Value::Array(items) => {
            for (index, item) in items.iter().enumerate() {
                find_unsatisfiable(root, item, &format!("{pointer}/{index}"), found);
            }
        }
        _ => {}
    }
}

fn unsatisfiable(schema: &Map<String, Value>, root: &Value) -> impl Iterator<Item = &'static str> {
    let list = |key| schema.get(key).and_then(Value::as_array);
    let fits = |value: &Value| match schema.get("type") {
        Some(Value::Array(names)) => names.iter().any(|name| has_type(value, name)),
        name => name.is_none_or(|name| has_type(value, name)),
    };
    let has_no_fit = |other: &Value| {
        let other = referenced(other.get("$ref"), root).unwrap_or(other);
        other["enum"].as_array().is_some_and(|choices| !choices.iter().any(fits))
    };
    let is_closed = schema.get("additionalProperties") == Some(&Value::Bool(false))
        && !schema.contains_key("patternProperties");
    let is_undeclared =
        |name: &str| schema.get("properties").is_none_or(|all| all.get(name).is_none());
    let requires_undeclared =
        list("required").into_iter().flatten().filter_map(Value::as_str).any(is_undeclared);
    let are_crossed = |keys: &[&str; 2]| matches!(keys.map(|key| schema.get(key)?.as_f64()), [Some(least), Some(most)] if least > most);
    [
        ("enum", list("enum").is_some_and(|choices| !choices.iter().any(fits))),
        ("const", schema.get("const").is_some_and(|value| !fits(value))),
        ("$ref", referenced(schema.get("$ref"), root).is_some_and(has_no_fit)),
        ("allOf", list("allOf").is_some_and(|parts| parts.iter().any(has_no_fit))),
        ("additionalProperties", is_closed && requires_undeclared),
    ]
    .into_iter()
    .filter_map(|(key, is_unsatisfiable)| is_unsatisfiable.then_some(key))
    .chain(BOUNDS.into_iter().filter(are_crossed).flatten())
}

/// A type that JSON Schema does not have is ignored, and so allows any value.
fn has_type(value: &Value, name: &Value) -> bool {
    match name.as_str().unwrap_or_default() {
        "array" => value.is_array(),
        "boolean" => value.is_boolean(),
        "integer" => value.as_f64().is_some_and(|number| number.fract() == 0.0),
        "null" => value.is_null(),
        "number" => value.is_number(),
        "object" => value.is_object(),
        "string" => value.is_string(),
        _ => true,
    }
}

/// Whether `error` is about a value that `root` gives as the default for its place, or a part of one.
pub(super) fn is_about_default(
    error: &ValidationError<'_>,
    root: &Value,
    arguments: &Value,
) -> bool {
    if let ValidationErrorKind::AnyOf { context } | ValidationErrorKind::OneOfNotValid { context } =
        error.kind()
        && context
            .iter()
            .any(|branch| branch.iter().all(|inner| is_about_default(inner, root, arguments)))
    {
        return true;
    }
    let (mut schemas, mut value) = (with_branches(vec![root], root), arguments);
    for step in error.instance_path().as_str().split('/').skip(1) {
        let key = step.replace("~1", "/").replace("~0", "~");
        let inner = schemas.iter().filter_map(|schema| match value {
            Value::Array(_) => schema.get("items"),
            _ => schema["properties"].get(&key),
        });
        schemas = with_branches(inner.collect(), root);
        let Some(inner) = value.pointer(&format!("/{step}")) else { break };
        value = inner;
        if schemas.iter().any(|schema| schema.get("default") == Some(value)) {
            return true;
        }
    }
    false
}

fn referenced<'a>(reference: Option<&Value>, root: &'a Value) -> Option<&'a Value> {
    root.pointer(reference?.as_str()?.strip_prefix('#')?)
}

/// `schemas`, and all that they refer to or combine.
fn with_branches<'a>(mut schemas: Vec<&'a Value>, root: &'a Value) -> Vec<&'a Value> {
    let mut next = 0;
    while let Some(&schema) = schemas.get(next).filter(|_| next < MAX_BRANCHES) {
        next += 1;
        schemas.extend(referenced(schema.get("$ref"), root));
        let lists =
            ["allOf", "anyOf", "oneOf"].into_iter().filter_map(|key| schema[key].as_array());
        schemas.extend(lists.flatten());
    }
    schemas
}
