//! Rewrites a JSON Schema in the few keywords that every server takes, can make a grammar of, and shows to the model.
//!
//! The result allows about as much as the original or more. A limit that is left out is told in the description.

use serde_json::{Map, Value, json};

/// References may add this much beyond the schema's own size, since they can multiply.
const SPARE_BYTES: usize = 2048;
const MAX_DEPTH: usize = 32;
/// A grammar has a rule for each repetition, and nested ones multiply.
const MAX_REPETITIONS: u64 = 256;
const TYPES: [&str; 7] = ["string", "number", "boolean", "object", "array", "null", "integer"];

/// The plain form of any schema. A schema that is plain already stays as it is.
pub fn simplify(schema: &Value) -> Value {
    let room = schema.to_string().len() + SPARE_BYTES;
    Simplifier { root: schema, open_references: Vec::new(), room }.schema(schema, 0).into()
}

/// The same for a tool's parameters, which must be one object.
pub fn simplify_parameters(schema: &Value) -> Value {
    let Value::Object(mut root) = simplify(schema) else { return json!({"type": "object"}) };
    for mut branch in listed(root.shift_remove("anyOf")) {
        for (name, inner) in
            branch.get_mut("properties").map(Value::take).and_then(object).unwrap_or_default()
        {
            let known = &mut root.entry("properties").or_insert(json!({}))[name];
            if known.is_null() {
                *known = inner;
            } else if let Some(Value::Array(alternatives)) = known.get_mut("anyOf") {
                alternatives.push(inner);
            } else if *known != inner {
                *known = json!({"anyOf": [known, inner]});
            }
        }
    }
    root.insert("type".into(), "object".into());
    root.into()
}

struct Simplifier<'a> {
    root: &'a Value,
    open_references: Vec<&'a str>,
    /// The bytes that references may still add.
    room: usize,
}

impl<'a> Simplifier<'a> {
    fn schema(&mut self, schema: &'a Value, depth: usize) -> Map<String, Value> {
        let members = match schema {
            Value::Object(members) if depth < MAX_DEPTH => members,
            // Some clients write a type's name in place of its schema.
            other => {
                return typed(
                    other.as_str().and_then(type_name).map_or_else(any_type, Value::from),
                );
            }
        };
        let (mut plain, mut parts, mut limits) = (Map::new(), Vec::new(), Vec::new());
        for (key, value) in members {
            let mut each = |list: &'a Value| -> Vec<_> {
                list.as_array()
                    .into_iter()
                    .flatten()
                    .map(|inner| self.schema(inner, depth + 1))
                    .collect()
            };
            let (key, value) = match (key.as_str(), value) {
                ("$ref", _) => {
                    parts.push(self.target(value.as_str().unwrap_or_default(), depth));
                    continue;
                }
                ("allOf", _) => {
                    parts.extend(each(value));
                    continue;
                }
                ("anyOf" | "oneOf", Value::Array(all)) if !all.is_empty() => {
                    ("anyOf", each(value).into())
                }
                ("items" | "prefixItems", Value::Array(all)) if !all.is_empty() => {
                    ("items", json!({"anyOf": each(value)}))
                }
                ("items", _) if plain.contains_key("items") || *value == false => continue,
                ("items", _) | ("additionalProperties", Value::Object(_)) => {
                    (&**key, self.schema(value, depth + 1).into())
                }
                ("properties", _) => {
                    let declared = value
                        .as_object()
                        .into_iter()
                        .flatten()
                        .filter(|(_, inner)| **inner != false);
                    (
                        "properties",
                        declared
                            .map(|(name, inner)| (name, self.schema(inner, depth + 1)))
                            .collect(),
                    )
                }
                ("type", _) => ("type", plain_type(value)),
                ("const", _) => ("enum", json!([value])),
                ("pattern", Value::String(pattern)) if is_plain_pattern(pattern) => {
                    ("pattern", value.clone())
                }
                ("minLength" | "maxLength" | "minItems" | "maxItems", _)
                    if value.as_u64().is_some_and(|count| count <= MAX_REPETITIONS) =>
                {
                    (&**key, value.clone())
                }
                ("pattern" | "minLength" | "maxLength" | "minItems" | "maxItems" | "not", _) => {
                    limits.push(format!(
                        "{key}: {}",
                        value.as_str().map_or_else(|| value.to_string(), str::to_owned)
                    ));
                    continue;
                }
                ("enum", Value::Array(choices)) if !choices.is_empty() => ("enum", value.clone()),
                ("description" | "title" | "format", Value::String(_))
                | (
                    "minimum" | "maximum" | "exclusiveMinimum" | "exclusiveMaximum" | "multipleOf",
                    Value::Number(_),
                )
                | ("additionalProperties" | "nullable" | "uniqueItems", Value::Bool(_))
                | ("required", Value::Array(_))
                | ("default" | "examples", _) => (&**key, value.clone()),
                _ => continue,
            };
            plain.insert(key.to_owned(), value);
        }
        if members.contains_key("patternProperties") {
            plain.insert("additionalProperties".into(), true.into());
        }
        let flagged = members.get("properties").and_then(Value::as_object).into_iter().flatten();
        let flagged: Vec<_> =
            flagged.filter(|(_, inner)| inner["required"] == true).map(|(name, _)| name).collect();
        parts.extend(
            (!flagged.is_empty())
                .then(|| Map::from_iter([("required".to_owned(), json!(flagged))])),
        );
        parts.into_iter().for_each(|part| merge(&mut plain, part));
        if !limits.is_empty() {
            let own = plain.get("description").and_then(Value::as_str).unwrap_or_default();
            plain.insert(
                "description".into(),
                format!("{own} ({})", limits.join(", ")).trim_start().into(),
            );
        }
        plain
    }

    fn target(&mut self, reference: &'a str, depth: usize) -> Map<String, Value> {
        let Some(target) =
            reference.strip_prefix('#').and_then(|pointer| self.root.pointer(pointer))
        else {
            return typed(any_type());
        };
        if self.room == 0 || self.open_references.contains(&reference) {
            return typed(plain_type(&target["type"]));
        }
        self.room = self.room.saturating_sub(target.to_string().len());
        self.open_references.push(reference);
        let inlined = self.schema(target, depth + 1);
        self.open_references.pop();
        inlined
    }
}

