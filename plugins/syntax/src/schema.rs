//! Asks a JSON Schema which types it allows where. Validation itself is the host's.

use serde_json::{Map, Value};

/// Bounds the work on a schema whose references loop or multiply.
const MAX_BRANCHES: usize = 256;
/// The keywords that may say more about a value than its `type` does.
const NARROWING: [&str; 6] = ["enum", "const", "$ref", "anyOf", "oneOf", "allOf"];

/// All that a schema says about one place in the arguments, through `$ref`, `anyOf`, `oneOf` and
/// `allOf`. It errs towards allowing.
#[derive(Debug, Clone)]
pub struct Schema<'a> {
    root: &'a Value,
    branches: Vec<&'a Value>,
    /// Whether one alternative says nothing about the type.
    allows_any_type: bool,
}

impl<'a> Schema<'a> {
    /// The place of the arguments as a whole.
    pub fn new(root: &'a Value) -> Self {
        Self::gather(root, vec![root])
    }

    fn gather(root: &'a Value, mut branches: Vec<&'a Value>) -> Self {
        let mut allows_any_type = branches.iter().any(|top| is_untyped(top));
        let has_own_type = branches.iter().all(|top| top.get("type").is_some());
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
        let alternatives = branches.iter().flat_map(|branch| [&branch["anyOf"], &branch["oneOf"]]);
        let mut alternatives = alternatives.filter_map(Value::as_array).flatten();
        allows_any_type |= !has_own_type && alternatives.any(is_untyped);
        Self { root, branches, allows_any_type }
    }

    /// Leaves out the alternatives that a tag such as `"kind": "circle"` in `members` rules out.
    pub fn narrowed_to(&self, members: &Map<String, Value>) -> Self {
        let agrees = |branch: &Value| {
            members.iter().find_map(|(key, value)| {
                let declared = &branch["properties"][key];
                let sole_choice = declared["enum"].as_array().filter(|choices| choices.len() == 1);
                let tag =
                    declared.get("const").or(sole_choice.and_then(|choices| choices.first()))?;
                Some(crate::fold(tag.as_str()?) == crate::fold(value.as_str()?))
            })
        };
        let mut narrowed = self.clone();
        if self.branches.iter().any(|branch| agrees(branch) == Some(true)) {
            narrowed.branches.retain(|branch| agrees(branch) != Some(false));
        }
        narrowed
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

    /// The properties that have a default, and that every branch with any requirement requires.
    pub fn required_defaults(&self) -> impl Iterator<Item = (&'a str, &'a Value)> {
        let lists = || self.keyword("required").filter_map(Value::as_array);
        let names =
            lists().take(1).flatten().filter(move |name| lists().all(|list| list.contains(name)));
        names
            .filter_map(Value::as_str)
            .filter_map(|name| Some((name, self.property(name).defaults().next()?)))
    }

    /// Whether it names its properties, and says nothing to allow others.
    pub fn lists_all_properties(&self) -> bool {
        let others = self
            .keyword("additionalProperties")
            .chain(self.keyword("unevaluatedProperties"))
            .chain(self.keyword("patternProperties"));
        let conditions = ["if", "dependentSchemas", "dependencies"]
            .into_iter()
            .flat_map(|name| self.keyword(name));
        self.declared().next().is_some() && others.chain(conditions).all(|rule| *rule == false)
    }

    /// What its authors say about this place in words.
    pub fn descriptions(&self) -> impl Iterator<Item = &'a str> {
        self.keyword("description").filter_map(Value::as_str)
    }

    /// The values that apply if none is given.
    pub fn defaults(&self) -> impl Iterator<Item = &'a Value> {
        self.keyword("default")
    }

    /// The values that are listed as `examples`.
    pub fn examples(&self) -> impl Iterator<Item = &'a Value> {
        self.keyword("examples").filter_map(Value::as_array).flatten()
    }

    /// Whether undeclared properties are forbidden.
    pub fn is_closed(&self) -> bool {
        let mut rules =
            self.keyword("additionalProperties").chain(self.keyword("unevaluatedProperties"));
        rules.any(|rule| *rule == false) && self.keyword("patternProperties").next().is_none()
    }

    /// Whether the keys of `members` leave out a required property, or hold a forbidden one.
    pub fn refuses_keys(&self, members: &Map<String, Value>) -> bool {
        let is_declared = |key: &String| self.property_names().any(|name| name == key);
        self.property_names().any(|name| self.requires(name) && !members.contains_key(name))
            || self.is_closed() && !members.keys().all(is_declared)
    }

    /// Whether there are rules on a string's content, which only the host can apply.
    pub fn limits_text(&self) -> bool {
        self.keyword("pattern")
            .chain(self.keyword("minLength").filter(|least| **least != 0))
            .next()
            .is_some()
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
        self.allows_any_type || self.types().next().is_none() || self.names(type_of(value))
    }

    /// Whether `value` has an allowed type, and is one of the choices if that type has any.
    pub fn admits(&self, value: &Value) -> bool {
        let is_free = |branch: &&'a Value| {
            let alone = Self { branches: vec![branch], allows_any_type: false, ..*self };
            alone.names(type_of(value))
                && NARROWING.iter().all(|keyword| branch.get(keyword).is_none())
        };
        let is_chosen = |choice: &Value| {
            choice == value || choice.as_f64().is_some_and(|n| Some(n) == value.as_f64())
        };
        self.allows_type_of(value)
            && (self.allows_any_type
                || self.choices().next().is_none()
                || self.choices().any(is_chosen)
                || self.branches.iter().any(is_free)
                || value.is_null() && self.keyword("nullable").any(|flag| *flag == true))
    }

    /// The value of a text that came with no type of its own, as in XML.
    pub fn typed(&self, text: &str) -> Value {
        let is_null = matches!(text, "null" | "None") && self.names("null");
        let stays_text = !is_null && self.allows_type_of(&Value::String(String::new()));
        let parsed = (!stays_text).then(|| crate::value::parse(text)).flatten();
        parsed.filter(|value| self.allows_type_of(value)).unwrap_or_else(|| text.into())
    }
}

fn is_untyped(schema: &Value) -> bool {
    ["type"].iter().chain(&NARROWING).all(|keyword| schema.get(keyword).is_none())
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
