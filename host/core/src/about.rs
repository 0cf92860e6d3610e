//! What a plugin says about itself. `wit/plugin.wit` documents each key for authors.

use serde::{Deserialize, Serialize};

use crate::Marker;

const MAX_NAME_BYTES: usize = 64;
const MAX_MARKERS: usize = 128;
/// Each may cost a pass over the conversation.
const MAX_TRIGGERS: usize = 16;
const MAX_REFUSALS: usize = 128;

/// One of the interfaces that a plugin may export.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Role {
    /// Finds calls in text.
    Parser,
    /// Repairs or judges calls.
    Validator,
    /// Writes what the model reads.
    Nudge,
    /// Offers and runs tools.
    Tool,
    /// Changes tool results.
    Filter,
    /// Changes a request before the backend gets it.
    Preparer,
}

impl Role {
    /// Every role.
    pub const ALL: [Self; 6] =
        [Self::Parser, Self::Validator, Self::Nudge, Self::Tool, Self::Filter, Self::Preparer];

    /// The name of the role's WIT interface.
    pub fn name(self) -> &'static str {
        match self {
            Self::Parser => "parser",
            Self::Validator => "validator",
            Self::Nudge => "nudge",
            Self::Tool => "tool",
            Self::Filter => "filter",
            Self::Preparer => "preparer",
        }
    }
}

/// When a validator runs. Checks come last, so nothing can change a call after they passed it.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Deserialize, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Phase {
    /// May rewrite calls.
    Repair,
    /// May only accept or reject.
    #[default]
    Check,
}

/// The replies that a validator wants to see.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum RunsOn {
    /// Those with a call that fails its schema.
    InvalidCalls,
    /// Those with a call.
    #[default]
    Calls,
    /// All replies to requests that offer tools, perhaps after their prose was streamed.
    Replies,
    /// All replies, before the client sees any of them.
    HeldReplies,
    /// The text and the reasoning of a reply that is still being written.
    PartialReplies,
    /// Those with a call to a tool that a preparer has added as `internal`.
    InternalCalls,
}

/// A condition under which a preparer is worth calling.
#[derive(Debug, Clone, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Trigger {
    /// Every request.
    Always,
    /// The request offers some tool.
    Tools,
    /// It offers the tool with this name.
    Tool(String),
    /// It has this parameter.
    Parameter(String),
    /// One of its messages holds this text. ASCII case is ignored.
    Text(String),
    /// Its first message is a system message that begins with this text.
    SystemStart(String),
    /// Its `tool_choice` names tools.
    ChosenTools,
    /// Its tools and opening system messages take more than half of a known context.
    Crowded,
    /// The backend has this quirk.
    Quirk(String),
    /// Each of these holds.
    All(Vec<Trigger>),
}

impl Trigger {
    fn conditions(&self) -> usize {
        match self {
            Self::All(each) => each.iter().map(Self::conditions).sum::<usize>().max(1),
            _ => 1,
        }
    }
}

/// A condition under which a validator has something to judge.
#[derive(Debug, Clone, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Condition {
    /// The reply makes no call, and its text has at most this many bytes between the blanks around it.
    ShortText(u32),
    /// It makes no call, and the operator or the workflow wants one.
    UnwantedText,
    /// It makes a call.
    Calls,
    /// It makes more than one.
    SeveralCalls,
    /// One of its calls fails its schema.
    InvalidCalls,
    /// The JSON of some call's arguments holds this text.
    InArguments(String),
    /// One of its calls was also made in one of this many latest steps.
    RepeatsWithin(u8),
    /// Something other than the model may have ended it.
    CutOff,
    /// The request's `tool_choice` is not a plain `auto`.
    ToolChoice,
    /// Its caller has `allowed_tools`.
    AllowedTools,
    /// It is a step of a workflow.
    Workflow,
}

/// A kind of access that a plugin must declare before it can have it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Need {
    /// Reading files.
    Read,
    /// Reading and writing them.
    Write,
    /// HTTP requests.
    Net,
    /// Shell commands, in the granted folders.
    Run,
    /// The plan, the user and the context.
    Session,
    /// The list of plugins that could be installed.
    Catalog,
    /// The resources of MCP servers.
    Mcp,
    /// Calls to other tools.
    Tools,
    /// The messages of the conversation. Unlike the others, this need holds in every role.
    Conversation,
}

impl Need {
    /// Whether a plugin with these `needs` has this one. Running takes in writing, and writing reading.
    pub fn is_among(self, needs: &[Self]) -> bool {
        needs.contains(&self)
            || self == Self::Read && Self::Write.is_among(needs)
            || self == Self::Write && needs.contains(&Self::Run)
    }

    /// Whether it is met by whoever the tools work for, and not by a grant on the tool's machine.
    pub fn is_served_by_caller(self) -> bool {
        matches!(self, Self::Session | Self::Catalog | Self::Mcp | Self::Tools | Self::Conversation)
    }

    /// The word for it in a description, a flag and a config key.
    pub fn name(self) -> &'static str {
        match self {
            Self::Read => "read",
            Self::Write => "write",
            Self::Net => "net",
            Self::Run => "run",
            Self::Session => "session",
            Self::Catalog => "catalog",
            Self::Mcp => "mcp",
            Self::Tools => "tools",
            Self::Conversation => "conversation",
        }
    }
}

