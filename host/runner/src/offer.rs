//! Which tools the prompt describes. Those that do not fit stay callable, and a call brings one back.

use std::sync::Arc;

use forgeguard_core::{ToolSet, ToolSpec};

pub(crate) struct Offer {
    /// In the workflow's order, which keeps the prompt the same for as long as the choice is.
    all: Vec<ToolSpec>,
    /// Places in `all`: first those that never leave, then the most recently used.
    ranking: Vec<usize>,
    pinned: usize,
    budget_bytes: Option<usize>,
    described: Vec<ToolSpec>,
    /// All of them, with those that are not described flagged as `deferred`.
    pub(crate) callable: Arc<ToolSet>,
}

impl Offer {
    pub(crate) fn new(
        all: Vec<ToolSpec>,
        budget_bytes: Option<usize>,
        is_pinned: impl Fn(&str) -> bool,
    ) -> Self {
        let (pinned, others): (Vec<_>, Vec<_>) =
            (0..all.len()).partition(|&at| is_pinned(&all[at].name) || all[at].is("keep-warm"));
        let callable = Arc::new(ToolSet::new(all.iter().cloned()));
        let mut offer = Self {
            pinned: pinned.len(),
            ranking: [pinned, others].concat(),
            budget_bytes,
            described: all.clone(),
            callable,
            all,
        };
        offer.choose(0);
        offer
    }

    /// They count as the most recently used.
    pub(crate) fn add(&mut self, tools: impl Iterator<Item = ToolSpec>) {
        for tool in tools {
            self.ranking.insert(self.pinned, self.all.len());
            self.all.push(tool);
        }
        self.described.clone_from(&self.all);
        self.callable = Arc::new(ToolSet::new(self.all.iter().cloned()));
        self.choose(1);
    }

    pub(crate) fn mark_used(&mut self, name: &str) {
        let unpinned = &mut self.ranking[self.pinned..];
        if let Some(rank) = unpinned.iter().position(|&at| self.all[at].name == name) {
            unpinned[..=rank].rotate_right(1);
            self.choose(1);
        }
    }

    pub(crate) fn deferred(&self) -> Vec<&str> {
        let is_deferred =
            |tool: &&ToolSpec| self.described.iter().all(|described| described.name != tool.name);
        self.all.iter().filter(is_deferred).map(|tool| tool.name.as_str()).collect()
    }

    pub(crate) fn bytes(&self) -> usize {
        self.described.iter().map(ToolSpec::bytes).sum()
    }

    /// The first `spared` after the pinned ones are described even if they do not fit.
    fn choose(&mut self, spared: usize) {
        let Some(budget) = self.budget_bytes else { return };
        let mut used = 0;
        let fits = |&(rank, &at): &(usize, &usize)| {
            used += self.all[at].bytes();
            used <= budget || rank < self.pinned + spared
        };
        let chosen = &self.ranking[..self.ranking.iter().enumerate().take_while(fits).count()];
        let tools =
            || self.all.iter().cloned().enumerate().map(|(at, tool)| (chosen.contains(&at), tool));
        let described: Vec<_> =
            tools().filter_map(|(is_chosen, tool)| is_chosen.then_some(tool)).collect();
        if described != self.described {
            let evicted = self.described.iter().filter(|tool| !described.contains(tool)).count();
            metrics::counter!("forge_vram_evict_total").increment(evicted as u64);
            self.callable =
                Arc::new(ToolSet::new(tools().map(|(is_chosen, tool)| {
                    if is_chosen { tool } else { tool.flagged("deferred") }
                })));
            self.described = described;
        }
    }
}
