//! Asks a JSON Schema which types it allows where. Validation itself is the host's.

use serde_json::Value;

/// Bounds the work on a schema whose references loop or multiply.
const MAX_BRANCHES: usize = 256;

/// All that a schema says about one place in the arguments, through `$ref`, `anyOf`, `oneOf` and
/// `allOf`. It errs towards allowing.
#[derive(Debug, Clone)]
pub struct Schema<'a> {
    root: &'a Value,
    branches: Vec<&'a Value>,
}

impl<'a> Schema<'a> {
    /// The place of the arguments as a whole.
    pub fn new(root: &'a Value) -> Self {
        Self::gather(root, vec![root])
    }

    fn gather(root: &'a Value, mut branches: Vec<&'a Value>) -> Self {
        let mut next = 0;
        while let Some(&branch) = branches.get(next).filter(|_| branches.len() < MAX_BRANCHES) {
            next += 1;
            let target = branch["$ref"].as_str().and_then(|to| root.pointer(to.strip_prefix('#')?));
            let listed =
                ["anyOf", "oneOf", "allOf"].into_iter().filter_map(|key| branch[key].as_array());
            for inner in target.into_iter().chain(listed.flatten()) {
                if !branches.iter().any(|known| std::ptr::eq(*known, inner)) {
                    branches.push(inner);
                }
            }
        }
        Self { root, branches }
    }

    fn keyword(&self, name: &'static str) -> impl Iterator<Item = &'a Value> {
        self.branches.iter().filter_map(move |branch| branch.get(name))
    }

    fn declared(&self) -> impl Iterator<Item = (&'a String, &'a Value)> {
        self.keyword("properties").filter_map(Value::as_object).flatten()
    }

    /// The names of the declared properties. One may come more than once.
    pub fn property_names(&self) -> impl Iterator<Item = &'a str> {
        self.declared().map(|(name, _)| name.as_str())
    }

    /// Whether a property has this name, in some case style.
    pub fn declares(&self, key: &str) -> bool {
        let folded = crate::fold(key);
        self.property_names().any(|name| name == key || crate::fold(name) == folded)
    }

    /// Whether some branch requires this property.
    pub fn requires(&self, key: &str) -> bool {
        self.keyword("required").filter_map(Value::as_array).flatten().any(|name| name == key)
    }

    /// The place of one property.
    pub fn property(&self, key: &str) -> Self {
        let mut found: Vec<_> = self.keyword("properties").filter_map(|all| all.get(key)).collect();
        if found.is_empty() {
            found.extend(self.keyword("additionalProperties"));
        }
        Self::gather(self.root, found)
    }

    /// The place of one item of a list.
    pub fn item(&self, index: usize) -> Self {
        let of = |branch: &&'a Value| {
            let by_position = branch["prefixItems"].get(index).or(branch["items"].get(index));
            by_position.or(branch.get("items"))
        };
        Self::gather(self.root, self.branches.iter().filter_map(of).collect())
    }

    /// The values named by `enum` and `const`.
    pub fn choices(&self) -> impl Iterator<Item = &'a Value> {
        self.keyword("enum").filter_map(Value::as_array).flatten().chain(self.keyword("const"))
    }

    fn types(&self) -> impl Iterator<Item = &'a str> {
        let list =
            |kind: &'a Value| kind.as_array().map_or(std::slice::from_ref(kind), Vec::as_slice);
        let named = self.keyword("type").flat_map(list).filter_map(Value::as_str);
        let nullable = self.keyword("nullable").filter(|flag| **flag == true).map(|_| "null");
        named.chain(self.choices().map(|choice| -> &'a str { type_of(choice) })).chain(nullable)
    }

    /// Whether the schema names this JSON Schema type.
    pub fn names(&self, wanted: &str) -> bool {
        self.types().any(|kind| kind == wanted || (kind, wanted) == ("number", "integer"))
    }

    /// Whether a value of this one's type may stand here.
    pub fn allows_type_of(&self, value: &Value) -> bool {
        self.types().next().is_none() || self.names(type_of(value))
    }

    /// The value of a text that came with no type of its own, as in XML.
    pub fn typed(&self, text: &str) -> Value {
        let is_null = matches!(text, "null" | "None") && self.names("null");
        let stays_text = !is_null && self.allows_type_of(&Value::String(String::new()));
        let parsed = (!stays_text).then(|| crate::value::parse(text)).flatten();
        parsed.filter(|value| self.allows_type_of(value)).unwrap_or_else(|| text.into())
    }
}

fn type_of(value: &Value) -> &'static str {
    match value {
        Value::Null => "null",
        Value::Bool(_) => "boolean",
        Value::Number(number) => {
            let (whole, fraction) =
                number.as_str().split_once('.').unwrap_or((number.as_str(), ""));
            let is_whole = fraction.bytes().all(|digit| digit == b'0') && !whole.contains("e-");
            if is_whole { "integer" } else { "number" }
        }
        Value::String(_) => "string",
        Value::Array(_) => "array",
        Value::Object(_) => "object",
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn untyped_text_takes_its_type_from_the_schema() {
        let schema = json!({
            "properties": {
                "text": {"type": "string"},
                "count": {"$ref": "#/$defs/count"},
                "either": {"type": ["string", "number"]},
                "maybe": {"anyOf": [{"type": "string"}, {"type": "null"}]},
                "loop": {"$ref": "#/properties/loop"},
            },
            "$defs": {"count": {"type": "integer"}},
        });
        for (key, text, typed) in [
            ("text", " 007 ", json!(" 007 ")),
            ("text", "null", json!("null")),
            ("count", " 7\n", json!(7)),
            ("count", "7.5", json!("7.5")),
            ("either", "7", json!("7")),
            ("maybe", "null", json!(null)),
            ("loop", "7", json!("7")),
        ] {
            assert_eq!(Schema::new(&schema).property(key).typed(text), typed, "{key}: {text}");
        }
    }
}
