//! One compiled plugin, as the guard loop calls it.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use forgeguard_core::{
    About, Call, Fault, Need, Output, ParseInput, ParserOutput, Pending, Plugin, PluginResult,
    Request, ToolSpec, Verdict,
};

use crate::access::{Access, Authority};
use crate::bindings::convert_all;
use crate::exports::{self, Exports};
use crate::guest_log::one_line;
use crate::limits::Allowance;
use crate::plain::{self, Docs, PlainTools};
use crate::runner::Runner;
use crate::state::State;
use crate::state::capabilities::ToolCallContext;
use crate::{Environment, LoadError, Origin, PluginConfig, Sandbox, Setup};

const MAX_MESSAGE_BYTES: usize = 1024;
/// A file this large takes long enough to compile that the operator should be told why.
const SLOW_FILE_BYTES: usize = 2 << 20;

/// What came of running a tool.
pub struct Execution {
    /// The tool's answer, if it gave one.
    pub answer: Result<PluginResult<Output>, Fault>,
    /// What it was not allowed to do, each with the setting that would allow it.
    pub denials: Vec<String>,
}

/// A plugin whose every call runs in a fresh sandboxed instance.
pub struct WasmPlugin {
    about: About,
    exports: Exports,
    /// In place of `exports`.
    plain: Option<PlainTools>,
    runner: Runner,
    pub(crate) tool_authority: Arc<Authority>,
}

impl WasmPlugin {
    /// Compiles `bytes` off the async threads, and asks the plugin what it is.
    pub async fn load(
        sandbox: &Sandbox,
        bytes: Vec<u8>,
        origin: &Origin,
    ) -> Result<Self, LoadError> {
        exports::check_header(&bytes)?;
        if bytes.len() > SLOW_FILE_BYTES && *origin != Origin::Bundled {
            tracing::info!("loading {origin}; a large plugin takes a while the first time");
        }
        let (compiler, docs) = (sandbox.clone(), Docs::of(&bytes));
        let compiled = tokio::task::spawn_blocking(move || compiler.compile(&bytes));
        let component = compiled.await.map_err(|error| LoadError::Invalid(error.to_string()))?;
        let component = component.map_err(|error| LoadError::Invalid(brief(&error)))?;
        let roles = exports::roles(&component)?;
        let mismatch = |error| LoadError::Mismatch(brief(&error));
        let pre = sandbox.linker.instantiate_pre(&component);
        let pre = pre.map_err(|error| {
            exports::unknown_import(&component).unwrap_or_else(|| mismatch(error))
        })?;
        if roles.is_empty() {
            let (plain, about) =
                (PlainTools::of(&component, &docs)?, plain::about(&component, origin, &docs)?);
            let runner = Runner::new(sandbox, pre);
            return Ok(Self {
                about,
                exports: Exports::default(),
                plain: Some(plain),
                runner,
                tool_authority: Arc::default(),
            });
        }
        let exports = Exports::find(&pre, &roles).map_err(mismatch)?;
        let runner = Runner::new(sandbox, pre);
        let about = describe(&runner, &exports, roles).await?;
        Ok(Self { about, exports, plain: None, runner, tool_authority: Arc::default() })
    }

    /// The tools that it offers, which are none unless it has that role.
    pub async fn tools(&self) -> Result<Vec<ToolSpec>, Fault> {
        let Some(role) = &self.exports.tool else {
            return Ok(self.plain.iter().flat_map(PlainTools::specs).collect());
        };
        let answer = self.runner.run(0, None, async |store, instance| {
            role.load(&mut *store, &instance)?.call_specs(store).await
        });
        convert_all(answer.await?.value)
    }

    /// Runs a call to one of its tools, with the grants that tools get.
    pub async fn run_tool(
        &self,
        call: &Call,
        request: &Arc<Request>,
        environment: Environment,
        timeout: Duration,
    ) -> Execution {
        let access =
            Access::recorded(&Arc::new(self.tool_authority.widened_by(&environment.plugin_state)));
        self.run_under(access, call, request, environment, timeout).await
    }

