//! The workflow of a task that comes with no file.

use forgeguard_tools::{ToolEntry, Toolbox};

use crate::{Error, Workflow};

/// A small model does best with few tools.
const TOOLS: [&str; 8] = ["Read", "Glob", "Grep", "Edit", "Write", "Bash", "web.run", "web_search"];
/// With a milder wording, a small model says that it cannot see the files, and gives advice.
const SYSTEM: &str = "You are an agent that acts only through tool calls. \
    Every reply is one tool call and no other text, until the task is done. \
    The user's files are in the current folder, and your tools reach them. \
    Look at a file before you answer about it or change it. End with one sentence on what you did.";

/// With those of the usual tools that the grants allow.
pub(super) fn fitting(toolbox: &Toolbox) -> Result<Workflow, Error> {
    let all = toolbox.tools();
    let find = |name: &str| all.iter().find(|tool| tool.spec.name == name);
    if let Some(ToolEntry { lack: Some(lack), .. }) =
        find("Bash").filter(|_| toolbox.limits.grants.may_run)
    {
        tracing::warn!("`Bash` is left out: it {lack}");
    }
    let ready: Vec<_> = TOOLS
        .into_iter()
        .filter(|name| find(name).is_some_and(|tool| tool.lack.is_none()))
        .collect();
    if ready.is_empty() {
        return Err(Error::config("nothing is granted, so the model would have no tools")
            .help("pass `--workspace .` to let it read, `--allow-write .` to edit and `--allow-run` to run commands"));
    }
    Ok(ready.into_iter().fold(Workflow::new(SYSTEM), Workflow::tool))
}
