//! JSON Schema validation that tolerates the schemas that clients really send.
//!
//! A keyword that does not compile, such as `"type": "dict"` or a `$ref` to a URL, is removed with
//! a warning, and so is one that no value could satisfy. The rest of the schema still applies.

mod contradictions;

use jsonschema::{PatternOptions, ValidationError, Validator};
use serde_json::Value;

use self::contradictions::{find_unsatisfiable, is_about_default};
use crate::Problem;

/// The key of a problem's `meta` which says that the value is the schema's own default.
pub(crate) const SCHEMA_AT_FAULT: &str = "schema-at-fault";
/// A problem is copied to plugins and back, so a larger value is left out of it.
const MAX_VALUE_BYTES: usize = 64 << 10;

/// More would bury the model in detail.
const MAX_PROBLEMS: usize = 8;
/// Each removal costs a compilation.
const MAX_REMOVALS: usize = 64;
/// Bounds the time that one `pattern` may take on one value.
const REGEX_BACKTRACK_LIMIT: usize = 100_000;
/// The compiled patterns of one schema share it evenly, and those that need more share it once again.
const REGEX_BYTES: usize = 16 << 20;

pub(crate) struct Schema {
    source: Value,
    validator: Option<Validator>,
}

impl Schema {
    pub(crate) fn compile(tool: &str, parameters: &str) -> Self {
        let mut source = serde_json::from_str(parameters).unwrap_or(Value::Bool(true));
        admit_nulls(&mut source);
        let mut ignored = Vec::new();
        find_dangling_refs(&source, &source, "", &mut ignored);
        find_unsatisfiable(&source, &source, "", &mut ignored);
        for pointer in &ignored {
            remove(&mut source, pointer);
        }
        let patterns = count_patterns(&source);
        let (mut schema, mut left_out) = Self::without_faults(source.clone(), patterns);
        // The patterns that remain are known to be small, so the others may share a budget.
        let large = patterns - count_patterns(&schema.source);
        if (1..patterns).contains(&large) {
            (schema, left_out) = Self::without_faults(source, large);
        }
        ignored.extend(left_out);
        if !ignored.is_empty() {
            tracing::warn!(?tool, ?ignored, "part of a tool's schema cannot be checked");
        }
        schema
    }

    /// Compiles what it can, and returns pointers to the rest.
    fn without_faults(mut source: Value, shares: usize) -> (Self, Vec<String>) {
        let (mut validator, mut ignored) = (build(&source, shares), Vec::new());
        while let Err(error) = &validator {
            let pointer = error.instance_path().to_string();
            if ignored.len() >= MAX_REMOVALS || !remove(&mut source, &pointer) {
                // The top-level `required` is the part most worth saving.
                source = serde_json::json!({"required": source.get("required")});
                ignored = vec!["all but /required".to_owned()];
                validator = build(&source, shares);
                break;
            }
            ignored.push(pointer);
            validator = build(&source, shares);
        }
        (Self { source, validator: validator.ok() }, ignored)
    }

    pub(crate) fn check(&self, arguments: &Value) -> Vec<Problem> {
        match &self.validator {
            Some(validator) if !validator.is_valid(arguments) => {
                let mut excused = Vec::new();
                let faults = validator.iter_errors(arguments).filter_map(|error| {
                    if !is_about_default(&error, &self.source, arguments) {
                        return Some(self.problem(&error));
                    }
                    if excused.len() < MAX_PROBLEMS {
                        excused.push(self.problem(&error).with(SCHEMA_AT_FAULT, true));
                    }
                    None
                });
                let faults: Vec<_> = faults.take(MAX_PROBLEMS).collect();
                faults.into_iter().chain(excused).take(MAX_PROBLEMS).collect()
            }
            _ => Vec::new(),
        }
    }

    fn problem(&self, error: &ValidationError<'_>) -> Problem {
        let keyword_pointer = error.schema_path().as_str();
        let (holder, _) = keyword_pointer.rsplit_once('/').unwrap_or_default();
        let json = error.instance().to_string();
        let value = match json.len() {
            ..=MAX_VALUE_BYTES => error.instance().clone().into_owned(),
            _ => format!("{json:.200}…").into(),
        };
        Problem::new("invalid-arguments", error.masked_with("the value").to_string())
            .with("path", error.instance_path().as_str())
            .with("keyword", error.kind().keyword())
            .with("value", value)
            .with("schema", self.source.pointer(holder).cloned())
    }
}

fn build(schema: &Value, shares: usize) -> Result<Validator, ValidationError<'static>> {
    let share = REGEX_BYTES / shares.max(1);
    let patterns = PatternOptions::fancy_regex()
        .backtrack_limit(REGEX_BACKTRACK_LIMIT)
        .size_limit(share)
        .dfa_size_limit(share);
    jsonschema::options()
        .should_validate_formats(false)
        .with_pattern_options(patterns)
        .build(schema)
}

