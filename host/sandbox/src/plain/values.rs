//! Between JSON and the values of a component, in the forms of `schema.rs`.

use serde_json::{Value, json};
use wasmtime::component::{Type, Val};

use super::snake_case;

/// `None` if it does not fit.
pub(super) fn from_json(value: &Value, kind: &Type) -> Option<Val> {
    let text = || value.as_str().map(str::to_owned);
    Some(match kind {
        Type::Bool => Val::Bool(value.as_bool()?),
        Type::S8 => Val::S8(integer(value)?),
        Type::U8 => Val::U8(integer(value)?),
        Type::S16 => Val::S16(integer(value)?),
        Type::U16 => Val::U16(integer(value)?),
        Type::S32 => Val::S32(integer(value)?),
        Type::U32 => Val::U32(integer(value)?),
        Type::S64 => Val::S64(integer(value)?),
        Type::U64 => Val::U64(integer(value)?),
        Type::Float32 => {
            Val::Float32(Some(value.as_f64()? as f32).filter(|number| number.is_finite())?)
        }
        Type::Float64 => Val::Float64(value.as_f64()?),
        Type::Char => Val::Char(value.as_str()?.parse().ok()?),
        Type::String => Val::String(text()?),
        Type::List(list) => {
            let kind = list.ty();
            Val::List(
                value
                    .as_array()?
                    .iter()
                    .map(|item| from_json(item, &kind))
                    .collect::<Option<_>>()?,
            )
        }
        Type::Tuple(tuple) => {
            let items = value.as_array().filter(|items| items.len() == tuple.types().len())?;
            Val::Tuple(
                items
                    .iter()
                    .zip(tuple.types())
                    .map(|(item, kind)| from_json(item, &kind))
                    .collect::<Option<_>>()?,
            )
        }
        Type::Record(record) => {
            let fields = record.fields().map(|field| {
                Some((field.name.to_owned(), from_json(&value[snake_case(field.name)], &field.ty)?))
            });
            Val::Record(fields.collect::<Option<_>>()?)
        }
        Type::Enum(_) => Val::Enum(text()?),
        Type::Flags(_) => Val::Flags(serde_json::from_value(value.clone()).ok()?),
        Type::Option(_) if value.is_null() => Val::Option(None),
        Type::Option(option) => Val::Option(Some(from_json(value, &option.ty())?.into())),
        Type::Variant(variant) => variant.cases().find_map(|case| {
            Some(Val::Variant(case.name.to_owned(), payload(value, case.name, case.ty)?))
        })?,
        Type::Result(result) => Val::Result(
            payload(value, "ok", result.ok())
                .map(Ok)
                .or_else(|| payload(value, "err", result.err()).map(Err))?,
        ),
        _ => return None,
    })
}

/// For JSON Schema, `2.0` is an integer too.
fn integer<T: TryFrom<i128>>(value: &Value) -> Option<T> {
    const EXACT: f64 = (1u64 << f64::MANTISSA_DIGITS) as f64;
    let whole = || {
        value
            .as_f64()
            .filter(|number| number.fract() == 0.0 && number.abs() < EXACT)
            .map(|number| number as i128)
    };
    value.as_number()?.as_i128().or_else(whole)?.try_into().ok()
}

/// What the case with this name holds, if `value` is that case.
fn payload(value: &Value, name: &str, kind: Option<Type>) -> Option<Option<Box<Val>>> {
    match kind {
        None => (value == name).then_some(None),
        Some(kind) => Some(Some(from_json(value.get(name)?, &kind)?.into())),
    }
}

pub(super) fn to_json(value: Val) -> Value {
    let case = |name: &str, value: Option<Box<Val>>| {
        value.map_or_else(|| json!(name), |value| json!({name: to_json(*value)}))
    };
    match value {
        Val::Bool(value) => value.into(),
        Val::S8(value) => value.into(),
        Val::U8(value) => value.into(),
        Val::S16(value) => value.into(),
        Val::U16(value) => value.into(),
        Val::S32(value) => value.into(),
        Val::U32(value) => value.into(),
        Val::S64(value) => value.into(),
        Val::U64(value) => value.into(),
        Val::Float32(value) if value.is_finite() => value.into(),
        Val::Float64(value) if value.is_finite() => value.into(),
        // JSON has no such number, and null would say that there is no value.
        Val::Float32(value) => value.to_string().into(),
        Val::Float64(value) => value.to_string().into(),
        Val::Char(value) => value.to_string().into(),
        Val::String(text) | Val::Enum(text) => text.into(),
        Val::List(items) | Val::Tuple(items) => items.into_iter().map(to_json).collect(),
        Val::Record(fields) => {
            fields.into_iter().map(|(name, value)| (snake_case(&name), to_json(value))).collect()
        }
        Val::Flags(names) => names.into(),
        Val::Option(value) => value.map_or(Value::Null, |value| to_json(*value)),
        Val::Variant(name, value) => case(&name, value),
        Val::Result(Ok(value)) => case("ok", value),
        Val::Result(Err(value)) => case("err", value),
        _ => Value::Null,
    }
}
