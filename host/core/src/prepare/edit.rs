//! The edits that a preparer returns. `wit/plugin.wit` documents each of them for authors.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use serde::Deserialize;
use serde_json::Value;

use crate::{
    Call, Conversation, Message, Meta, Request, SIGNED_REASONING, Source, ToolSet, ToolSpec,
};

/// These decide the form of the answer or who gives it, or have edits of their own.
const RESERVED_PARAMETERS: [&str; 7] =
    ["functions", "messages", "model", "n", "stream", "stream_options", "tools"];

#[derive(Deserialize)]
#[serde(rename_all = "kebab-case", rename_all_fields = "kebab-case", deny_unknown_fields)]
enum Edit {
    ReplaceMessage {
        index: usize,
        text: Option<String>,
        source: Option<Source>,
        calls: Option<Vec<Call>>,
        call_id: Option<String>,
        #[serde(default)]
        drop_reasoning: bool,
    },
    DropMessage {
        index: usize,
    },
    MergeMessage {
        index: usize,
        into: usize,
    },
    AddMessage {
        before: Option<usize>,
        source: Source,
        text: String,
    },
    AddCalls {
        before: usize,
        calls: Vec<Call>,
    },
    ReplaceTool {
        name: String,
        description: Option<String>,
        parameters: Option<Meta>,
    },
    HideTool {
        name: String,
    },
    AddTool {
        name: String,
        description: String,
        parameters: Meta,
        #[serde(default)]
        meta: Meta,
    },
    SetParameter {
        name: String,
        value: Value,
    },
}

/// One preparer's edits in progress. Messages keep their indices until all of the edits are made.
struct Editor<'a> {
    prepared: &'a mut Request,
    checked: &'a mut Request,
    dropped: HashSet<usize>,
    /// New messages, by the index that they go before.
    added: BTreeMap<usize, Vec<Message>>,
    /// The tools, once one of them has been edited.
    tools: Option<Vec<ToolSpec>>,
}

/// Makes the edits in `json` to `prepared`, and returns their number. `checked` is the client's request.
pub(super) fn apply(
    json: &str,
    prepared: &mut Request,
    checked: &mut Request,
) -> Result<usize, String> {
    let edits: Vec<Edit> = serde_json::from_str(json).map_err(|error| error.to_string())?;
    let (count, (dropped, added, tools)) = (edits.len(), Default::default());
    let mut editor = Editor { prepared, checked, dropped, added, tools };
    edits.into_iter().try_for_each(|edit| editor.apply(edit))?;
    editor.finish();
    Ok(count)
}