fn count_patterns(schema: &Value) -> usize {
    let in_member = |(key, value): (&String, &Value)| match (key.as_str(), value) {
        ("pattern", Value::String(_)) => 1,
        ("patternProperties", Value::Object(patterns)) => patterns.len() + count_patterns(value),
        _ => count_patterns(value),
    };
    match schema {
        Value::Object(members) => members.iter().map(in_member).sum(),
        Value::Array(items) => items.iter().map(count_patterns).sum(),
        _ => 0,
    }
}

/// Puts OpenAPI's `nullable: true` in JSON Schema's terms.
fn admit_nulls(schema: &mut Value) {
    match schema {
        Value::Array(items) => items.iter_mut().for_each(admit_nulls),
        Value::Object(members) => {
            let is_nullable = members.get("nullable").is_some_and(|flag| *flag == true);
            for (key, value) in members {
                match (key.as_str(), value) {
                    ("type", kind) if is_nullable && kind.is_string() && *kind != "null" => {
                        *kind = vec![kind.take(), "null".into()].into();
                    }
                    ("enum", Value::Array(choices))
                        if is_nullable && !choices.contains(&Value::Null) =>
                    {
                        choices.push(Value::Null);
                    }
                    (_, inner) => admit_nulls(inner),
                }
            }
        }
        _ => {}
    }
}

/// Finds references that lead outside the document or nowhere. The compiler does not say where
/// they stand.
fn find_dangling_refs(root: &Value, node: &Value, pointer: &str, found: &mut Vec<String>) {
    match node {
        Value::Object(members) => {
            for (key, value) in members {
                let pointer = child_pointer(pointer, key);
                match (key.as_str(), value.as_str()) {
                    ("$ref", Some(target)) if !resolves(root, target) => found.push(pointer),
                    ("$schema", Some(draft)) if !draft.contains("json-schema.org/draft") => {
                        found.push(pointer);
                    }
                    ("const" | "enum", _) if !pointer.ends_with(&format!("/properties/{key}")) => {}
                    _ => find_dangling_refs(root, value, &pointer, found),
                }
            }
        }
        Value::Array(items) => {
            for (index, item) in items.iter().enumerate() {
                find_dangling_refs(root, item, &format!("{pointer}/{index}"), found);
            }
        }
        _ => {}
    }
}

fn child_pointer(pointer: &str, key: &str) -> String {
    format!("{pointer}/{}", key.replace('~', "~0").replace('/', "~1"))
}

/// Anchors and percent-encoded pointers are left for the compiler to resolve.
fn resolves(root: &Value, reference: &str) -> bool {
    reference.strip_prefix('#').is_some_and(|fragment| {
        !fragment.starts_with('/') || fragment.contains('%') || root.pointer(fragment).is_some()
    })
}

