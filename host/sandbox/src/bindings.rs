//! The generated bindings, and the one place where they turn into the guard loop's types.

use forgeguard_core as core;
use forgeguard_core::{Fault, Meta, SpanKind};

#[allow(missing_docs, unreachable_pub, reason = "generated")]
mod generated {
    wasmtime::component::bindgen!({
        path: "../../wit",
        inline: "
            package forge:host;
            world roles {
                include forge:plugin/base@0.1.0;
                include forge:plugin/capabilities@0.1.0;
                export forge:plugin/parser@0.1.0;
                export forge:plugin/validator@0.1.0;
                export forge:plugin/nudge@0.1.0;
                export forge:plugin/tool@0.1.0;
                export forge:plugin/filter@0.1.0;
                export forge:plugin/preparer@0.1.0;
            }
        ",
        world: "forge:host/roles",
        imports: {
            "forge:plugin/files": async,
            "forge:plugin/http": async,
            "forge:plugin/process": async,
            "forge:plugin/session": async,
            "forge:plugin/mcp": async,
            "forge:plugin/tools": async,
        },
        exports: { default: async },
    });
}

pub(crate) use generated::exports::forge::plugin::{
    about, filter, nudge, parser, preparer, tool, validator,
};
pub(crate) use generated::forge::plugin::{
    catalog, files, host, http, mcp, process, session, state, tools, types,
};

impl From<&core::Call> for types::Call {
    fn from(call: &core::Call) -> Self {
        let core::Call { id, name, arguments, meta } = call.clone();
        Self { id, name, arguments, meta }
    }
}

impl From<types::Call> for core::Call {
    fn from(types::Call { id, name, arguments, meta }: types::Call) -> Self {
        Self { id, name, arguments, meta }
    }
}

impl From<&core::ToolSpec> for types::ToolSpec {
    fn from(spec: &core::ToolSpec) -> Self {
        let core::ToolSpec { name, description, parameters, meta } = spec.clone();
        Self { name, description, parameters, meta }
    }
}

impl TryFrom<types::ToolSpec> for core::ToolSpec {
    type Error = Fault;

    fn try_from(
        types::ToolSpec { name, description, parameters, meta }: types::ToolSpec,
    ) -> Result<Self, Fault> {
        let spec = Self { name, description, parameters, meta };
        spec.check_name().map_err(nonsense)?;
        parse_meta(&spec.meta)?;
        serde_json::from_str::<Meta>(&spec.parameters)
            .map_err(|_| nonsense("`parameters` is not a JSON object"))?;
        Ok(spec)
    }
}

impl From<core::Output> for types::Output {
    fn from(core::Output { content, is_error, structured, meta, .. }: core::Output) -> Self {
        let structured = structured.map(|value| value.to_string());
        Self { content, is_error, structured, meta: serde_json::Value::Object(meta).to_string() }
    }
}

impl TryFrom<types::Output> for core::Output {
    type Error = Fault;

    fn try_from(
        types::Output { content, is_error, structured, meta }: types::Output,
    ) -> Result<Self, Fault> {
        let structured = structured.as_deref().map(serde_json::from_str).transpose();
        let mut output = Self::text(content);
        output.structured = structured.map_err(|_| nonsense("`structured` is not JSON"))?;
        (output.is_error, output.meta) = (is_error, parse_meta(&meta)?);
        Ok(output)
    }
}

impl From<core::Problem> for types::Problem {
    fn from(core::Problem { code, message, meta }: core::Problem) -> Self {
        Self { code, message, meta: serde_json::Value::Object(meta).to_string() }
    }
}

impl TryFrom<types::Problem> for core::Problem {
    type Error = Fault;

    fn try_from(types::Problem { code, message, meta }: types::Problem) -> Result<Self, Fault> {
        Ok(Self { code, message, meta: parse_meta(&meta)? })
    }
}

impl From<core::ParseInput<'_>> for parser::Input {
    fn from(input: core::ParseInput<'_>) -> Self {
        Self {
            text: input.text.to_owned(),
            start: u32::try_from(input.start).unwrap_or(u32::MAX),
            channel: input.channel.to_owned(),
            complete: input.complete,
            state: input.state.to_owned(),
        }
    }
}

impl TryFrom<parser::Span> for core::Span {
    type Error = Fault;

    fn try_from(span: parser::Span) -> Result<Self, Fault> {
        let kind = match (span.kind.as_str(), span.problem) {
            ("call", _) => SpanKind::Call(span.calls.into_iter().map(Into::into).collect()),
            ("attempt", Some(problem)) => SpanKind::BrokenCall(problem.try_into()?),
            ("attempt", None) => return Err(nonsense("an attempt has no problem")),
            ("reasoning", _) => {
                let meta = parse_meta(&span.meta)?;
                let bytes = |key| match meta.get(key).map(serde_json::Value::as_u64) {
                    None => Ok(0),
                    Some(Some(count)) => Ok(usize::try_from(count).unwrap_or(usize::MAX)),
                    Some(None) => Err(nonsense("`opener` or `closer` is not a count")),
                };
                SpanKind::Reasoning { opener: bytes("opener")?, closer: bytes("closer")? }
            }
            ("quoted", _) => SpanKind::Quoted,
            ("drop", _) => SpanKind::Drop,
            _ => return Err(nonsense("a span is of no known kind")),
        };
        Ok(Self {
            range: span.start as usize..span.end as usize,
            anchor: span.anchor as usize,
            kind,
        })
    }
}

impl TryFrom<parser::Parsed> for core::ParserOutput {
    type Error = Fault;

    fn try_from(parsed: parser::Parsed) -> Result<Self, Fault> {
        let spans = convert_all(parsed.spans)?;
        Ok(Self { spans, hold_from: parsed.hold_from as usize, state: parsed.state })
    }
}

impl TryFrom<validator::Verdict> for core::Verdict {
    type Error = Fault;

    fn try_from(verdict: validator::Verdict) -> Result<Self, Fault> {
        Ok(match verdict {
            validator::Verdict::Accept => Self::Accept,
            validator::Verdict::Rewrite(calls) => {
                Self::Rewrite(calls.into_iter().map(Into::into).collect())
            }
            validator::Verdict::Reject(problems) => Self::Reject(convert_all(problems)?),
        })
    }
}

pub(crate) fn convert_all<T, U: TryFrom<T>>(items: Vec<T>) -> Result<Vec<U>, U::Error> {
    items.into_iter().map(U::try_from).collect()
}

fn parse_meta(json: &str) -> Result<Meta, Fault> {
    if json.is_empty() {
        return Ok(Meta::new());
    }
    serde_json::from_str(json).map_err(|_| nonsense("`meta` is not a JSON object"))
}

fn nonsense(cause: &str) -> Fault {
    Fault::Nonsense(cause.to_owned())
}
