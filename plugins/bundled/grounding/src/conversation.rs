//! Reads no more of the conversation than a doubt needs.

use forgeguard_plugin::Turn;

use crate::evidence::Evidence;

/// Most values come from so many of the latest messages.
const LATEST_MESSAGES: u32 = 4;

pub(crate) struct Conversation<'t> {
    turn: &'t Turn<'t>,
    read: Option<Evidence>,
}

impl<'t> Conversation<'t> {
    pub(crate) fn new(turn: &'t Turn<'t>) -> Self {
        Self { turn, read: None }
    }

    /// The whole conversation, if `is_lacking` holds for it. It must then hold for any excerpt too.
    pub(crate) fn lacking(&mut self, is_lacking: impl Fn(&Evidence) -> bool) -> Option<&Evidence> {
        let latest = || Evidence::new(self.turn.messages(Some(LATEST_MESSAGES)));
        let read = self.read.get_or_insert_with(latest);
        if read.is_excerpt {
            if !is_lacking(read) {
                return None;
            }
            // Both may be large, so the excerpt goes first.
            *read = Evidence::default();
            *read = Evidence::new(self.turn.messages(None));
        }
        is_lacking(read).then_some(read)
    }

    pub(crate) fn lacks(&mut self, is_lacking: impl Fn(&Evidence) -> bool) -> bool {
        self.lacking(is_lacking).is_some()
    }
}
