//! The loaded plugins in running order, and the checks on what they answer.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use crate::marker::Markers;
use crate::{
    About, Action, Fault, Note, ParseInput, ParserOutput, Plugin, PluginResult, Report, Request,
    Role, RunsOn, meter,
};

const MAX_STATE_BYTES: usize = 4096;

/// A plugin in a chain, with a count of its faults.
pub(crate) struct ChainEntry {
    pub(crate) plugin: Arc<dyn Plugin>,
    faults: AtomicU64,
}

impl ChainEntry {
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
        request: &Arc<Request>,
        report: &mut Report,
    ) -> Option<PluginResult<ParserOutput>> {
        let answer = self.plugin.parse(input, request).await.and_then(|answer| {
            let checked = self.check_parsed(&answer.value, input);
            checked.map(|()| answer).map_err(|cause| Fault::Nonsense(cause.to_owned()))
        });
        answer.map_err(|fault| self.record_fault(fault, report)).ok()
    }

    fn check_parsed(
        &self,
        parsed: &ParserOutput,
        input: ParseInput<'_>,
    ) -> Result<(), &'static str> {
        if !input.complete && !input.text.is_char_boundary(parsed.hold_from) {
            return Err("`hold-from` lies outside the text or splits a character");
        }
        if parsed.state.len() > MAX_STATE_BYTES {
            return Err("`state` is longer than 4 KiB");
        }
        parsed.spans.iter().try_for_each(|span| span.check(input.text, self.about().shield))
    }
}

/// The plugins that the guard loop calls, by role and in running order. A request uses one chain from start to end.
pub struct Chain {
    pub(crate) preparers: Vec<Arc<ChainEntry>>,
    /// The preparers that know refusals, which are not among the others.
    pub(crate) adapters: Vec<Arc<ChainEntry>>,
    /// The phrases of all those refusals.
    pub(crate) refusals: Vec<String>,
    pub(crate) parsers: Vec<Arc<ChainEntry>>,
    pub(crate) validators: Vec<Arc<ChainEntry>>,
    /// The validators of partial replies, which are not among the others.
    pub(crate) watchers: Vec<Arc<ChainEntry>>,
    pub(crate) nudges: Vec<Arc<ChainEntry>>,
    pub(crate) markers: Markers,
}

impl Chain {
    /// Orders `plugins` by their declared order, then by name, with repairs before checks and last resorts last.
    pub fn new(plugins: impl IntoIterator<Item = Arc<dyn Plugin>>) -> Self {
        let entry = |plugin| Arc::new(ChainEntry { plugin, faults: AtomicU64::new(0) });
        let mut links: Vec<_> = plugins.into_iter().map(entry).collect();
        links.sort_by_key(|entry| (entry.about().order, entry.about().name.clone()));
        let with_role = |role| -> Vec<_> {
            links.iter().filter(|entry| entry.about().roles.contains(&role)).cloned().collect()
        };
        let mut parsers = with_role(Role::Parser);
        parsers.sort_by_key(|entry| entry.about().last_resort);
        let (watchers, mut validators): (_, Vec<_>) = with_role(Role::Validator)
            .into_iter()
            .partition(|entry| entry.about().runs_on == RunsOn::PartialReplies);
        validators.sort_by_key(|entry| entry.about().phase);
        let (preparers, adapters): (_, Vec<_>) = with_role(Role::Preparer)
            .into_iter()
            .partition(|entry| entry.about().refusals.is_empty());
        let refusals = adapters.iter().flat_map(|entry| entry.about().refusals.clone()).collect();
        let (markers, nudges) = (markers(&parsers), with_role(Role::Nudge));
        Self { preparers, adapters, refusals, parsers, validators, watchers, nudges, markers }
    }

    /// Without the parsers that only rescue.
    pub(crate) fn for_prompted_calls(mut self) -> Self {
        self.parsers.retain(|entry| entry.about().reads_prompted || entry.about().shield);
        Self { markers: markers(&self.parsers), ..self }
    }

    pub(crate) fn holds_replies(&self) -> bool {
        self.validators.iter().any(|entry| entry.about().runs_on == RunsOn::HeldReplies)
    }
}

fn markers(parsers: &[Arc<ChainEntry>]) -> Markers {
    let markers = parsers.iter().enumerate().flat_map(|(index, entry)| {
        entry.about().markers.iter().map(move |marker| (index, marker.clone()))
    });
    Markers::new(markers.collect())
}
