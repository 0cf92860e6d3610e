//! Fits argument values to their schema, at any depth.

use forgeguard_syntax::schema::Schema;
use forgeguard_syntax::{Tools, fold, value};
use serde_json::{Map, Number, Value};

use super::Notes;
use super::framing::MAX_ENCODINGS;

/// Keys under which models put a value that should stand in the key's place, folded.
const ENVELOPES: [&str; 10] = [
    "arguments",
    "args",
    "parameters",
    "params",
    "input",
    "kwargs",
    "properties",
    "item",
    "items",
    "value",
];
/// Decoding strings can nest values deeper than any one text does. This keeps within the stack.
const MAX_DEPTH: usize = 64;
/// The host keeps fewer, and a table may need a repair in each of a million cells.
const MAX_NOTES: usize = 64;

/// Mends what is invalid in the arguments of a call to `tool`, and leaves the rest.
pub(super) fn mend(
    arguments: &mut Value,
    tool: &str,
    tools: &Tools<'_>,
    is_valid: &dyn Fn(&Value) -> bool,
    notes: &mut Notes,
) {
    let schema = tools.schema(tool);
    let mut mender = Mender { tool, tools, path: Vec::new(), notes, drops_limited_text: false };
    for is_second_pass in [false, true] {
        if is_valid(arguments) {
            return;
        }
        let (mut mended, noted) = (arguments.clone(), mender.notes.len());
        mender.drops_limited_text = is_second_pass;
        mender.value(&mut mended, &Schema::new(&schema));
        if (mended.is_object() || !arguments.is_object()) && (!is_second_pass || is_valid(&mended))
        {
            *arguments = mended;
        } else {
            mender.notes.truncate(noted);
        }
    }
}

struct Mender<'a> {
    tool: &'a str,
    tools: &'a Tools<'a>,
    path: Vec<String>,
    notes: &'a mut Notes,
    /// Whether a `pattern` refuses `""` is known only to the host's validator, so dropping such a
    /// value is tried last, and stands only if that makes the call valid.
    drops_limited_text: bool,
}

impl Mender<'_> {
    fn note(&mut self, what: &str) {
        if self.notes.len() >= MAX_NOTES {
            return;
        }
        let note = match self.path.join("/").as_str() {
            "" => what.to_owned(),
            path => format!("{what} at `{path}`"),
        };
        self.notes.push(("arguments", note));
    }

    fn at<T>(&mut self, step: impl ToString, work: impl FnOnce(&mut Self) -> T) -> T {
        self.path.push(step.to_string());
        let result = work(self);
        self.path.pop();
        result
    }

    fn value(&mut self, value: &mut Value, schema: &Schema<'_>) {
        if self.path.len() > MAX_DEPTH {
            return;
        }
        while let Some(inner) = self.envelope_content(value, schema) {
            *value = inner;
            self.note("an extra envelope");
        }
        if !schema.admits(value)
            && let Some((converted, what)) = convert(value, schema).or_else(|| wrap(value, schema))
        {
            *value = converted;
            self.note(what);
        }
        match value {
            Value::Object(members) => self.members(members, &schema.narrowed_to(members)),
            Value::Array(items) => {
                for (index, item) in items.iter_mut().enumerate() {
                    self.at(index, |mender| mender.value(item, &schema.item(index)));
                }
            }
            _ => {}
        }
    }

    /// What an object holds, if it is in the way and is nothing but a wrapper.
    fn envelope_content(&self, value: &Value, schema: &Schema<'_>) -> Option<Value> {
        let members = value.as_object()?;
        let is_this_tool =
            |name: &str| self.path.is_empty() && self.tools.resolve(name) == Some(self.tool);
        let is_label = |key: &str, value: &Value| {
            !schema.declares(key)
                && ["name", "tool"].contains(&key)
                && value.as_str().is_some_and(is_this_tool)
        };
        let mut others = members.iter().filter(|(key, value)| !is_label(key, value));
        let (key, inner) = others.next().filter(|_| others.next().is_none())?;
        let is_envelope =
            ENVELOPES.contains(&&*fold(key)) || is_this_tool(key) || self.path.last() == Some(key);
        let is_in_the_way = !schema.admits(value) || schema.refuses_keys(members);
        if !is_envelope || !is_in_the_way || schema.declares(key) || schema.item(0).declares(key) {
            return None;
        }
        let is_container = |inner: &Value| inner.is_object() || inner.is_array();
        let decoded = inner.as_str().and_then(decode_container);
        Some(decoded.unwrap_or_else(|| inner.clone()))
            .filter(|inner| is_container(inner) && schema.admits(inner))
    }

    fn members(&mut self, members: &mut Map<String, Value>, schema: &Schema<'_>) {
        self.restyle_keys(members, schema);
        members.retain(|key, value| {
            self.at(key, |mender| {
                let place = schema.property(key);
                mender.value(value, &place);
                let is_void = if schema.is_closed() && !schema.declares(key) {
                    value.is_null()
                        || key.is_empty() && (*value == "" || *value == Value::from(Map::new()))
                } else {
                    !schema.requires(key) && mender.is_refused_blank(value, &place)
                };
                if is_void {
                    mender.note("an empty value that is not allowed");
                }
                !is_void
            })
        });
        self.fill_defaults(members, schema);
    }

    /// Some SDKs list every argument as required, even those that their function has a default for.
    fn fill_defaults(&mut self, members: &mut Map<String, Value>, schema: &Schema<'_>) {
        // An unknown key may hold the value that the model meant.
        if !members.keys().all(|key| schema.declares(key)) {
            return;
        }
        for (name, default) in schema.required_defaults() {
            let is_given = |value: &Value| {
                !value.is_null() || value == default || schema.property(name).admits(value)
            };
            if !members.get(name).is_some_and(is_given) {
                members.insert(name.to_owned(), default.clone());
                self.at(name, |mender| mender.note("the default for a missing value"));
            }
        }
    }

    fn is_refused_blank(&self, value: &Value, place: &Schema<'_>) -> bool {
        match value.as_str() {
            Some("") => !place.admits(value) || self.drops_limited_text && place.limits_text(),
            // Among the choices of an enum, `none` might have been one.
            Some("null" | "None") => !place.allows_type_of(value),
            _ => value.is_null() && !place.admits(value),
        }
    }

    /// Renames `oldString` to `old_string`, if the keys as written make the call invalid. To
    /// rename only the required ones would leave the others to be ignored.
    fn restyle_keys(&mut self, members: &mut Map<String, Value>, schema: &Schema<'_>) {
        if !schema.refuses_keys(members) {
            return;
        }
        for key in members.keys().cloned().collect::<Vec<_>>() {
            let alike = schema.property_names().filter(|name| fold(name) == fold(&key));
            let Some(name) = sole(alike).filter(|name| *name != key) else {
                continue;
            };
            let is_needed = schema.is_closed() || !members.contains_key(name);
            let conflicts = members.get(name).is_some_and(|other| *other != members[&key]);
            if is_needed
                && !conflicts
                && let Some(value) = members.shift_remove(&key)
            {
                members.insert(name.to_owned(), value);
                self.at(name, |mender| mender.note(&format!("the key `{key}`")));
            }
        }
    }
}