    /// The diff of what a call would change through the `files` interface, if it would succeed. It changes nothing.
    pub async fn preview_tool(
        &self,
        call: &Call,
        request: &Arc<Request>,
        environment: Environment,
        timeout: Duration,
    ) -> Option<String> {
        let diff = Arc::<Mutex<String>>::default();
        let access =
            Access::previewing(self.tool_authority.widened_by(&environment.plugin_state), &diff);
        let Execution { answer, .. } =
            self.run_under(access, call, request, environment, timeout).await;
        let diff = std::mem::take(&mut *diff.lock().ok()?);
        (answer.is_ok_and(|answer| !answer.value.is_error) && !diff.is_empty()).then_some(diff)
    }

    async fn run_under(
        &self,
        access: Access,
        call: &Call,
        request: &Arc<Request>,
        environment: Environment,
        timeout: Duration,
    ) -> Execution {
        let tool_call = ToolCallContext::new(environment);
        let answer = self.runner.run_with(
            access.clone(),
            Some(tool_call),
            // A tool that took all the shares would wait for ever for a call that it makes itself.
            Allowance { timeout, ..self.runner.limits.for_input(0) },
            Some(request),
            async |store, instance| {
                if let Some(plain) = &self.plain {
                    return plain.run(call, store, instance).await.map(Into::into);
                }
                let tool = exported(&self.exports.tool)?.load(&mut *store, &instance)?;
                tool.call_run(store, &call.into(), State::lend_turn()).await
            },
        );
        Execution { answer: answer.await.and_then(convert), denials: access.take_denials() }
    }

    /// The filter role.
    pub async fn filter(
        &self,
        call: &Call,
        output: Output,
        request: &Arc<Request>,
    ) -> Result<PluginResult<Output>, Fault> {
        let answer = self.runner.run(
            call.arguments.len() + output.content.len(),
            Some(request),
            async |store, instance| {
                let filter = exported(&self.exports.filter)?.load(&mut *store, &instance)?;
                filter.call_apply(store, &call.into(), &output.into(), State::lend_turn()).await
            },
        );
        convert(answer.await?)
    }

    /// Whether some grant meets `need`, for its tools at least.
    pub fn is_granted(&self, need: Need) -> bool {
        self.tool_authority.grants.missing(need).is_none()
    }

    /// What it may reach in every role, in a few words each.
    pub fn grants(&self) -> Vec<String> {
        let grants = &self.runner.authority.grants;
        let folders = grants.folders.iter().map(|folder| {
            format!(
                "{} {}",
                if folder.is_writable { "write" } else { "read" },
                folder.path.display()
            )
        });
        folders.chain(grants.origins.iter().map(|origin| format!("net {origin}"))).collect()
    }

    /// Whether it is a plain component, and the comments in `component` are about one of its functions.
    pub fn is_described_by(&self, component: &[u8]) -> bool {
        let described = |docs| {
            PlainTools::of(self.runner.pre.component(), &docs).map(|tools| tools.specs()).ok()
        };
        self.plain.is_some() && described(Docs::of(component)) != described(Docs::of(&[]))
    }

    /// The interfaces that it imports.
    pub fn imports(&self) -> Vec<String> {
        let component = self.runner.pre.component();
        component
            .component_type()
            .imports(component.engine())
            .map(|(name, _)| name.to_owned())
            .collect()
    }

    /// The interfaces that it exports.
    pub fn exports(&self) -> Vec<String> {
        let component = self.runner.pre.component();
        component
            .component_type()
            .exports(component.engine())
            .map(|(name, _)| name.to_owned())
            .collect()
    }

    pub(crate) async fn configure(
        &mut self,
        config: &PluginConfig,
        setup: &Setup,
    ) -> Result<(), LoadError> {
        self.runner.limits = config.limits;
        self.runner.durations = metrics::histogram!("forge_plugin_duration_seconds", "plugin" => self.about.name.clone());
        if let Some(settings) = &config.settings {
            if self.plain.is_some() {
                return Err(LoadError::Declined(
                    "it is a plain component, which cannot read settings".into(),
                ));
            }
            self.runner.settings = settings.as_str().into();
            let about = describe(&self.runner, &self.exports, self.about.roles.clone()).await?;
            if about.name != self.about.name {
                return Err(LoadError::Description("its name changes with its settings".into()));
            }
            self.about = about;
        }
        self.about.order = config.order.unwrap_or(self.about.order);
        let every_role = Vec::from_iter(
            self.about.needs.iter().copied().find(|need| *need == Need::Conversation),
        );
        let authority = |needs: &[_]| {
            Arc::new(Authority {
                are_needs_guessed: self.plain.is_some(),
                ..setup.authority(&self.about.name, needs)
            })
        };
        (self.runner.authority, self.tool_authority) =
            (authority(&every_role), authority(&self.about.needs));
        Ok(())
    }
}