/// Removes the keyword at `pointer`. For an item of a list that is the keyword that holds the
/// list, since a shorter `anyOf` or `type` would refuse values that the author meant to allow.
fn remove(schema: &mut Value, pointer: &str) -> bool {
    let Some((parent, key)) = pointer.rsplit_once('/') else {
        return false;
    };
    let key = key.replace("~1", "/").replace("~0", "~");
    match schema.pointer_mut(parent) {
        // A property stays declared, or `additionalProperties` would forbid it.
        Some(Value::Object(members)) if parent.ends_with("/properties") => {
            members.insert(key, Value::Bool(true)).is_some_and(|old| old != true)
        }
        Some(Value::Object(members)) => members.shift_remove(&key).is_some(),
        Some(Value::Array(_)) => remove(schema, parent),
        _ => false,
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn faults(schema: &Value, arguments: &str) -> Vec<String> {
        let problems = Schema::compile("tool", &schema.to_string())
            .check(&serde_json::from_str(arguments).unwrap());
        let place = |problem: &Problem| {
            let [path, keyword] =
                ["path", "keyword"].map(|key| problem.meta[key].as_str().unwrap());
            format!("{path} {keyword}")
        };
        problems.iter().map(place).collect()
    }

    #[test]
    fn the_sound_part_of_a_sloppy_schema_still_applies() {
        for sloppy in [
            json!({"type": "dict"}),
            json!({"type": ["string", "float"]}),
            json!({"type": "number", "required": true}),
            json!({"$ref": "https://schemas.invalid/a.json"}),
            json!({"$ref": "#/$defs/missing"}),
            json!({"pattern": "(unclosed"}),
            json!({"minimum": "one"}),
            json!({"anyOf": [{"type": "string"}, {"type": "float"}]}),
            json!("string"),
            json!({"type": "number", "enum": ["1.5", "2"]}),
            json!({"type": "number", "const": "1.5"}),
            json!({"enum": []}),
            json!({"type": "number", "allOf": [{"enum": ["a"]}]}),
            json!({"minimum": 9, "maximum": 1}),
        ] {
            let schema = json!({
                "$schema": "our own dialect",
                "properties": {"a": sloppy, "b": {"type": "integer"}},
                "required": ["b"],
                "additionalProperties": false,
            });
            assert_eq!(faults(&schema, r#"{"a": 1.5, "b": 2}"#), [""; 0], "{schema}");
            assert_eq!(faults(&schema, r#"{"a": 1.5, "b": "x"}"#), ["/b type"], "{schema}");
        }
    }

    #[test]
    fn a_problem_carries_the_part_of_the_schema_behind_a_reference() {
        let day = json!({"type": "integer", "maximum": 7});
        let schema = json!({"properties": {"day": {"$ref": "#/$defs/day"}}, "$defs": {"day": day}});

        let problems = Schema::compile("tool", &schema.to_string()).check(&json!({"day": 9}));
        assert_eq!(problems[0].meta["schema"], day);
        assert_eq!(problems[0].meta["value"], 9);
    }

    #[test]
    fn a_value_that_takes_too_much_backtracking_is_refused() {
        let schema = json!({"properties": {"a": {"pattern": r"^(?:(a|aa)+\1?b|a*c)$"}}});
        let text = |length| json!({"a": "a".repeat(length) + "c"}).to_string();
        assert_eq!(faults(&schema, &text(8)), [""; 0]);
        assert_eq!(faults(&schema, &text(60)).len(), 1);
    }

    #[test]
    fn only_large_patterns_take_room_from_each_other() {
        let mut schema = json!({"properties": {"large": {"pattern": "^(?:ab|c+){9000}$"}}});
        let arguments = r#"{"large": "a", "7": "!"}"#;
        for name in 0..200 {
            schema["properties"][name.to_string()] = json!({"pattern": "^[a-z]$"});
        }
        assert_eq!(faults(&schema, arguments), ["/large pattern", "/7 pattern"]);
        for name in 100..160 {
            schema["properties"][name.to_string()] = schema["properties"]["large"].clone();
        }
        assert_eq!(faults(&schema, arguments), ["/7 pattern"]);
    }

    #[test]
    fn nullable_admits_null_and_nothing_more() {
        let schema =
            json!({"properties": {"a": {"type": "string", "enum": ["x"], "nullable": true}}});
        assert_eq!(faults(&schema, r#"{"a": null}"#), [""; 0]);
        assert_eq!(faults(&schema, r#"{"a": "y"}"#), ["/a enum"]);
    }

    #[test]
    fn only_a_value_that_is_the_schemas_own_default_is_excused() {
        let unit = json!({"$ref": "#/$defs/unit", "default": "auto"});
        let nested = json!({"anyOf": [{"properties": {"unit": unit}}, {"type": "null"}]});
        let schema = json!({
            "properties": {"unit": unit, "nested": nested, "all": {"items": {"enum": ["a"]}, "default": ["*"]}},
            "$defs": {"unit": {"enum": ["celsius"]}},
        });

        for (arguments, is_excused) in [
            (json!({"unit": "auto"}), true),
            (json!({"nested": {"unit": "auto"}}), true),
            (json!({"all": ["*"]}), true),
            (json!({"unit": "furlong"}), false),
            (json!({"nested": {"unit": "furlong"}}), false),
            (json!({"all": ["*", "a"]}), false),
        ] {
            let problems = Schema::compile("tool", &schema.to_string()).check(&arguments);
            assert_eq!(problems[0].is(SCHEMA_AT_FAULT), is_excused, "{arguments}");
        }
    }

    #[test]
    fn a_required_property_that_is_forbidden_does_not_refuse_every_call() {
        let schema =
            json!({"properties": {"a": {}}, "required": ["a", "b"], "additionalProperties": false});
        assert_eq!(faults(&schema, r#"{"a": 1, "b": 2}"#), [""; 0]);
        assert_eq!(faults(&schema, r#"{"b": 2}"#), [" required"]);
    }

    #[test]
    fn integers_are_compared_exactly() {
        let schema = r#"{"properties": {"id": {"enum": [1180591620717411303425]}}}"#;
        let schema = serde_json::from_str(schema).unwrap();
        assert_eq!(faults(&schema, r#"{"id": 1180591620717411303425}"#), [""; 0]);
        assert_eq!(faults(&schema, r#"{"id": 1180591620717411303424}"#), ["/id enum"]);
    }

    #[test]
    fn circular_references_and_huge_exponents_end() {
        let schema = json!({
            "$ref": "#",
            "properties": {"n": {"type": "integer", "maximum": 5, "multipleOf": 3}},
        });
        assert!(faults(&schema, r#"{"n": 1e999999999}"#).iter().any(|at| at.starts_with("/n")));
    }
}