/// A tool or an argument that a rule in a plugin's settings names, so that the host can report a misspelt one.
#[derive(Debug, Clone, PartialEq, Eq, Deserialize)]
pub struct RuleTarget {
    /// `None` stands for any tool.
    pub tool: Option<String>,
    /// `None` if the rule is about the tool as a whole.
    pub argument: Option<String>,
    /// Whether the rule forbids something, and so must not be left without effect.
    #[serde(default)]
    pub forbids: bool,
}

/// A plugin's description of itself.
#[derive(Debug, Clone, Deserialize)]
#[serde(rename_all = "kebab-case", deny_unknown_fields)]
pub struct About {
    /// Identifies the plugin in the config and in logs.
    pub name: String,
    /// The author's version.
    #[serde(default)]
    pub version: String,
    /// What it does, in a line.
    #[serde(default)]
    pub description: String,
    /// Plugins of a role run from low to high.
    #[serde(default = "default_order")]
    pub order: i32,
    /// When a parser is worth calling.
    #[serde(default)]
    pub markers: Vec<Marker>,
    /// When a preparer is worth calling.
    #[serde(default)]
    pub triggers: Vec<Trigger>,
    /// Phrases of the backend's refusals that a preparer can avoid, in lower case.
    #[serde(default)]
    pub refusals: Vec<String>,
    /// Whether a parser marks quotes or reasoning.
    #[serde(default)]
    pub shield: bool,
    /// Whether a parser reads the format that the nudges ask for.
    #[serde(default)]
    pub reads_prompted: bool,
    /// Whether a parser only gets to read what no other has found a call in.
    #[serde(default)]
    pub last_resort: bool,
    /// When a validator runs.
    #[serde(default)]
    pub phase: Phase,
    /// What a validator sees.
    #[serde(default)]
    pub runs_on: RunsOn,
    /// If there are any, a validator is shown only the replies that meet one of them.
    #[serde(default)]
    pub only_if: Vec<Condition>,
    /// Whether a validator is also shown a reply that is meant to be JSON, as the arguments of a call.
    #[serde(default)]
    pub json_replies: bool,
    /// The tools and arguments that its settings name.
    #[serde(default)]
    pub mentions: Vec<RuleTarget>,
    /// The kinds of access that it asks for.
    #[serde(default)]
    pub needs: Vec<Need>,
    /// Taken from the exports, not from the description.
    #[serde(skip)]
    pub roles: Vec<Role>,
}

/// Ahead of the bundled plugins, so that a drop-in wins a tie and its nudges are used.
fn default_order() -> i32 {
    100
}

impl About {
    /// Reads the description of a plugin that exports `roles`, or says what is wrong with it.
    pub fn parse(json: &str, roles: Vec<Role>) -> Result<Self, String> {
        let about: Self = serde_json::from_str(json).map_err(|error| error.to_string())?;
        let allowed = |byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-' | b'_');
        if !(1..=MAX_NAME_BYTES).contains(&about.name.len()) || !about.name.bytes().all(allowed) {
            return Err(format!("`name` must be 1 to {MAX_NAME_BYTES} of a-z, 0-9, `-` and `_`"));
        }
        if roles.contains(&Role::Parser) && !(1..=MAX_MARKERS).contains(&about.markers.len()) {
            return Err(format!("a parser needs 1 to {MAX_MARKERS} `markers`"));
        }
        let triggers: usize = about.triggers.iter().map(Trigger::conditions).sum();
        let is_idle = triggers == 0 && about.refusals.is_empty();
        if roles.contains(&Role::Preparer) && (is_idle || triggers > MAX_TRIGGERS) {
            return Err(format!("a preparer needs 1 to {MAX_TRIGGERS} `triggers`"));
        }
        if about.only_if.len() > MAX_TRIGGERS {
            return Err(format!("`only-if` may hold up to {MAX_TRIGGERS} conditions"));
        }
        if about.refusals.len() > MAX_REFUSALS
            || about.refusals.iter().any(|phrase| phrase.trim().is_empty())
        {
            return Err(format!(
                "`refusals` may hold up to {MAX_REFUSALS} phrases, and no blank one"
            ));
        }
        let refusals = about.refusals.iter().map(|phrase| phrase.to_lowercase()).collect();
        about.markers.iter().try_for_each(Marker::check)?;
        Ok(Self { roles, refusals, ..about })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_wrong_description_is_refused_with_its_cause() {
        for (json, cause) in [
            (r#"{"name": "Has Space"}"#, "`name` must be"),
            (r#"{"name": "p"}"#, "needs 1 to 128 `markers`"),
            (r#"{"name": "p", "markers": [{"anywhere": ""}]}"#, "a marker must be"),
            (r#"{"name": "p", "marker": []}"#, "unknown field `marker`"),
            ("hello", "expected value"),
        ] {
            let error = About::parse(json, vec![Role::Parser]).unwrap_err();
            assert!(error.contains(cause), "{json}: {error}");
        }
    }

    #[test]
    fn a_name_and_the_markers_may_be_just_so_large() {
        let fits = |name: usize, markers: usize, marker: usize| {
            let markers = vec![serde_json::json!({"anywhere": "m".repeat(marker)}); markers];
            let about = serde_json::json!({"name": "n".repeat(name), "markers": markers});
            About::parse(&about.to_string(), vec![Role::Parser]).is_ok()
        };
        assert!(fits(64, 128, 128));
        assert_eq!([fits(65, 1, 1), fits(1, 129, 1), fits(1, 1, 129)], [false; 3]);
    }
}