async fn describe(
    runner: &Runner,
    exports: &Exports,
    roles: Vec<forgeguard_core::Role>,
) -> Result<About, LoadError> {
    let answer = runner.run(0, None, async |store, instance| {
        let about = exports.check_types(store, &instance);
        match about.and_then(|()| exported(&exports.about)?.load(&mut *store, &instance)) {
            Ok(about) => about.call_describe(store).await.map(Ok),
            Err(error) => Ok(Err(LoadError::Mismatch(brief(&error)))),
        }
    });
    let tidy = |text: String| one_line(&text, MAX_MESSAGE_BYTES);
    let json = answer.await?.value?.map_err(|reason| LoadError::Declined(tidy(reason)))?;
    let about = About::parse(&json, roles).map_err(|cause| LoadError::Description(tidy(cause)))?;
    Ok(About { version: tidy(about.version), description: tidy(about.description), ..about })
}

fn brief(error: &wasmtime::Error) -> String {
    one_line(&format!("{error:#}"), MAX_MESSAGE_BYTES)
}

fn exported<T>(role: &Option<T>) -> wasmtime::Result<&T> {
    role.as_ref().ok_or_else(|| wasmtime::format_err!("the role is not exported"))
}

fn convert<T, U: TryFrom<T, Error = Fault>>(
    answer: PluginResult<T>,
) -> Result<PluginResult<U>, Fault> {
    Ok(PluginResult { value: answer.value.try_into()?, notes: answer.notes })
}

impl Plugin for WasmPlugin {
    fn about(&self) -> &About {
        &self.about
    }

    fn prepare<'a>(&'a self, input: &'a str, request: &'a Arc<Request>) -> Pending<'a, String> {
        let bytes = input.len() + request.tools.bytes() + request.conversation.bytes();
        Box::pin(self.runner.run(bytes, Some(request), async move |store, instance| {
            let preparer = exported(&self.exports.preparer)?.load(&mut *store, &instance)?;
            preparer.call_prepare(store, &input.to_owned(), State::lend_turn()).await
        }))
    }

    fn parse<'a>(
        &'a self,
        input: ParseInput<'a>,
        request: &'a Arc<Request>,
    ) -> Pending<'a, ParserOutput> {
        let call =
            self.runner.run(input.text.len(), Some(request), async move |store, instance| {
                let parser = exported(&self.exports.parser)?.load(&mut *store, &instance)?;
                parser.call_parse(store, &input.into(), State::lend_turn()).await
            });
        Box::pin(async { convert(call.await?) })
    }

    fn validate<'a>(
        &'a self,
        text: &'a str,
        calls: &'a [Call],
        request: &'a Arc<Request>,
    ) -> Pending<'a, Verdict> {
        let call_bytes = |call: &Call| size_of::<Call>() + call.name.len() + call.arguments.len();
        let bytes = text.len() + calls.iter().map(call_bytes).sum::<usize>();
        let calls: Vec<_> = calls.iter().map(Into::into).collect();
        let call = self.runner.run(bytes, Some(request), async move |store, instance| {
            let validator = exported(&self.exports.validator)?.load(&mut *store, &instance)?;
            validator.call_validate(store, text, &calls, State::lend_turn()).await
        });
        Box::pin(async { convert(call.await?) })
    }

    fn render<'a>(
        &'a self,
        kind: &'a str,
        data: &'a str,
        request: &'a Arc<Request>,
    ) -> Pending<'a, Option<String>> {
        Box::pin(self.runner.run(data.len(), Some(request), async move |store, instance| {
            let nudge = exported(&self.exports.nudge)?.load(&mut *store, &instance)?;
            nudge.call_render(store, kind, &data.to_owned(), State::lend_turn()).await
        }))
    }
}
