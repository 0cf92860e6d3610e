//! Reads what Python sends.

use forgeguard::Error;
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use serde::de::DeserializeOwned;
use serde_json::{Map, Value};

pub(crate) fn read<T: DeserializeOwned>(json: &[u8]) -> PyResult<T> {
    serde_json::from_slice(json).map_err(|error| PyValueError::new_err(error.to_string()))
}

pub(crate) fn value_error(error: Error) -> PyErr {
    PyValueError::new_err(error.to_string())
}

/// Settings are read as TOML, which has no null. So `None` is the same as leaving a key out.
pub(crate) fn table(object: Map<String, Value>) -> toml::Table {
    object.into_iter().filter_map(|(key, json)| Some((key, value(json)?))).collect()
}

fn value(json: Value) -> Option<toml::Value> {
    Some(match json {
        Value::Null => return None,
        Value::Bool(truth) => truth.into(),
        Value::Number(number) => {
            number.as_i64().map(Into::into).or(number.as_f64().map(Into::into))?
        }
        Value::String(text) => text.into(),
        Value::Array(items) => toml::Value::Array(items.into_iter().filter_map(value).collect()),
        Value::Object(object) => table(object).into(),
    })
}
