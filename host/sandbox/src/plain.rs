//! A component that knows nothing of our interface. Each function that it exports is a tool.

mod docs;
mod schema;
mod values;

use std::path::Path;

use forgeguard_core::{About, Call, Need, Output, Role, ToolSpec};
use serde_json::{Value, json};
use wasmtime::Store;
use wasmtime::component::types::{ComponentFunc, ComponentItem};
use wasmtime::component::{Component, ComponentExportIndex, Instance, Val};

pub(crate) use self::docs::Docs;
use self::values::{from_json, to_json};
use crate::state::State;
use crate::{LoadError, Origin};

/// More would only crowd a model's context.
const MAX_FUNCTIONS: usize = 128;

struct Function {
    spec: ToolSpec,
    signature: ComponentFunc,
    index: ComponentExportIndex,
}

pub(crate) struct PlainTools {
    functions: Vec<Function>,
}

/// WIT's names have hyphens, which models and Python do not expect.
fn snake_case(name: &str) -> String {
    name.replace('-', "_")
}

/// The `c` of `a:b/c@1.0.0`.
fn short_name(interface: &str) -> &str {
    interface.split('@').next().and_then(|name| name.rsplit('/').next()).unwrap_or(interface)
}

/// WASI's entry points, and what componentize-py uses while it builds.
fn is_runtimes_own(interface: &str) -> bool {
    interface.starts_with("wasi:") || interface == "exports"
}

impl PlainTools {
    /// A function whose types have no form in JSON, such as a resource, is left out.
    pub(crate) fn of(component: &Component, docs: &Docs) -> Result<Self, LoadError> {
        let (engine, mut found) = (component.engine(), Vec::new());
        for (name, export) in component.component_type().exports(engine) {
            match export.ty {
                ComponentItem::ComponentFunc(signature) => {
                    found.push((None, name.to_owned(), signature))
                }
                ComponentItem::ComponentInstance(interface) if !is_runtimes_own(name) => {
                    for (function, export) in interface.exports(engine) {
                        if let ComponentItem::ComponentFunc(signature) = export.ty {
                            found.push((Some(name.to_owned()), function.to_owned(), signature));
                        }
                    }
                }
                _ => {}
            }
        }
        // A resource's functions have their kind in brackets.
        found.retain(|(_, name, signature)| !name.starts_with('[') && !signature.async_());
        if found.len() > MAX_FUNCTIONS {
            return Err(LoadError::Mismatch(format!(
                "it exports more than {MAX_FUNCTIONS} functions"
            )));
        }
        let function = |(interface, name, signature): &(Option<String>, String, ComponentFunc)| {
            let outer = interface
                .as_ref()
                .and_then(|interface| component.get_export_index(None, interface));
            let interface = interface.as_deref().map(short_name);
            let is_shared = found.iter().filter(|(_, other, _)| other == name).count() > 1;
            let spec = ToolSpec {
                name: snake_case(
                    &interface
                        .filter(|_| is_shared)
                        .map_or(name.clone(), |interface| format!("{interface}_{name}")),
                ),
                description: docs
                    .of_function(interface, name)
                    .unwrap_or_else(|| name.replace('-', " ")),
                parameters: schema::of_function(signature)?.to_string(),
                meta: "{}".into(),
            };
            Some(Function {
                spec,
                signature: signature.clone(),
                index: component.get_export_index(outer.as_ref(), name)?,
            })
        };
        let functions: Vec<_> = found.iter().filter_map(function).collect();
        functions
            .iter()
            .try_for_each(|function| function.spec.check_name())
            .map_err(|cause| LoadError::Mismatch(cause.into()))?;
        if functions.is_empty() { Err(LoadError::NotAPlugin) } else { Ok(Self { functions }) }
    }

    pub(crate) fn specs(&self) -> Vec<ToolSpec> {
        self.functions.iter().map(|function| function.spec.clone()).collect()
    }

    pub(crate) async fn run(
        &self,
        call: &Call,
        store: &mut Store<State>,
        instance: Instance,
    ) -> wasmtime::Result<Output> {
        let missing = || wasmtime::format_err!("it has no such function");
        let function = self
            .functions
            .iter()
            .find(|function| function.spec.name == call.name)
            .ok_or_else(missing)?;
        let given: Value = serde_json::from_str(&call.arguments)?;
        let mut arguments = Vec::new();
        for (name, kind) in function.signature.params() {
            let name = snake_case(name);
            match from_json(&given[&name], &kind) {
                Some(argument) => arguments.push(argument),
                None => {
                    return Ok(Output::error(
                        "invalid",
                        format!("`{name}` does not fit its type."),
                    )
                    .without_effect());
                }
            }
        }
        let mut results = vec![Val::Bool(false); function.signature.results().len()];
        let exported = instance.get_func(&mut *store, function.index).ok_or_else(missing)?;
        exported.call_async(store, &arguments, &mut results).await?;
        Ok(match results.pop() {
            Some(Val::Result(Ok(value))) => output(value.map(|value| *value), "ok"),
            Some(Val::Result(Err(value))) => {
                Output::error("failed", output(value.map(|value| *value), "It has failed.").content)
            }
            value => output(value, "ok"),
        })
    }
}

fn output(value: Option<Val>, otherwise: &str) -> Output {
    match value.map(to_json) {
        None => Output::text(otherwise),
        Some(Value::String(text)) => Output::text(text),
        Some(value) => {
            let mut output = Output::text(value.to_string());
            output.structured = Some(value);
            output
        }
    }
}

/// It has its file's name, and needs what it imports.
pub(crate) fn about(
    component: &Component,
    origin: &Origin,
    docs: &Docs,
) -> Result<About, LoadError> {
    let Origin::File(path) = origin else { return Err(LoadError::NotAPlugin) };
    let shape = component.component_type();
    let imports = |package: &str| {
        shape.imports(component.engine()).any(|(name, _)| name.starts_with(package))
    };
    let needs = [("wasi:filesystem/", Need::Write), ("wasi:http/", Need::Net)];
    let needs: Vec<_> =
        needs.into_iter().filter_map(|(package, need)| imports(package).then_some(need)).collect();
    let about = json!({"name": name_of(path), "description": docs.summary(), "needs": needs});
    About::parse(&about.to_string(), vec![Role::Tool])
        .map_err(|cause| LoadError::Description(format!("its file's {cause}")))
}

/// The path may also be an address, which ends in a tag or a digest.
fn name_of(path: &Path) -> String {
    let file = path.file_name().unwrap_or_default().to_string_lossy().to_lowercase();
    let name = file.split([':', '@']).next().unwrap_or_default().trim_end_matches(".wasm");
    name.replace(|c: char| !c.is_ascii_alphanumeric() && c != '_', "-")
}
