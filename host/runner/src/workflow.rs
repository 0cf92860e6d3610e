//! A kind of task: the prompt, the tools, the rules and the budgets.

mod check;
mod settings;
mod template;

use std::collections::BTreeMap;
use std::path::Path;

use forgeguard_core::{Meta, Prerequisite, WorkflowRules};
use forgeguard_tools::{Error, SourceFile, Tool, from_table};
use serde::Deserialize;
use serde_json::Value;

pub(crate) use self::check::{Plan, VERIFYING_TOOL, check_rules};
pub use self::settings::{Compaction, Context, Recovery};

/// A kind of task. `docs/workflows.md` explains each setting, under the same name.
#[derive(Debug, Clone)]
#[must_use]
pub struct Workflow {
    system: String,
    tools: Vec<String>,
    native_tools: Vec<Tool>,
    rules: WorkflowRules,
    vars: BTreeMap<String, String>,
    pub(crate) verify: Option<Verify>,
    pub(crate) max_iterations: u32,
    pub(crate) max_tool_errors: u32,
    pub(crate) sampling: Meta,
    pub(crate) context: Context,
    pub(crate) recovery: Recovery,
    source: SourceFile,
}

/// The command that must pass before a run may finish.
#[derive(Debug, Clone)]
pub(crate) struct Verify {
    pub(crate) command: String,
    /// False for a file's, which may have come with a clone.
    pub(crate) is_approved: bool,
}

/// The file.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Written {
    system: String,
    tools: Vec<String>,
    required_steps: Vec<String>,
    terminal_tool: Option<Names>,
    prerequisites: BTreeMap<String, Vec<Prerequisite>>,
    vars: BTreeMap<String, String>,
    verify: Option<String>,
    max_iterations: Option<u32>,
    max_tool_errors: Option<u32>,
    sampling: toml::Table,
    context: Context,
    recovery: Recovery,
}

#[derive(Deserialize)]
#[serde(untagged, expecting = "expected a tool's name or a list of them")]
enum Names {
    One(String),
    Several(Vec<String>),
}

impl Workflow {
    /// One with this system prompt, in which `{name}` is a variable, and no tools yet.
    pub fn new(system: impl Into<String>) -> Self {
        Self::of(Written { system: system.into(), ..Written::default() }, SourceFile::default())
    }

    /// Reads a workflow file. Its tools are checked when it runs, so native ones can be added first.
    pub fn from_file(path: impl AsRef<Path>) -> Result<Self, Error> {
        let source = SourceFile::read(path.as_ref())?;
        let written: Written = source.parse()?;
        if written.system.trim().is_empty() && written.tools.is_empty() {
            return Err(source
                .error_at(&[], "a workflow needs `system` or `tools`, and this file has neither"));
        }
        Ok(Self::of(written, source))
    }

    /// One with the keys of a workflow file.
    #[doc(hidden)]
    pub fn from_table(table: toml::Table) -> Result<Self, Error> {
        let mut workflow = Self::of(from_table(table)?, SourceFile::default());
        workflow.verify.iter_mut().for_each(|verify| verify.is_approved = true);
        workflow.check_settings().map(|()| workflow)
    }

    fn of(written: Written, source: SourceFile) -> Self {
        let Written {
            system, tools, required_steps, prerequisites, vars, context, recovery, ..
        } = written;
        let terminal_tools = match written.terminal_tool {
            Some(Names::Several(names)) => names,
            Some(Names::One(name)) => vec![name],
            None => Vec::new(),
        };
        Self {
            system,
            tools,
            native_tools: Vec::new(),
            rules: WorkflowRules { required_steps, terminal_tools, prerequisites },
            vars,
            verify: written.verify.map(|command| Verify { command, is_approved: false }),
            max_iterations: written.max_iterations.unwrap_or(30),
            max_tool_errors: written.max_tool_errors.unwrap_or(2),
            sampling: written
                .sampling
                .into_iter()
                .map(|(key, value)| (key, serde_json::json!(value)))
                .collect(),
            context,
            recovery,
            source,
        }
    }

    /// Offers a plugin's tool.
    pub fn tool(mut self, name: &str) -> Self {
        if !self.tools.iter().any(|offered| offered == name) {
            self.tools.push(name.to_owned());
        }
        self
    }

    /// Offers a tool of your own, in place of any other with its name.
    pub fn native_tool(mut self, tool: Tool) -> Self {
        self = self.tool(&tool.spec().name);
        self.native_tools.insert(0, tool);
        self
    }

    /// Holds the terminal tools back until this one has succeeded.
    pub fn required_step(mut self, tool: &str) -> Self {
        self.rules.required_steps.push(tool.to_owned());
        self
    }

    /// The run ends with this tool's first success, and so not with text.
    pub fn terminal_tool(mut self, tool: &str) -> Self {
        self.rules.terminal_tools.push(tool.to_owned());
        self
    }

    /// Holds `tool` back until `needed` has succeeded, with the same value for `match_arg` if given.
    pub fn prerequisite(mut self, tool: &str, needed: &str, match_arg: Option<&str>) -> Self {
        self.rules.add_prerequisite(tool, needed, match_arg);
        self
    }

    /// Lets a run finish only when this shell command passes. It needs the grant to run commands, but no approval.
    pub fn verify(self, command: impl Into<String>) -> Self {
        Self { verify: Some(Verify { command: command.into(), is_approved: true }), ..self }
    }

    /// How often a run may ask the model, retries included. The default is 30.
    pub fn max_iterations(self, max_iterations: u32) -> Self {
        Self { max_iterations, ..self }
    }

    /// How many steps in a row may have a failed call. The default is 2.
    pub fn max_tool_errors(self, max_tool_errors: u32) -> Self {
        Self { max_tool_errors, ..self }
    }

    /// Adds a member, such as `temperature`, to each request.
    pub fn sampling(mut self, key: &str, value: impl Into<Value>) -> Self {
        self.sampling.insert(key.to_owned(), value.into());
        self
    }

    /// Changes how the conversation is kept within its budget.
    pub fn context(mut self, change: impl FnOnce(&mut Context)) -> Self {
        change(&mut self.context);
        self
    }

    /// Changes what is done about failures.
    pub fn recovery(mut self, change: impl FnOnce(&mut Recovery)) -> Self {
        change(&mut self.recovery);
        self
    }
}