fn listed(list: Option<Value>) -> impl Iterator<Item = Value> {
    if let Some(Value::Array(items)) = list { items } else { Vec::new() }.into_iter()
}

fn object(value: Value) -> Option<Map<String, Value>> {
    if let Value::Object(members) = value { Some(members) } else { None }
}

/// Adds what `schema` does not say itself.
fn merge(schema: &mut Map<String, Value>, part: Map<String, Value>) {
    for (key, value) in part {
        match (&*key, schema.get_mut(&key), value) {
            (_, None, value) => drop(schema.insert(key, value)),
            ("properties", Some(Value::Object(own)), Value::Object(more)) => {
                for (name, inner) in more {
                    own.entry(name).or_insert(inner);
                }
            }
            ("required", Some(Value::Array(own)), Value::Array(mut more)) => {
                more.retain(|name| !own.contains(name));
                own.append(&mut more);
            }
            _ => {}
        }
    }
}

fn typed(kind: Value) -> Map<String, Value> {
    Map::from_iter([("type".to_owned(), kind)])
}

/// llama-server takes a schema with no keyword for an object.
fn any_type() -> Value {
    TYPES[..6].into()
}

fn plain_type(written: &Value) -> Value {
    let known = match written {
        Value::Array(all) if !all.is_empty() => {
            all.iter().map(|name| type_name(name.as_str()?)).collect()
        }
        _ => written.as_str().and_then(type_name).map(Value::from),
    };
    known.unwrap_or_else(any_type)
}

fn type_name(written: &str) -> Option<&'static str> {
    match &*written.to_ascii_lowercase() {
        "dict" | "map" => Some("object"),
        "list" | "tuple" | "set" => Some("array"),
        "float" | "double" => Some("number"),
        "int" | "long" => Some("integer"),
        "str" => Some("string"),
        "bool" => Some("boolean"),
        name => TYPES.into_iter().find(|known| *known == name),
    }
}

