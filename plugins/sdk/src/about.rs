//! What a plugin says about itself.

use serde::Serialize;

/// A plugin's description. [`about!`](crate::about!) fills it in from `Cargo.toml`.
#[derive(Debug, Clone, Default, Serialize)]
#[serde(rename_all = "kebab-case")]
#[must_use]
pub struct About {
    name: String,
    version: String,
    description: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    order: Option<i32>,
    markers: Vec<Marker>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    triggers: Vec<Trigger>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    refusals: Vec<String>,
    shield: bool,
    reads_prompted: bool,
    last_resort: bool,
    phase: Phase,
    runs_on: RunsOn,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    only_if: Vec<Condition>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    json_replies: bool,
    needs: Vec<Need>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    mentions: Vec<Mention>,
}

#[derive(Debug, Clone, Serialize)]
struct Mention {
    tool: Option<String>,
    argument: Option<String>,
    forbids: bool,
}

/// An [`About`] with the name, version and description of the calling crate.
#[macro_export]
macro_rules! about {
    () => {
        $crate::About::new(env!("CARGO_PKG_NAME"))
            .version(env!("CARGO_PKG_VERSION"))
            .description(env!("CARGO_PKG_DESCRIPTION"))
    };
}

impl About {
    /// `name` is up to 64 of `a-z`, `0-9`, `-` and `_`.
    pub fn new(name: impl Into<String>) -> Self {
        Self { name: name.into(), ..Self::default() }
    }

    /// Shown in the list of plugins.
    pub fn version(self, version: impl Into<String>) -> Self {
        Self { version: version.into(), ..self }
    }

    /// Shown in the list of plugins.
    pub fn description(self, description: impl Into<String>) -> Self {
        Self { description: description.into(), ..self }
    }

    /// Plugins of a role run from low to high. The default, 100, is ahead of the bundled ones.
    pub fn order(self, order: i32) -> Self {
        Self { order: Some(order), ..self }
    }

    /// A parser is called only for text that holds one of its markers.
    pub fn marker(mut self, marker: Marker) -> Self {
        if !self.markers.contains(&marker) {
            self.markers.push(marker);
        }
        self
    }

    /// A preparer is called only for a request that meets one of its triggers.
    pub fn trigger(mut self, trigger: Trigger) -> Self {
        self.triggers.push(trigger);
        self
    }

    /// Has a preparer called once the backend has refused a request with one of these phrases. It then runs last, and again
    /// for each retry.
    pub fn refusals<'a>(mut self, phrases: impl IntoIterator<Item = &'a str>) -> Self {
        self.refusals.extend(phrases.into_iter().map(str::to_owned));
        self
    }

    /// Lets a parser mark quotes and reasoning. If it fails on a reply, nothing is rescued.
    pub fn shield(self) -> Self {
        Self { shield: true, ..self }
    }

    /// Says that a parser reads the format which the nudges ask for, and so is needed even when
    /// rescue is off.
    pub fn reads_prompted(self) -> Self {
        Self { reads_prompted: true, ..self }
    }

    /// The parser runs after all others, and only if one of its markers stands outside the calls that they found.
    pub fn last_resort(self) -> Self {
        Self { last_resort: true, ..self }
    }

    /// When a validator runs.
    pub fn phase(self, phase: Phase) -> Self {
        Self { phase, ..self }
    }

    /// Which replies a validator sees.
    pub fn runs_on(self, runs_on: RunsOn) -> Self {
        Self { runs_on, ..self }
    }

    /// Shows a validator only the replies that meet one of these conditions, which spares the others a sandbox.
    pub fn only_if(mut self, conditions: impl IntoIterator<Item = Condition>) -> Self {
        self.only_if.extend(conditions);
        self
    }

    /// Also shows a validator a reply that fails the client's `response_format`, as the arguments of a call.
    pub fn json_replies(self) -> Self {
        Self { json_replies: true, ..self }
    }

    /// Has the host look for a tool or an argument that one of the operator's rules names. If there is
    /// none and the rule `forbids` something, the command does not start.
    pub fn mentions(mut self, tool: Option<&str>, argument: Option<&str>, forbids: bool) -> Self {
        let [tool, argument] = [tool, argument].map(|name| name.map(str::to_owned));
        self.mentions.push(Mention { tool, argument, forbids });
        self
    }

    /// Asks for a kind of access. The operator's grants of that kind then reach the plugin's tools.
    pub fn needs(mut self, need: Need) -> Self {
        self.needs.push(need);
        self
    }
}

/// A condition under which a preparer is worth calling.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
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

/// A condition under which a validator has something to judge.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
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
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum Need {
    /// Reading files.
    Read,
    /// Reading and writing them.
    Write,
    /// HTTP requests.
    Net,
    /// [`process`](crate::process), in the granted folders.
    Run,
    /// [`session`](crate::session).
    Session,
    /// [`catalog`](crate::catalog).
    Catalog,
    /// [`mcp`](crate::mcp).
    Mcp,
    /// [`tools`](crate::tools).
    Tools,
    /// [`Turn::messages`](crate::Turn::messages), in any role.
    Conversation,
}

/// Text that wakes a parser, and where it must stand. ASCII case is ignored.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum Marker {
    /// Anywhere.
    Anywhere(String),
    /// First on its line, after any blanks.
    LineStart(String),
    /// First in the reply, after any blanks.
    ReplyStart(String),
    /// Directly after an offered tool's name.
    AfterToolName(String),
}

/// When a validator runs. All repairs run before all checks.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum Phase {
    /// May rewrite calls.
    Repair,
    /// May only accept or reject.
    #[default]
    Check,
}

/// The replies that a validator sees.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum RunsOn {
    /// Those with a call that fails [`Turn::check`](crate::Turn::check).
    InvalidCalls,
    /// Those with a call.
    #[default]
    Calls,
    /// All replies to requests that offer tools. Their prose may already have been streamed.
    Replies,
    /// All chat replies, with or without tools. Nothing is streamed before the verdict.
    HeldReplies,
    /// The text or the reasoning so far, while the model writes. A problem stops the generation.
    PartialReplies,
    /// Those with a call to a tool that a preparer has added as `internal`.
    InternalCalls,
}