/// The one distinct item, if there is exactly one.
fn sole<T: PartialEq>(mut items: impl Iterator<Item = T>) -> Option<T> {
    let first = items.next()?;
    items.all(|other| other == first).then_some(first)
}

/// The same value in the type or spelling that `schema` wants, with nothing lost.
fn convert(value: &Value, schema: &Schema<'_>) -> Option<(Value, &'static str)> {
    let admitted =
        |value: Option<Value>, what| Some((value.filter(|value| schema.admits(value))?, what));
    match value {
        Value::String(text) => {
            let is_alike =
                |choice: &&Value| choice.as_str().is_some_and(|choice| fold(choice) == fold(text));
            let choice = sole(schema.choices().filter(is_alike)).cloned();
            admitted(choice, "the case of a choice").or_else(|| {
                admitted(
                    decode_scalar(text).or_else(|| decode_container(text)),
                    "a value inside a string",
                )
            })
        }
        // A fraction is left alone: whether 1.10 meant "1.1" or "1.10" is anyone's guess.
        Value::Number(number)
            if number
                .as_str()
                .trim_start_matches('-')
                .bytes()
                .all(|byte| byte.is_ascii_digit()) =>
        {
            admitted(Some(number.as_str().into()), "an integer for a string")
        }
        _ => None,
    }
}

/// A list of one, for an item that stands where a list is wanted.
fn wrap(value: &Value, schema: &Schema<'_>) -> Option<(Value, &'static str)> {
    let item = schema.item(0);
    let is_item = item.admits(value) || convert(value, &item).is_some();
    let is_one = match value {
        Value::Null | Value::Array(_) => false,
        Value::String(text) if item.admits(value) => !may_be_several(text.trim()),
        _ => true,
    };
    (schema.names("array") && is_item && is_one)
        .then(|| (vec![value.clone()].into(), "one item for a list"))
}

/// Whether a text may be no item, several, or a list that does not parse.
fn may_be_several(text: &str) -> bool {
    let is_list =
        |items: &str| items.ends_with(']') || items.trim_start().starts_with(['"', '\'', '{']);
    ["", "null", "None"].contains(&text)
        || text.contains([',', ';', '\n'])
        || text.strip_prefix('[').is_some_and(is_list)
}

fn decode_scalar(text: &str) -> Option<Value> {
    match text.trim().to_ascii_lowercase().as_str() {
        "true" => Some(true.into()),
        "false" => Some(false.into()),
        "null" => Some(Value::Null),
        _ if text.trim() == "None" => Some(Value::Null),
        number => number.parse::<Number>().ok().map(Value::Number),
    }
}

fn decode_container(text: &str) -> Option<Value> {
    let mut decoded = value::parse(text)?;
    for _ in 1..MAX_ENCODINGS {
        if let Value::String(encoded) = &decoded {
            decoded = value::parse(encoded)?;
        }
    }
    (decoded.is_object() || decoded.is_array()).then_some(decoded)
}
