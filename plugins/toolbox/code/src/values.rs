//! Between the interpreter's values and JSON.

use monty_types::MontyObject;
use serde_json::{Number, Value};

pub(crate) fn from_json(value: Value) -> MontyObject {
    match value {
        Value::Null => MontyObject::None,
        Value::Bool(flag) => MontyObject::Bool(flag),
        Value::Number(number) => match (number.as_i64(), number.as_str().parse()) {
            (Some(small), _) => MontyObject::Int(small),
            (_, Ok(large)) => MontyObject::BigInt(large),
            _ => MontyObject::Float(number.as_f64().unwrap_or(f64::NAN)),
        },
        Value::String(text) => MontyObject::String(text),
        Value::Array(items) => MontyObject::List(items.into_iter().map(from_json).collect()),
        Value::Object(members) => {
            let pair = |(key, value)| (MontyObject::String(key), from_json(value));
            MontyObject::Dict(members.into_iter().map(pair).collect())
        }
    }
}

pub(crate) fn to_json(value: &MontyObject) -> Result<Value, String> {
    let foreign = || format!("a {} cannot be written as JSON", value.type_name());
    Ok(match value {
        MontyObject::None => Value::Null,
        MontyObject::Bool(flag) => (*flag).into(),
        MontyObject::Int(number) => (*number).into(),
        MontyObject::BigInt(number) => {
            number.to_string().parse::<Number>().map_err(|_| foreign())?.into()
        }
        MontyObject::Float(number) => Number::from_f64(*number).ok_or_else(foreign)?.into(),
        MontyObject::String(text) | MontyObject::Path(text) => text.as_str().into(),
        MontyObject::List(items) | MontyObject::Tuple(items) => {
            items.iter().map(to_json).collect::<Result<_, _>>()?
        }
        MontyObject::Dict(pairs) => {
            let member = |(key, value): &(MontyObject, MontyObject)| match key {
                MontyObject::String(key) => Ok((key.clone(), to_json(value)?)),
                key => Ok::<_, String>((key.py_repr(), to_json(value)?)),
            };
            Value::Object(pairs.iter().map(member).collect::<Result<_, _>>()?)
        }
        _ => return Err(foreign()),
    })
}
