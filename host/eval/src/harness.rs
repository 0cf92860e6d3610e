//! Carries one scenario through one arm.

use std::sync::Arc;
use std::time::Instant;

use forgeguard_core::{Chain, Guard, Meta, OnExhausted, Phase, Plugin, Rules};
use forgeguard_llm::{BreakerSettings, Destination};
use forgeguard_runner::{Backends, Compaction, Run, Runner, Workflow};
use forgeguard_sandbox::{Origin, PluginConfig, Registry, Setup, WasmPlugin, digest};
use forgeguard_scenario::Scenario;
use forgeguard_tools::{Error, ErrorKind, Toolbox, ToolboxConfig, Unattended};
use serde_json::json;

use crate::arm::{Guardrails, Way};
use crate::cases::offered;
use crate::trace::Trace;
use crate::tracer::Tracer;
use crate::transcript::written;
use crate::{Arm, Case, Key, Row, Transcript, Verdict, ordinary};

const PLUGIN: &str = "scenario";
const MAX_CAUSE_CHARS: usize = 300;

/// What all runs of an evaluation share.
pub struct Harness<'a> {
    /// The guardrail plugins.
    pub registry: &'a Registry,
    /// How they were loaded.
    pub setup: &'a Setup,
    /// The `scenario` plugin.
    pub component: &'static [u8],
    /// The model's route.
    pub destination: Destination,
    /// The model's name in the results.
    pub model: String,
    /// The operator's, of which an arm may take some away.
    pub rules: Rules,
    /// For each request, besides the seed.
    pub sampling: Meta,
}