impl Editor<'_> {
    fn apply(&mut self, edit: Edit) -> Result<(), String> {
        match edit {
            Edit::ReplaceMessage { index, text, source, calls, call_id, drop_reasoning } => {
                self.edit_message(index, |message| {
                    if drop_reasoning || source.is_some() {
                        message.reasoning.clear();
                        message.provider_data.remove(SIGNED_REASONING);
                    }
                    message.call_id = call_id.or(message.call_id.take());
                    if let Some(source) = source {
                        // The provider's data belongs to the role that the message had.
                        (message.source, message.provider_data) = (source, Meta::new());
                        message.call_id.take_if(|_| source != Source::Tool);
                    }
                    message.text = text.unwrap_or(std::mem::take(&mut message.text));
                    message.calls = calls.unwrap_or(std::mem::take(&mut message.calls));
                })?;
            }
            Edit::DropMessage { index } => drop(self.take_message(index)?),
            Edit::MergeMessage { index, into } => {
                let other = self.take_message(index)?;
                self.edit_message(into, |message| {
                    let texts = if index < into {
                        [&*other.text, &message.text]
                    } else {
                        [&*message.text, &other.text]
                    };
                    message.text = texts.join(if texts.contains(&"") { "" } else { "\n\n" });
                    message.reasoning.push_str(&other.reasoning);
                    message.attachments.extend(other.attachments);
                    message.calls.extend(other.calls);
                })?;
            }
            Edit::AddMessage { before, source, text } => {
                self.add_message(before, Message::new(source, text))?
            }
            Edit::AddCalls { before, calls } => {
                self.add_message(Some(before), Message::model("", calls))?
            }
            Edit::ReplaceTool { name, description, parameters } => {
                let parameters = parameters.map(|schema| Value::from(schema).to_string());
                for tool in self.tools_with(&name)?.iter_mut().filter(|tool| tool.name == name) {
                    description.as_ref().inspect(|text| tool.description.clone_from(text));
                    parameters.as_ref().inspect(|schema| tool.parameters.clone_from(schema));
                    // It is offered as a function from now on.
                    if tool.is("custom") {
                        tool.meta.clear();
                    }
                }
            }
            Edit::HideTool { name } if self.checked.facts.chosen_tools.contains(&name) => {
                return Err(format!(
                    "the tool `{name:.80}` cannot be hidden, since `tool_choice` names it"
                ));
            }
            Edit::HideTool { name } => self.tools_with(&name)?.retain(|tool| tool.name != name),
            Edit::AddTool { name, description, parameters, meta } => {
                let [parameters, meta] =
                    [parameters, meta].map(|json| Value::from(json).to_string());
                self.add_tool(ToolSpec { name, description, parameters, meta })?;
            }
            Edit::SetParameter { name, .. } if RESERVED_PARAMETERS.contains(&&*name) => {
                return Err(format!("a preparer may not set `{name}`"));
            }
            Edit::SetParameter { name, value: Value::Null } => {
                self.prepared.remove_parameter(&name)
            }
            Edit::SetParameter { name, value } => self.prepared.set_parameter(&name, value),
        }
        Ok(())
    }

    fn add_message(&mut self, before: Option<usize>, message: Message) -> Result<(), String> {
        let end = self.prepared.conversation.all().end;
        let before = Some(before.unwrap_or(end)).filter(|&index| index <= end);
        let before = before.ok_or("`before` lies past the end of the conversation")?;
        self.added.entry(before).or_default().push(message);
        Ok(())
    }

    fn edit_message(
        &mut self,
        index: usize,
        change: impl FnOnce(&mut Message),
    ) -> Result<(), String> {
        let message = self.prepared.conversation.lazy_messages_mut().get_mut(index);
        let message = message.filter(|_| !self.dropped.contains(&index));
        message
            .map(|message| message.edit(change))
            .ok_or_else(|| format!("there is no message {index}"))
    }

    fn take_message(&mut self, index: usize) -> Result<Message, String> {
        let mut taken = Message::default();
        self.edit_message(index, |message| taken = std::mem::take(message))?;
        self.dropped.insert(index);
        Ok(taken)
    }

    fn tools(&mut self) -> &mut Vec<ToolSpec> {
        self.tools.get_or_insert_with(|| self.prepared.tools.specs().cloned().collect())
    }

    /// The tools, if one of them has this name.
    fn tools_with(&mut self, name: &str) -> Result<&mut Vec<ToolSpec>, String> {
        let tools = Some(self.tools()).filter(|tools| tools.iter().any(|tool| tool.name == name));
        tools.ok_or_else(|| format!("there is no tool `{name:.80}`"))
    }

    fn add_tool(&mut self, tool: ToolSpec) -> Result<(), String> {
        tool.check_name()?;
        // No validator sees the replies to such a request, so the client would get calls to a tool that it lacks.
        if self.checked.tools.is_empty() {
            return Err("a tool cannot be added to a request that offers none".to_owned());
        }
        if self.checked.tools.get(&tool.name).is_some() || self.tools_with(&tool.name).is_ok() {
            return Err(format!("there is a tool `{}` already", tool.name));
        }
        if tool.answer_argument().is_some() || tool.is("internal") {
            self.checked.tools = Arc::new(self.checked.tools.with(tool.clone()));
        }
        self.tools().push(tool);
        Ok(())
    }

    fn finish(mut self) {
        if let Some(tools) = self.tools {
            self.prepared.tools = Arc::new(ToolSet::new(tools));
        }
        if self.dropped.is_empty() && self.added.is_empty() {
            return;
        }
        let old = self.prepared.conversation.lazy_messages();
        let new = (0..=old.len()).flat_map(|index| {
            let added = self.added.remove(&index).into_iter().flatten().map(Into::into);
            added.chain(old.get(index).filter(|_| !self.dropped.contains(&index)).cloned())
        });
        let new: Conversation = new.collect();
        self.prepared.conversation.set_messages(new);
    }
}
