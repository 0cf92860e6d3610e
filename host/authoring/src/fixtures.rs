//! Reads files of cases: a project's `fixtures.jsonl`, or captured replies.

mod captured;
mod running;

use std::fs;
use std::path::Path;

use forgeguard_core::{Call, Output, Reply, Request};
use forgeguard_llm::ClientRequest;
use forgeguard_llm::chat::check;
use forgeguard_tools::Error;
use serde::de::IgnoredAny;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

pub use self::captured::Captured;
use crate::Project;

const FORMAT_VERSION: u64 = 1;

/// The cases that test a plugin with no model.
pub struct Fixtures(pub Vec<Case>);

/// One input, and what must come of it.
pub struct Case {
    /// Names it in reports.
    pub id: String,
    input: Input,
    expect: Outcome,
}

enum Input {
    /// For the preparers.
    Request(Box<ClientRequest>),
    Reply(Reply, Request),
    Call(Call),
    Result(Call, Output),
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Written {
    id: String,
    message: Option<Value>,
    finish_reason: Option<String>,
    request: Option<Map<String, Value>>,
    call: Option<NamedCall>,
    output: Option<WrittenOutput>,
    expect: Outcome,
    /// These two are for the file's human readers.
    #[serde(default, rename = "kind")]
    _kind: IgnoredAny,
    #[serde(default, rename = "why")]
    _why: IgnoredAny,
}

#[derive(Clone, PartialEq, Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
struct NamedCall {
    name: String,
    arguments: Value,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct WrittenOutput {
    content: String,
    #[serde(default)]
    is_error: bool,
    structured: Option<Value>,
}

/// What came of a case, or what is to. `says` is a part of the nudge, the answer or the content.
#[derive(Clone, Default, PartialEq, Deserialize, Serialize)]
#[serde(default, deny_unknown_fields)]
struct Outcome {
    calls: Vec<NamedCall>,
    retry: bool,
    text: bool,
    content: Option<String>,
    is_error: bool,
    structured: Option<Value>,
    says: Option<String>,
    /// Members of the request that the backend is sent. A null stands for one that is left out.
    sent: Option<Map<String, Value>>,
}

impl Fixtures {
    /// A mistake in any case refuses them all.
    pub fn read(project: &Project) -> Result<Self, Error> {
        Self::of_file(&project.folder.join("fixtures.jsonl"))
    }

    /// The same for a file with no calls to tools in it.
    pub fn of_replies(path: &Path) -> Result<Self, Error> {
        let fixtures = Self::of_file(path)?;
        match fixtures.0.iter().find(|case| !matches!(case.input, Input::Reply(..))) {
            Some(case) => Err(Error::config(format_args!(
                "{}: case {:?} is no reply; `plugin test` runs it",
                path.display(),
                case.id
            ))),
            None => Ok(fixtures),
        }
    }

