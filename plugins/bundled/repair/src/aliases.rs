//! Gives tools and arguments their names, where the operator or the tool itself lists others for them.

use std::collections::BTreeMap;

use forgeguard_plugin::{Call, Turn, settings};
use forgeguard_syntax::schema::Schema;
use forgeguard_syntax::{Tools, fold};
use serde::Deserialize;
use serde_json::{Map, Value};

use super::Notes;

/// What models call the tools of Codex, Claude Code and opencode.
const FOR_CODING_AGENTS: &str = include_str!("aliases.json");

/// `[plugins.repair.settings]`.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct Settings {
    aliases: Vec<Alias>,
}

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields)]
struct Alias {
    /// The offered tool.
    tool: String,
    /// Other names for it.
    #[serde(default)]
    names: Vec<String>,
    /// Its arguments, by other names for them.
    #[serde(default)]
    arguments: BTreeMap<String, String>,
    /// The argument that is a shell command, so that a list of words is joined for it.
    command: Option<String>,
    /// Makes a text in that argument the input of this program, for a call under one of the other names.
    program: Option<String>,
}

impl Settings {
    pub(super) fn check(&self) -> Result<(), String> {
        self.aliases.iter().try_for_each(|alias| match alias {
            Alias { program: Some(_), command: None, tool, .. } => {
                Err(format!("the alias of `{tool}` has a `program` and no `command`"))
            }
            Alias { command: None, names, arguments, tool, .. }
                if names.is_empty() && arguments.is_empty() =>
            {
                Err(format!("the alias of `{tool}` needs `names` or `arguments`"))
            }
            _ => Ok(()),
        })
    }
}

/// `None` if there is nothing to rename. An alias beside its own name is left for the model.
pub(super) fn renamed(
    call: &Call,
    tools: &Tools<'_>,
    turn: &Turn,
    notes: &mut Notes,
) -> Option<Call> {
    let problems = turn.check(call);
    let is_offered = tools.is_offered(&call.name);
    let own = turn
        .tool(&call.name)
        .and_then(|mut tool| serde_json::from_value(tool.meta.remove("aliases")?).ok());
    if problems.iter().any(|problem| problem.code == "malformed-arguments")
        || problems.is_empty() && own.is_none()
    {
        return None;
    }
    let mut all = settings::<Settings>().unwrap_or_default().aliases;
    all.extend(own.map(|arguments| Alias {
        tool: call.name.clone(),
        arguments,
        ..Alias::default()
    }));
    // A workflow's tools and a direct call are no coding agent's.
    if tools.facts().workflow.is_none() && tools.facts().attempt > 0 {
        all.extend(serde_json::from_str::<Vec<Alias>>(FOR_CODING_AGENTS).unwrap_or_default());
    }
    let is_meant = |alias: &&Alias| match is_offered {
        true => alias.tool == call.name && alias.program.is_none(),
        false => {
            tools.is_offered(&alias.tool)
                && alias.names.iter().any(|name| fold(name) == fold(&call.name))
        }
    };
    all.iter().filter(is_meant).find_map(|alias| alias.apply(call, tools, notes))
}

impl Alias {
    fn apply(&self, call: &Call, tools: &Tools<'_>, notes: &mut Notes) -> Option<Call> {
        let (mut renamed, noted) = (call.clone(), notes.len());
        let written = forgeguard_syntax::value::parse(&call.arguments);
        let mut arguments = match (written, self.program.as_ref().and(self.command.as_ref())) {
            (Some(Value::Object(arguments)), _) => arguments,
            // The input of a program may come bare.
            (Some(Value::String(input)), Some(command)) => {
                Map::from_iter([(command.clone(), input.into())])
            }
            _ => return None,
        };
        if call.name != self.tool {
            notes.push(("name", format!("the name `{}` to `{}`", call.name, self.tool)));
            renamed.name.clone_from(&self.tool);
        }
        let schema = tools.schema(&self.tool);
        let declares = |key: &str| Schema::new(&schema).property_names().any(|name| name == key);
        for (alias, name) in
            self.arguments.iter().filter(|(alias, name)| !declares(alias) && declares(name))
        {
            if !arguments.contains_key(name)
                && let Some(value) = arguments.shift_remove(alias)
            {
                arguments.insert(name.clone(), value);
                notes.push(("arguments", format!("the key `{alias}` to `{name}`")));
            }
        }
        let is_text = |name: &&String| Schema::new(&schema).property(name).names("string");
        let value = self.command.as_ref().filter(is_text).and_then(|name| arguments.get_mut(name));
        match value.and_then(|value| Some((self.shell_command(value)?, value))) {
            Some((command, value)) => {
                *value = command.into();
                notes.push(("arguments", "a shell command made of its parts".into()));
            }
            // A later repair could find the program's input, and would make a command of it.
            None if self.program.is_some() => {
                notes.truncate(noted);
                return None;
            }
            None => {}
        }
        renamed.arguments = Value::Object(arguments).to_string();
        (notes.len() > noted).then_some(renamed)
    }

    /// The model's text stays text: words are quoted, and no line of an input can end it.
    fn shell_command(&self, value: &Value) -> Option<String> {
        let words = || value.as_array()?.iter().map(Value::as_str).collect::<Option<Vec<_>>>();
        let Some(program) = &self.program else {
            // A lone item may be a whole command as well as one word.
            return shlex::try_join(words().filter(|words| words.len() > 1)?).ok();
        };
        let input = match words().as_deref() {
            Some([input]) => *input,
            Some([first, input]) if first == program => *input,
            _ => value.as_str()?,
        };
        let mut end = "EOF".to_owned();
        while input.lines().any(|line| line == end) {
            end.push('_');
        }
        Some(format!("{program} <<'{end}'\n{}\n{end}", input.trim_end_matches('\n')))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_shipped_aliases_are_sound() {
        let aliases: Vec<Alias> = serde_json::from_str(FOR_CODING_AGENTS).unwrap();
        assert_eq!(Settings { aliases }.check(), Ok(()));
    }
}
