//! `forgeguard plugin test`.

use std::io::Write;
use std::path::Path;
use std::process::ExitCode;

use anstyle::{AnsiColor, Style};
use forgeguard_authoring::{Fixtures, Project};
use forgeguard_core::{Guard, Plugin, Rules};

use crate::Error;
use crate::cli::terminal::{excerpt, inert};
use crate::cli::{logging, person};
use crate::config::Config;
use crate::options::Options;

const GOOD: Style = AnsiColor::Green.on_default();
const BAD: Style = AnsiColor::Red.on_default();

pub(super) async fn run(folder: &Path, flags: Options) -> anyhow::Result<ExitCode> {
    let mut config = Config::load(flags)?;
    // A fixture's calls are no part of the record.
    config.log.audit_log = None;
    (config.log.audit_bodies, config.log.audit_max_bytes) = (false, None);
    // A fault is reported with its case, and need not be logged too.
    logging::start(if config.log.verbose { tracing::Level::DEBUG } else { tracing::Level::ERROR });
    let project = Project::open(folder)?;
    let (Fixtures(cases), component) = (Fixtures::read(&project)?, project.component());
    if !component.exists() {
        let error = Error::config(format_args!("{} is not built yet", component.display()));
        return Err(error
            .help(format_args!("forgeguard plugin build {}", folder.display()))
            .into());
    }
    if let Some(source) = project.edited_source() {
        writeln!(
            std::io::stderr(),
            "warning: {} has changed since `forgeguard plugin build`",
            source.display()
        )?;
    }
    let (loaded, entry) = super::load_alone(&config, &component).await?;
    if !entry.enabled {
        let name = &entry.plugin.about().name;
        return Err(config
            .error_at_plugin(name, format_args!("plugin `{name}` is disabled"))
            .into());
    }
    // With no retry there would be no nudge to look at.
    let rules = Rules { max_retries: 1, max_tool_errors: 1, ..config.rules };
    let guard = Guard::new(loaded.registry.chain(), rules);
    let (toolbox, session) = (config.toolbox(&loaded).await?, person::session(false));

    let (mut out, mut failures) = (anstream::stdout(), 0);
    for case in &cases {
        let environment = toolbox.environment(session.clone());
        match case.run(&guard, &environment, &loaded.registry, &entry.plugin).await {
            Ok(()) => writeln!(out, "{GOOD}ok{GOOD:#}    {}", excerpt(&case.id))?,
            Err(difference) => {
                failures += 1;
                writeln!(out, "{BAD}FAIL{BAD:#}  {}", excerpt(&case.id))?;
                inert(&difference).lines().try_for_each(|line| writeln!(out, "      {line}"))?;
            }
        }
    }
    writeln!(out, "{} passed, {failures} failed", cases.len() - failures)?;
    Ok(ExitCode::from(u8::from(failures > 0)))
}
