//! What one tool's result leaves for the calls after it, such as which version of a file was read.

use forgeguard_core::{Meta, Output};
use serde::{Deserialize, Serialize};
use serde_json::Value;

const MAX_ENTRIES: usize = 4096;
/// Of a key and its value together. It leaves room for the longest path.
const MAX_ENTRY_BYTES: usize = 8 << 10;

/// The members of every result's `remember`, oldest first.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Remembered(Meta);

impl Remembered {
    /// What `output` asks to have remembered.
    pub fn asked_by(output: &Output) -> impl Iterator<Item = (&String, &Value)> {
        output.meta.get("remember").and_then(Value::as_object).into_iter().flatten()
    }

    /// Notes that the model no longer sees all of a result that has set `key`.
    pub fn mark_shortened(&mut self, key: &str) {
        if let Some(Value::Object(members)) = self.0.get_mut(key) {
            members.insert("shortened".into(), true.into());
        }
    }

    /// Takes in what `output` asks to have remembered.
    pub fn learn(&mut self, output: &Output) {
        for (key, value) in Self::asked_by(output) {
            self.0.shift_remove(key);
            if key.len() + value.to_string().len() <= MAX_ENTRY_BYTES {
                self.0.insert(key.clone(), value.clone());
            }
            if let Some(oldest) = self.0.keys().next().filter(|_| self.0.len() > MAX_ENTRIES) {
                self.0.shift_remove(&oldest.clone());
            }
        }
    }

    /// Whether it holds nothing.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(super) fn get(&self, key: &str) -> Option<&Value> {
        self.0.get(key)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn the_entries_that_were_set_longest_ago_give_way() {
        let mut remembered = Remembered::default();
        for key in (0..MAX_ENTRIES).chain([0, MAX_ENTRIES]) {
            let mut output = Output::default();
            output.meta.insert("remember".into(), json!({key.to_string(): true}));
            remembered.learn(&output);
        }
        assert_eq!(["0", "1", "2"].map(|key| remembered.get(key).is_some()), [true, false, true]);
    }
}
