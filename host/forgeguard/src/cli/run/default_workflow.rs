//! The workflow of a task that comes with no file.

use forgeguard_tools::{ToolEntry, Toolbox};

use crate::{Error, Workflow};

/// A small model does best with few tools.
const TOOLS: [&str; 8] = ["Read", "Glob", "Grep", "Edit", "Write", "Bash", "web.run", "web_search"];
const SYSTEM: &str = "Do the user's task with your tools. Paths start in the user's project folder. \
    Read a file before you change it, and change only what the task needs. \
    When you have finished, say briefly what you did and what you could not do.";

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