/// Whether it is anchored, and has only classes, groups and short, greedy repetitions.
fn is_plain_pattern(pattern: &str) -> bool {
    let Some(inner) = pattern.strip_prefix('^').and_then(|rest| rest.strip_suffix('$')) else {
        return false;
    };
    let is_plain =
        |sign: char| sign.is_ascii_alphanumeric() || " _-.,:/@=[](){}|+*?".contains(sign);
    let mut counts = inner
        .split('{')
        .skip(1)
        .flat_map(|rest| rest.split('}').next().unwrap_or_default().split(','));
    let is_balanced = |(open, close)| inner.matches(open).count() == inner.matches(close).count();
    inner.replace("[^", "[").chars().all(is_plain)
        && !["(?", "+?", "*?", "??", "}?"].iter().any(|form| inner.contains(form))
        && [('(', ')'), ('[', ']'), ('{', '}')].into_iter().all(is_balanced)
        && counts.all(|count| {
            count.is_empty() || count.parse().is_ok_and(|count: u64| count <= MAX_REPETITIONS)
        })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_form_that_a_server_refuses_or_hides_has_a_plain_one() {
        let any = json!({"type": any_type()});
        for (written, plain) in [
            (json!(true), any.clone()),
            (json!("int"), json!({"type": "integer"})),
            (json!({"type": ["float", "null"]}), json!({"type": ["number", "null"]})),
            (json!({"type": "any"}), any.clone()),
            (json!({"$ref": "#/$defs/absent"}), any),
            (
                json!({"$ref": "#/$defs/day", "description": "Own."}),
                json!({"description": "Own.", "type": "integer"}),
            ),
            (json!({"oneOf": [{"const": 1}]}), json!({"anyOf": [{"enum": [1]}]})),
            (
                json!({"allOf": [{"required": ["a"]}, {"required": ["a", "b"]}]}),
                json!({"required": ["a", "b"]}),
            ),
            (
                json!({"properties": {"a": {"required": true}}}),
                json!({"properties": {"a": {}}, "required": ["a"]}),
            ),
            (json!({"properties": []}), json!({"properties": {}})),
            (
                json!({"prefixItems": ["str"], "items": false}),
                json!({"items": {"anyOf": [{"type": "string"}]}}),
            ),
            (
                json!({"pattern": "^[a-z]{2,8}$", "maxLength": 8}),
                json!({"pattern": "^[a-z]{2,8}$", "maxLength": 8}),
            ),
            (
                json!({"pattern": "^(?!a).+$", "description": "A tag."}),
                json!({"description": "A tag. (pattern: ^(?!a).+$)"}),
            ),
            (
                json!({"pattern": "a=b", "maxLength": 9000}),
                json!({"description": "(pattern: a=b, maxLength: 9000)"}),
            ),
            (json!({"pattern": "^a{9000}$"}), json!({"description": "(pattern: ^a{9000}$)"})),
        ] {
            let schema = json!({"properties": {"pattern": written}, "$defs": {"day": {"type": "integer", "description": "Its."}}});
            let simplified = simplify_parameters(&schema);
            assert_eq!(
                simplified,
                json!({"type": "object", "properties": {"pattern": plain}}),
                "{written}"
            );
            assert_eq!(simplify_parameters(&simplified), simplified);
        }
    }

    #[test]
    fn alternatives_at_the_top_become_one_object() {
        let branch = |name: &str| json!({"properties": {name: {}, "kind": {"const": name}}, "required": [name]});
        let plain = simplify_parameters(&json!({"oneOf": [branch("a"), branch("b")]}));
        let kind = json!({"anyOf": [{"enum": ["a"]}, {"enum": ["b"]}]});
        assert_eq!(
            plain,
            json!({"type": "object", "properties": {"a": {}, "b": {}, "kind": kind}})
        );
    }

    #[test]
    fn references_that_loop_or_multiply_end() {
        let pair = |next: usize| json!({"properties": {"a": {"$ref": format!("#/$defs/{next}")}, "b": {"$ref": format!("#/$defs/{next}")}}});
        let definitions: Value = (0..30).map(|at| (at.to_string(), pair((at + 1) % 30))).collect();
        assert!(
            simplify(&json!({"$ref": "#/$defs/0", "$defs": definitions})).to_string().len()
                < 64 << 10
        );
        let list = simplify(&json!({"type": "object", "properties": {"next": {"$ref": "#"}}}));
        assert_eq!(list["properties"]["next"]["properties"]["next"], json!({"type": "object"}));
    }
}
