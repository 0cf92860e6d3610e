//! The single values in a call's arguments, and what the schema says each is for.

use forgeguard_syntax::schema::Schema;
use forgeguard_syntax::words;
use serde_json::Value;

/// The last word of the name of an argument whose text is the model's to write.
const FREE_TEXT: &str = "answer args argv body caption chars cmd code command comment content data description diff equation \
    explanation expr expression filter form formula function glob goal header input instruction js json justification keyword \
    label lines message msg new note objective old option patch pattern plan prompt q query queries question reason regex replacement \
    response result script search selector snippet source sql statement step str string subject summary tag task term text \
    thought title topic xpath";
/// A word in the name of an argument that the model is meant to choose by itself.
const CHOICES: &str = "action branch category color colour count depth direction encoding format index kind lang \
    language level limit line max method min mode offset operation page precision priority retries role size sort \
    status style timeout tokens type unit units version wait";
/// A word in the name of an argument that holds a path.
const PATHS: &str = "cwd dir directory file filename filepath folder path paths workdir";
/// A value with more words is a sentence.
const MAX_WORDS: usize = 6;

pub(crate) struct Argument<'a> {
    /// Its keys and indexes, joined by slashes.
    pub(crate) path: String,
    /// The nearest key above it.
    pub(crate) key: &'a str,
    pub(crate) value: &'a Value,
    /// The schema of that key, and of the value if it is an item of a list.
    schemas: [Schema<'a>; 2],
    /// Whether it and all the objects around it are required.
    pub(crate) is_required: bool,
    pub(crate) is_declared: bool,
}

/// The first `most` of the values that are no list or object, and the members that `schema` does not declare.
pub(crate) fn all<'a>(values: &'a Value, schema: &'a Value, most: usize) -> Vec<Argument<'a>> {
    let schemas = [Schema::new(schema), Schema::new(schema)];
    let mut found = Vec::new();
    Argument {
        path: String::new(),
        key: "",
        value: values,
        schemas,
        is_required: true,
        is_declared: true,
    }
    .collect(&mut found, most);
    found
}

impl<'a> Argument<'a> {
    fn collect(self, found: &mut Vec<Self>, most: usize) {
        let path = |step: &dyn std::fmt::Display| {
            if self.path.is_empty() { step.to_string() } else { format!("{}/{step}", self.path) }
        };
        let schema = &self.schemas[1];
        match self.value {
            _ if found.len() == most => {}
            Value::Object(members) if self.is_declared => {
                let schema = schema.narrowed_to(members);
                for (key, value) in members {
                    let is_declared = !schema.lists_all_properties()
                        || schema.requires(key)
                        || schema.property_names().any(|name| name == key);
                    let schemas = [schema.property(key), schema.property(key)];
                    let is_required = self.is_required && schema.requires(key);
                    Self { path: path(key), key, value, schemas, is_required, is_declared }
                        .collect(found, most);
                }
            }
            Value::Array(items) if self.is_declared => {
                for (index, value) in items.iter().enumerate().take(most) {
                    let schemas = [self.schemas[0].clone(), schema.item(index)];
                    Self { path: path(&index), value, schemas, ..self }.collect(found, most);
                }
            }
            _ => found.push(self),
        }
    }

    /// Whether it is text that the model is meant to write, such as code, a query or a message.
    pub(crate) fn is_free_text(&self) -> bool {
        let Some(text) = self.value.as_str() else { return false };
        let is_free = |word: &str| {
            words::is_in(FREE_TEXT, word) || words::is_in(FREE_TEXT, word.trim_end_matches('s'))
        };
        // A postal or a booking code is no program.
        let is_identifier = words::split(self.key).count() > 1
            && self.last_word().eq_ignore_ascii_case("code")
            && !text.contains([' ', '(', '=']);
        is_free(self.last_word()) && !is_identifier
            || text.contains('\n')
            || text.split(' ').count() > MAX_WORDS
    }

    /// Whether the schema itself names this value, or leaves only a few to pick from.
    pub(crate) fn is_offered_by_schema(&self) -> bool {
        self.schemas.iter().any(|schema| {
            schema.choices().next().is_some() || schema.defaults().any(|value| value == self.value)
        })
    }

    /// Whether it is a setting, for which any sensible value will do.
    pub(crate) fn is_choice(&self) -> bool {
        words::has_any(self.key, CHOICES)
    }

    pub(crate) fn is_path(&self) -> bool {
        words::has_any(self.key, PATHS)
    }

    pub(crate) fn is_in_list(&self) -> bool {
        self.path.split('/').any(|step| step.parse::<usize>().is_ok())
    }

    pub(crate) fn last_word(&self) -> &'a str {
        words::split(self.key).last().unwrap_or_default()
    }

    pub(crate) fn descriptions(&self) -> impl Iterator<Item = &'a str> {
        self.schemas.iter().flat_map(Schema::descriptions)
    }

    pub(crate) fn is_listed_example(&self) -> bool {
        self.schemas.iter().flat_map(Schema::examples).any(|example| example == self.value)
    }
}
