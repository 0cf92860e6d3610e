//! The `state` interface.

use std::collections::VecDeque;

use super::lock;
use crate::bindings::state;
use crate::state::State;

const MAX_BYTES: usize = 64 << 20;
const MAX_VALUES: usize = 1024;

/// Oldest first.
#[derive(Default)]
pub(super) struct StoredValues(VecDeque<Value>);

struct Value {
    plugin: String,
    key: String,
    bytes: Vec<u8>,
}

impl StoredValues {
    fn take(&mut self, plugin: &str, key: &str) -> Option<Vec<u8>> {
        let at = self.0.iter().position(|value| value.plugin == plugin && value.key == key)?;
        self.0.remove(at).map(|value| value.bytes)
    }

    fn put(&mut self, value: Value) {
        self.take(&value.plugin, &value.key);
        self.0.push_back(value);
        let size = |value: &Value| value.key.len() + value.bytes.len();
        while self.0.len() > MAX_VALUES || self.0.iter().map(size).sum::<usize>() > MAX_BYTES {
            self.0.pop_front();
        }
    }
}

impl state::Host for State {
    fn put(&mut self, key: String, bytes: Vec<u8>) -> Result<(), String> {
        let plugin = self.access.authority.plugin.clone();
        lock(&self.plugin_state()?.stored_values).put(Value { plugin, key, bytes });
        Ok(())
    }

    fn recall(&mut self, key: String) -> Option<String> {
        self.plugin_state().ok()?.remembered().get(&key).map(ToString::to_string)
    }

    fn take(&mut self, key: String) -> Option<Vec<u8>> {
        lock(&self.plugin_state().ok()?.stored_values).take(&self.access.authority.plugin, &key)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_value_is_one_plugins_and_the_oldest_give_way() {
        let mut stored_values = StoredValues::default();
        for key in ["old", "middle", "new"] {
            stored_values.put(Value {
                plugin: "a".into(),
                key: key.into(),
                bytes: vec![0; MAX_BYTES / 3],
            });
        }
        let mut has = |plugin, key| stored_values.take(plugin, key).is_some();
        assert_eq!(
            [has("a", "old"), has("b", "new"), has("a", "new"), has("a", "new")],
            [false, false, true, false]
        );
    }
}
