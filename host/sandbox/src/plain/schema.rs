//! The JSON Schema of a WIT type. `values.rs` converts what it describes.

use serde_json::{Map, Value, json};
use wasmtime::component::Type;
use wasmtime::component::types::ComponentFunc;

use super::snake_case;

/// Of its parameters. `None` if a parameter or the result has no form in JSON.
pub(super) fn of_function(signature: &ComponentFunc) -> Option<Value> {
    signature.results().try_for_each(|kind| of(&kind).map(drop))?;
    object(signature.params())
}

/// An option may be left out.
fn object<'a>(members: impl Iterator<Item = (&'a str, Type)>) -> Option<Value> {
    let (mut properties, mut required) = (Map::new(), Vec::new());
    for (name, kind) in members {
        properties.insert(snake_case(name), of(&kind)?);
        required.extend((!matches!(kind, Type::Option(_))).then(|| snake_case(name)));
    }
    Some(
        json!({"type": "object", "properties": properties, "required": required, "additionalProperties": false}),
    )
}

/// A case is its name, or an object with its value under its name.
fn cases<'a>(cases: impl Iterator<Item = (&'a str, Option<Type>)>) -> Option<Value> {
    let case = |(name, kind): (&str, Option<Type>)| match kind {
        None => Some(json!({"enum": [name]})),
        Some(kind) => Some(
            json!({"type": "object", "properties": {name: of(&kind)?}, "required": [name], "additionalProperties": false}),
        ),
    };
    Some(json!({"anyOf": cases.map(case).collect::<Option<Vec<_>>>()?}))
}

fn of(kind: &Type) -> Option<Value> {
    let integer =
        |least: i64, most: u64| json!({"type": "integer", "minimum": least, "maximum": most});
    Some(match kind {
        Type::Bool => json!({"type": "boolean"}),
        Type::S8 => integer(i8::MIN.into(), i8::MAX as u64),
        Type::U8 => integer(0, u8::MAX.into()),
        Type::S16 => integer(i16::MIN.into(), i16::MAX as u64),
        Type::U16 => integer(0, u16::MAX.into()),
        // The larger bounds would only cost tokens.
        Type::S32 | Type::S64 => json!({"type": "integer"}),
        Type::U32 | Type::U64 => json!({"type": "integer", "minimum": 0}),
        Type::Float32 | Type::Float64 => json!({"type": "number"}),
        Type::Char => json!({"type": "string", "minLength": 1, "maxLength": 1}),
        Type::String => json!({"type": "string"}),
        Type::List(list) => json!({"type": "array", "items": of(&list.ty())?}),
        Type::Tuple(tuple) => {
            let items = tuple.types().map(|kind| of(&kind)).collect::<Option<Vec<_>>>()?;
            json!({"type": "array", "minItems": items.len(), "maxItems": items.len(), "prefixItems": items})
        }
        Type::Record(record) => object(record.fields().map(|field| (field.name, field.ty)))?,
        Type::Enum(names) => json!({"type": "string", "enum": names.names().collect::<Vec<_>>()}),
        Type::Flags(flags) => {
            json!({"type": "array", "items": {"type": "string", "enum": flags.names().collect::<Vec<_>>()}})
        }
        Type::Option(option) => json!({"anyOf": [of(&option.ty())?, {"type": "null"}]}),
        Type::Variant(variant) => cases(variant.cases().map(|case| (case.name, case.ty)))?,
        Type::Result(result) => cases([("ok", result.ok()), ("err", result.err())].into_iter())?,
        _ => return None,
    })
}
