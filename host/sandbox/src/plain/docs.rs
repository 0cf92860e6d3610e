//! The comments of a component's WIT, from the section in which wit-parser keeps them.

use serde_json::Value;

use crate::guest_log::one_line;
use crate::sections;

const SECTION: &str = "package-docs";
const MAX_DESCRIPTION_CHARS: usize = 8000;
const MAX_SUMMARY_BYTES: usize = 200;

/// Null if the component has none.
pub(crate) struct Docs(Value);

impl Docs {
    pub(crate) fn of(component: &[u8]) -> Self {
        // The first byte is the version, and those so far differ in nothing that is read here.
        let json = sections::find(component, SECTION).and_then(|(_, data)| data.get(1..));
        Self(json.and_then(|json| serde_json::from_slice(json).ok()).unwrap_or_default())
    }

    fn worlds(&self) -> impl Iterator<Item = &Value> {
        self.0["worlds"].as_object().into_iter().flat_map(|worlds| worlds.values())
    }

    pub(super) fn summary(&self) -> String {
        let text = self.worlds().chain([&self.0]).find_map(|item| item["docs"].as_str());
        one_line(text.unwrap_or_default(), MAX_SUMMARY_BYTES)
    }

    pub(super) fn of_function(&self, interface: Option<&str>, name: &str) -> Option<String> {
        let in_worlds = |keys: [&'static str; 2]| {
            self.worlds().flat_map(move |world| keys.map(|key| &world[key]))
        };
        let functions: Vec<_> = match interface {
            None => in_worlds(["func_exports", "funcs"]).collect(),
            Some(interface) => {
                let interfaces =
                    in_worlds(["interface_exports", "interfaces"]).chain([&self.0["interfaces"]]);
                interfaces.map(|all| &all[interface]["funcs"]).collect()
            }
        };
        let text = functions
            .into_iter()
            .find_map(|all| all[name].as_str().or(all[name]["docs"].as_str()))?;
        Some(format!("{text:.MAX_DESCRIPTION_CHARS$}"))
    }
}
