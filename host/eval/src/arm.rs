//! The ways to run a scenario that are compared.

use forgeguard_llm::Destination;

pub(crate) const ORDINARY: &str = "ordinary";
pub(crate) const GUARDED: &str = "guarded";
pub(crate) const ESCALATED: &str = "escalated";
pub(crate) const BARE: &str = "bare";

/// The guardrails that a run has.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Guardrails {
    /// Of calls from text, and the repair of calls.
    pub(crate) rescue: bool,
    pub(crate) retries: bool,
    pub(crate) steps: bool,
    /// From a tool's error.
    pub(crate) recovery: bool,
    pub(crate) compaction: bool,
    /// Of hard turns to a stronger model.
    pub(crate) escalation: bool,
}

const ALL: Guardrails = Guardrails {
    rescue: true,
    retries: true,
    steps: true,
    recovery: true,
    compaction: true,
    escalation: false,
};
const PRESETS: [(&str, Guardrails); 8] = [
    (GUARDED, ALL),
    (ESCALATED, Guardrails { escalation: true, ..ALL }),
    ("no_rescue", Guardrails { rescue: false, ..ALL }),
    ("no_nudge", Guardrails { rescue: false, retries: false, ..ALL }),
    ("no_steps", Guardrails { steps: false, ..ALL }),
    ("no_recovery", Guardrails { recovery: false, ..ALL }),
    ("no_compact", Guardrails { compaction: false, ..ALL }),
    (
        BARE,
        Guardrails {
            rescue: false,
            retries: false,
            steps: false,
            recovery: false,
            compaction: false,
            escalation: false,
        },
    ),
];

/// One way to run a scenario.
#[derive(Clone)]
pub struct Arm {
    /// In results and reports.
    pub name: String,
    pub(crate) way: Way,
}

#[derive(Clone)]
pub(crate) enum Way {
    Runner(Guardrails),
    /// Straight to the backend, or through this proxy.
    Ordinary(Option<Destination>),
}

impl Arm {
    /// Those that [`Arm::named`] knows.
    pub fn names() -> impl Iterator<Item = &'static str> {
        PRESETS.into_iter().map(|(name, _)| name).chain([ORDINARY])
    }

    /// Letter case does not matter, and a hyphen counts as an underscore.
    pub fn named(name: &str) -> Option<Self> {
        let name = name.trim().to_lowercase().replace('-', "_");
        let preset = PRESETS
            .into_iter()
            .find(|(own, _)| *own == name)
            .map(|(_, guardrails)| Way::Runner(guardrails));
        preset.or((name == ORDINARY).then_some(Way::Ordinary(None))).map(|way| Self { name, way })
    }

    /// Those that run unless others are named.
    pub fn usual(has_stronger_model: bool) -> Vec<Self> {
        let names = [ORDINARY, GUARDED].into_iter().chain(has_stronger_model.then_some(ESCALATED));
        names.filter_map(Self::named).collect()
    }

    /// Whether it needs a stronger model.
    pub fn escalates(&self) -> bool {
        matches!(self.way, Way::Runner(Guardrails { escalation: true, .. }))
    }

    /// The ordinary loop, through a proxy.
    pub fn via(name: String, proxy: Destination) -> Self {
        Self { name, way: Way::Ordinary(Some(proxy)) }
    }

    /// Whether it can keep a conversation within a budget.
    pub fn compacts(&self) -> bool {
        matches!(self.way, Way::Runner(Guardrails { compaction: true, .. }))
    }
}
