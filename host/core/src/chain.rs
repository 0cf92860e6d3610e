//! The loaded plugins in running order, and the checks on what they answer.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use crate::marker::Markers;
use crate::{
    About, Action, Answer, Fault, Note, ParseInput, Parsed, Plugin, Report, Role, RunsOn, Turn,
    meter,
};

const MAX_STATE_BYTES: usize = 4096;

/// A plugin in a chain.
pub(crate) struct Link {
    pub(crate) plugin: Arc<dyn Plugin>,
    faults: AtomicU64,
}

impl Link {
    pub(crate) fn about(&self) -> &About {
        self.plugin.about()
    }

    pub(crate) fn record(&self, action: Action, report: &mut Report) {
        meter::action(&self.about().name, &action);
        report.record(&self.about().name, action);
    }

    pub(crate) fn record_notes(&self, notes: Vec<Note>, report: &mut Report) {
        for note in notes {
            self.record(Action::Noted(note), report);
        }
    }

    /// The one place where faults are logged and counted.
    pub(crate) fn record_fault(&self, fault: Fault, report: &mut Report) {
        let faults = self.faults.fetch_add(1, Ordering::Relaxed) + 1;
        tracing::warn!(faults, "plugin `{}` {fault}", self.about().name);
        self.record(Action::Faulted(fault), report);
    }

    /// Calls the parser. `None` means that it failed, and the fault is recorded.
    pub(crate) async fn parse(
        &self,
        input: ParseInput<'_>,
        turn: &Arc<Turn>,
        report: &mut Report,
    ) -> Option<Answer<Parsed>> {
        let answer = self.plugin.parse(input, turn).await.and_then(|answer| {
            let checked = self.check_parsed(&answer.value, input);
            checked.map(|()| answer).map_err(|cause| Fault::Nonsense(cause.to_owned()))
        });
        answer.map_err(|fault| self.record_fault(fault, report)).ok()
    }

    fn check_parsed(&self, parsed: &Parsed, input: ParseInput<'_>) -> Result<(), &'static str> {
        if !input.complete && !input.text.is_char_boundary(parsed.hold_from) {
            return Err("`hold-from` lies outside the text or splits a character");
        }
        if parsed.state.len() > MAX_STATE_BYTES {
            return Err("`state` is longer than 4 KiB");
        }
        parsed.spans.iter().try_for_each(|span| span.check(input.text, self.about().shield))
    }
}

/// A fixed set of plugins. A request uses one chain from start to end.
pub struct Chain {
    pub(crate) parsers: Vec<Arc<Link>>,
    pub(crate) validators: Vec<Arc<Link>>,
    pub(crate) nudges: Vec<Arc<Link>>,
    pub(crate) markers: Markers,
}

impl Chain {
    /// Orders `plugins` by their declared order, then by name, with repairs before checks.
    pub fn new(plugins: impl IntoIterator<Item = Arc<dyn Plugin>>) -> Self {
        let link = |plugin| Arc::new(Link { plugin, faults: AtomicU64::new(0) });
        let mut links: Vec<_> = plugins.into_iter().map(link).collect();
        links.sort_by_key(|link| (link.about().order, link.about().name.clone()));
        let with_role = |role| -> Vec<_> {
            links.iter().filter(|link| link.about().roles.contains(&role)).cloned().collect()
        };
        let parsers = with_role(Role::Parser);
        let mut validators = with_role(Role::Validator);
        validators.sort_by_key(|link| link.about().phase);
        Self { markers: markers(&parsers), parsers, validators, nudges: with_role(Role::Nudge) }
    }

    /// Without the parsers that only rescue.
    pub(crate) fn for_prompted_calls(mut self) -> Self {
        self.parsers.retain(|link| link.about().reads_prompted || link.about().shield);
        Self { markers: markers(&self.parsers), ..self }
    }

    pub(crate) fn holds_replies(&self) -> bool {
        self.validators.iter().any(|link| link.about().runs_on == RunsOn::HeldReplies)
    }
}

fn markers(parsers: &[Arc<Link>]) -> Markers {
    let markers = parsers.iter().enumerate().flat_map(|(index, link)| {
        link.about().markers.iter().map(move |marker| (index, marker.clone()))
    });
    Markers::new(markers.collect())
}
