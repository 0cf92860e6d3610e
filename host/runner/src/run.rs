//! One task, from its start to its result.

mod asking;
mod compacting;
mod context_session;
mod driver;
mod executing;
mod gauge;
mod tracking;
mod verifying;

use std::collections::BTreeMap;
use std::sync::Arc;

use forgeguard_core::{Conversation, Output};
use forgeguard_tools::{Error, ErrorKind, ToolSession};
use futures_util::FutureExt;
use futures_util::future::BoxFuture;

use self::driver::Driver;
use crate::binding::NoHooks;
use crate::event::Observer;
use crate::{Event, Hooks, Runner, Workflow};

/// A run that starts when it is awaited. Its result is the terminal tool's, or the model's answer.
///
/// Dropping it stops the model or the tool that is at work. A session can be resumed from there.
#[must_use = "a run does nothing until it is awaited"]
pub struct Run<'a> {
    runner: &'a Runner,
    workflow: &'a Workflow,
    /// `None` to go on with the session's.
    task: Option<String>,
    vars: BTreeMap<String, String>,
    history: Option<Conversation>,
    setup: Setup<'a>,
    observer: Box<Observer<'a>>,
    cancelled: BoxFuture<'a, ()>,
}

/// Who a run works for, and where it is kept.
struct Setup<'a> {
    session: Option<String>,
    priority: Option<i32>,
    tool_session: Arc<dyn ToolSession>,
    hooks: &'a dyn Hooks,
}

impl<'a> Run<'a> {
    #[doc(hidden)]
    pub fn new(runner: &'a Runner, workflow: &'a Workflow, task: Option<String>) -> Self {
        let (observer, cancelled) = (Box::new(|_: &Event| {}), std::future::pending().boxed());
        Self {
            runner,
            workflow,
            task,
            vars: BTreeMap::new(),
            history: None,
            setup: Setup {
                session: None,
                priority: None,
                tool_session: Arc::clone(&runner.session),
                hooks: &NoHooks,
            },
            observer,
            cancelled,
        }
    }

    /// Gives a variable of the system prompt its value.
    pub fn var(mut self, name: impl Into<String>, value: impl Into<String>) -> Self {
        self.vars.insert(name.into(), value.into());
        self
    }

    /// Keeps the conversation under this name, and goes on from what is kept there. If the same task
    /// was left unfinished, it is resumed.
    pub fn session(mut self, name: impl Into<String>) -> Self {
        self.setup.session = Some(name.into());
        self
    }

    /// Shares one backend slot with the other runs that have a priority. The lowest number goes first,
    /// and interrupts another run's inference, which is asked for again afterwards.
    pub fn priority(mut self, priority: i32) -> Self {
        self.setup.priority = Some(priority);
        self
    }

    /// Who this run's tools work for, in place of the runtime's session.
    pub fn tool_session(mut self, session: impl ToolSession + 'static) -> Self {
        self.setup.tool_session = Arc::new(session);
        self
    }

    /// Starts from this conversation, which holds the task. None of its calls counts as a step that is done.
    #[doc(hidden)]
    pub fn history(self, conversation: Conversation) -> Self {
        Self { history: Some(conversation), ..self }
    }

    #[doc(hidden)]
    pub fn hooks(mut self, hooks: &'a dyn Hooks) -> Self {
        self.setup.hooks = hooks;
        self
    }

    /// Shows `observer` each event as it happens.
    pub fn on_event(self, observer: impl Fn(&Event) + Send + Sync + 'a) -> Self {
        Self { observer: Box::new(observer), ..self }
    }

    /// Ends the run with [`ErrorKind::Cancelled`] when `signal` completes.
    pub fn cancel_on(self, signal: impl Future<Output = ()> + Send + 'a) -> Self {
        Self { cancelled: signal.boxed(), ..self }
    }

    async fn finish(self) -> Result<Output, Error> {
        let Self { runner, workflow, task, vars, history, setup, observer, cancelled } = self;
        let work = async {
            let plan = workflow.plan(runner, &vars)?;
            Driver::new(runner, workflow, plan, setup, &*observer).await?.drive(task, history).await
        };
        let result = tokio::select! {
            biased;
            () = cancelled => Err(Error::new(ErrorKind::Cancelled, "the run was cancelled")),
            result = work => result,
        };
        observer(&match &result {
            Ok(output) => Event::Finished { output: output.clone() },
            Err(error) => Event::Failed { kind: error.kind(), message: error.to_string() },
        });
        result
    }
}

impl<'a> IntoFuture for Run<'a> {
    type Output = Result<Output, Error>;
    type IntoFuture = std::pin::Pin<Box<dyn Future<Output = Self::Output> + Send + 'a>>;

    fn into_future(self) -> Self::IntoFuture {
        Box::pin(self.finish())
    }
}

impl std::fmt::Debug for Run<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Run").finish_non_exhaustive()
    }
}