impl Harness<'_> {
    /// What a run's result is filed under.
    pub fn key(&self, case: &Case, arm: &Arm, seed: u32) -> Key {
        let Rules { max_retries, max_tool_errors, rescue, .. } = self.rules;
        let backend = &self.destination.first_backend().config;
        let mut sampling = backend.sampling.of(Some(&self.model)).cloned().unwrap_or_default();
        sampling.extend(self.sampling.clone());
        let mut settings: Vec<_> =
            sampling.iter().map(|(key, value)| format!("{key} {value}")).collect();
        settings.push(format!("{max_retries} retries, {max_tool_errors} for arguments"));
        settings.extend(
            [(backend.prompted, "prompt mode"), (!rescue, "no rescue")]
                .iter()
                .filter(|(is_so, _)| *is_so)
                .map(|(_, words)| (*words).to_owned()),
        );
        settings.extend(self.destination.stronger_backend().map(|stronger| {
            format!(
                "escalating to {}",
                stronger.config.model.as_deref().unwrap_or(&stronger.config.name)
            )
        }));
        let drop_ins = self.registry.enabled().filter(|entry| entry.origin != Origin::Bundled);
        settings.extend(
            drop_ins.map(|entry| format!("{} {:.8}", entry.plugin.about().name, entry.digest)),
        );
        let mut configured: Vec<_> = self
            .setup
            .configs
            .iter()
            .map(|(name, own)| json!([name, own.disabled, own.order, own.settings]))
            .collect();
        configured.retain(|entry| entry[1] == true || !entry[2].is_null() || !entry[3].is_null());
        settings
            .extend((!configured.is_empty()).then(|| {
                format!("config {:.8}", digest(json!(configured).to_string().as_bytes()))
            }));
        let (scenario, digest) = (case.name.clone(), case.digest.clone());
        Key {
            model: self.model.clone(),
            settings: settings.join(", "),
            arm: arm.name.clone(),
            scenario,
            digest,
            seed,
        }
    }

    /// An error is a mistake in the setup. A backend's failure is a row that is not scored.
    pub async fn run(&self, case: &Case, arm: &Arm, seed: u32) -> Result<Row, Error> {
        let (scenario, mut sampling) = (&case.scenario, self.sampling.clone());
        let mut trace = Trace { transcript: Transcript::opening(scenario), ..Trace::default() };
        if self.destination.backends().all(|backend| backend.capabilities().takes_seed) {
            sampling.insert("seed".into(), seed.into());
        }
        let (registry, start) = (self.with_tools(case).await?, Instant::now());
        let ended = match &arm.way {
            Way::Runner(guardrails) => {
                self.through_runner(scenario, &registry, *guardrails, sampling, &mut trace).await
            }
            Way::Ordinary(proxy) => {
                let guard = Guard::new(Chain::new([]), Rules::default());
                let toolbox = Arc::new(Toolbox::new(guard, &registry, ToolboxConfig::default()));
                let own = self.destination.without_escalation();
                ordinary::run(
                    scenario,
                    &toolbox,
                    (proxy.as_ref().unwrap_or(&own), proxy.is_some()),
                    &sampling,
                    &mut trace,
                )
                .await
            }
        };
        let Trace {
            inferences,
            tool_errors,
            compactions,
            calls,
            state,
            answer,
            routing,
            transcript,
        } = trace;
        let graded = answer.map(|answer| {
            scenario.expect.grade(&answer, &calls, state.as_ref().unwrap_or(&scenario.state))
        });
        let (verdict, cause) = match (ended, graded) {
            (Ok(()), Some(Ok(()))) => (Verdict::Correct, None),
            (Ok(()), Some(Err(cause))) => (Verdict::Wrong, Some(cause)),
            (Ok(()), None) => (Verdict::Incomplete, Some("it gave no answer".to_owned())),
            (Err(error), _) if error.kind() == ErrorKind::Config => {
                return Err(Error::config(format_args!("scenario {}: {error}", case.name)));
            }
            (Err(error), _) if [ErrorKind::Backend, ErrorKind::Plugin].contains(&error.kind()) => {
                (Verdict::Unscored, Some(error.to_string()))
            }
            (Err(error), _) => (Verdict::Incomplete, Some(error.to_string())),
        };
        let solution = scenario.calls().map(|(tool, arguments)| written(tool, json!(arguments)));
        // A correct run needs no explaining, and would only make the file larger.
        let (conversation, solution) = match verdict {
            Verdict::Correct => Default::default(),
            _ => (transcript, solution.collect()),
        };
        Ok(Row {
            key: self.key(case, arm, seed),
            skill: case.skill.clone(),
            tier: scenario.tier.clone(),
            verdict,
            cause: cause.map(|cause| format!("{cause:.MAX_CAUSE_CHARS$}")),
            inferences,
            ideal_inferences: scenario.solution.len() as u32,
            tool_errors,
            compactions,
            routing,
            milliseconds: start.elapsed().as_millis() as u64,
            conversation,
            solution,
        })
    }

    /// No other tool, and no filter, takes part in any arm.
    async fn with_tools(&self, case: &Case) -> Result<Registry, Error> {
        let (mut setup, mut registry) = (self.setup.clone(), Registry::default());
        let config = PluginConfig {
            settings: Some(json!(case.scenario).to_string()),
            ..PluginConfig::default()
        };
        setup.configs.insert(PLUGIN.into(), config);
        let load = async {
            let plugin =
                WasmPlugin::load(&setup.sandbox, self.component.to_vec(), &Origin::Bundled).await?;
            registry.add(plugin, self.component, Origin::Bundled, &setup).await
        };
        load.await.map_err(|cause| {
            Error::config(format_args!("scenario {}: its plugin {cause}", case.name))
        })?;

        Ok(registry)
    }

    async fn through_runner(
        &self,
        scenario: &Scenario,
        tools: &Registry,
        has: Guardrails,
        sampling: Meta,
        trace: &mut Trace,
    ) -> Result<(), Error> {
        let rules = Rules {
            max_retries: if has.retries { self.rules.max_retries } else { 0 },
            rescue: has.rescue && self.rules.rescue,
            on_exhausted: OnExhausted::Error,
            ..self.rules
        };
        let plugins = self
            .registry
            .enabled()
            .filter(|entry| has.rescue || entry.plugin.about().phase != Phase::Repair);
        let guard = Guard::new(
            Chain::new(plugins.map(|entry| Arc::clone(&entry.plugin) as Arc<dyn Plugin>)),
            rules,
        );
        let summary = self.destination.without_escalation();
        let main = if has.escalation { self.destination.clone() } else { summary.clone() };
        let backends = Backends { main, summary, budget_tokens: None };

        // As a variable's value, its braces are text.
        let workflow = Workflow::new("{system}");
        let workflow = offered(scenario).fold(workflow, |workflow, tool| workflow.tool(tool));
        let workflow = scenario
            .required_steps
            .iter()
            .filter(|_| has.steps)
            .fold(workflow, |workflow, step| workflow.required_step(step));
        let workflow = sampling
            .into_iter()
            .fold(workflow, |workflow, (key, value)| workflow.sampling(&key, value));
        let workflow = if has.recovery { workflow } else { workflow.max_tool_errors(0) };
        let workflow = workflow
            .terminal_tool(&scenario.terminal_tool)
            .max_iterations(scenario.max_iterations())
            .context(|context| {
                context.budget_tokens = scenario.budget_tokens.map(Into::into);
                context.compaction =
                    if has.compaction { Compaction::Tiered } else { Compaction::None };
            });

        let (runner, tracer) = (self.runner(guard, tools, backends), Tracer::new(scenario, trace));
        Run::new(&runner, &workflow, Some(scenario.task.clone()))
            .var("system", &scenario.system)
            .hooks(&tracer)
            .on_event(|event| tracer.observe(event))
            .await
            .map(drop)
    }

    fn runner(&self, guard: Guard, tools: &Registry, backends: Backends) -> Runner {
        let has_policy = self.registry.named("policy").any(|entry| entry.enabled);
        let toolbox = Arc::new(Toolbox::new(guard, tools, ToolboxConfig::default()));
        Runner::new(
            has_policy,
            toolbox,
            Arc::new(Unattended),
            Some(backends),
            BreakerSettings::default(),
            None,
        )
    }
}