    fn of_file(path: &Path) -> Result<Self, Error> {
        let tools = path.with_file_name("tools.json");
        let tools = match tools.exists() {
            true => serde_json::from_str(&read(&tools)?)
                .map_err(|cause| wrong(&tools, cause.line(), cause))?,
            false => json!([]),
        };
        let text = read(path)?;
        // A stream, so that a long case may run over several lines.
        let mut values = serde_json::Deserializer::from_str(&text).into_iter();
        let mut cases = Vec::new();
        while let (after, Some(value)) = (values.byte_offset(), values.next()) {
            let value = value.map_err(|cause| wrong(path, cause.line(), cause))?;
            let line =
                || 1 + text[..text.len() - text[after..].trim_start().len()].matches('\n').count();
            cases.push(Case::read(value, &tools).map_err(|cause| wrong(path, line(), cause))?);
        }
        if cases.is_empty() {
            return Err(Error::config(format_args!("{} has no case", path.display())));
        }
        Ok(Self(cases))
    }
}

impl Case {
    fn read(mut value: Value, tools: &Value) -> Result<Self, String> {
        let version =
            value.as_object_mut().ok_or("a case must be a JSON object")?.remove("version");
        if let Some(version) = version.filter(|version| *version != FORMAT_VERSION) {
            return Err(format!("this forgeguard reads `version` {FORMAT_VERSION}, not {version}"));
        }
        let written: Written =
            serde_json::from_str(&value.to_string()).map_err(|error| without_position(&error))?;
        let expects = |keys: &[&str]| keys.iter().any(|key| value["expect"].get(key).is_some());
        let Outcome { calls, retry, text, .. } = &written.expect;
        let verdicts = [!calls.is_empty(), *retry, *text].map(u8::from).iter().sum::<u8>();
        let has_result = expects(&["content", "is_error", "structured"]);
        let input = match (&written.message, &written.call) {
            (None, None)
                if expects(&["sent"])
                    && verdicts == 0
                    && !has_result
                    && written.output.is_none() =>
            {
                read_request(tools, written.request.clone().unwrap_or_default())
                    .map(|client| Input::Request(client.into()))
            }
            _ if expects(&["sent"]) => Err("`sent` goes with a `request` alone".to_owned()),
            (Some(_), None) if verdicts != 1 || has_result => {
                Err("for a `message`, expect one of `calls`, `retry` and `text`".to_owned())
            }
            (None, Some(_)) if verdicts != 0 || !(has_result || expects(&["says"])) => {
                Err("for a `call`, expect `content`, `says`, `is_error` or `structured`".to_owned())
            }
            (Some(message), None) => written.reply(message, tools),
            (None, Some(call)) => written.call(call),
            _ => Err("a case has either a `message` or a `call`, or it expects what is `sent`"
                .to_owned()),
        }?;
        Ok(Self { id: written.id, input, expect: written.expect })
    }
}

impl Written {
    fn reply(&self, message: &Value, tools: &Value) -> Result<Input, String> {
        if self.output.is_some() {
            return Err("`output` goes with a `call`".into());
        }
        let finish_reason = self.finish_reason.as_deref().unwrap_or("stop");
        let reply = check::read_reply(&json!({"message": message, "finish_reason": finish_reason}));
        let reply = reply.map_err(|error| error.message().to_owned())?;
        // Unless the case says what the user asked, an attachment tells validators that the model has seen more than they can.
        let unknown = json!([{"type": "text", "text": "Go ahead."}, {"type": "file", "file": {}}]);
        let mut request = self.request.clone().unwrap_or_default();
        request.entry("messages").or_insert(json!([{"role": "user", "content": unknown}]));
        Ok(Input::Reply(reply, read_request(tools, request)?.request))
    }

    fn call(&self, NamedCall { name, arguments }: &NamedCall) -> Result<Input, String> {
        if self.request.is_some() || self.finish_reason.is_some() {
            return Err("`request` and `finish_reason` go with a `message`".into());
        }
        let call = Call { name: name.clone(), arguments: arguments.to_string(), ..Call::default() };
        let Some(written) = &self.output else {
            return Ok(Input::Call(call));
        };
        let mut output = Output::text(&written.content);
        output.is_error = written.is_error;
        output.structured.clone_from(&written.structured);
        Ok(Input::Result(call, output))
    }
}

fn read_request(tools: &Value, members: Map<String, Value>) -> Result<ClientRequest, String> {
    let mut request =
        json!({"tools": tools, "messages": [{"role": "user", "content": "Go ahead."}]});
    members.into_iter().for_each(|(key, value)| request[key] = value);
    ClientRequest::from_json(&request).map_err(|error| error.message().to_owned())
}

fn read(path: &Path) -> Result<String, Error> {
    let text = fs::read_to_string(path)
        .map_err(|cause| Error::config(format_args!("cannot read {}: {cause}", path.display())))?;
    Ok(text.trim_start_matches('\u{feff}').to_owned())
}

fn wrong(path: &Path, line: usize, cause: impl std::fmt::Display) -> Error {
    Error::config(format_args!("{}:{line}: {cause}", path.display()))
}

/// The position would be one in the case as it was written out again.
fn without_position(error: &serde_json::Error) -> String {
    let position = format!(" at line {} column {}", error.line(), error.column());
    error.to_string().trim_end_matches(&position).to_owned()
}
