//! Several conversations read and change the same files at once. What they are told must be what a plain
//! model of the folder gives, for some order of their calls.

use std::collections::BTreeMap;
use std::fs;

use forgeguard::{Environment, ToolOutput};
use futures_util::future::join_all;
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::test_runner::TestRunner;
use serde_json::{Value, json};

use crate::support::{Bench, Setup};

const FILES: [&str; 2] = ["a", "d/b"];
const BLANK: &str = "[0]\n[1]\n[2]\n";
const CONVERSATIONS: usize = 4;

#[derive(Debug, Clone, Copy)]
enum Deed {
    Read(usize),
    Write(usize),
    /// Adds a line to this section of a file.
    Edit(usize, usize),
    /// Adds a line to this section of every file.
    Patch(usize),
}

fn deed() -> impl Strategy<Value = Deed> {
    let (file, section) = (0..FILES.len(), 0..3_usize);
    prop_oneof![
        2 => file.clone().prop_map(Deed::Read),
        1 => file.clone().prop_map(Deed::Write),
        2 => (file, section.clone()).prop_map(|(file, section)| Deed::Edit(file, section)),
        2 => section.prop_map(Deed::Patch),
    ]
}

/// `line` is what it writes, and is unique.
fn call(deed: Deed, line: &str) -> (&'static str, Value) {
    match deed {
        Deed::Read(file) => ("Read", json!({"file_path": FILES[file]})),
        Deed::Write(file) => {
            ("Write", json!({"file_path": FILES[file], "content": format!("{BLANK}{line}\n")}))
        }
        Deed::Edit(file, section) => {
            let (old, new) = (format!("[{section}]"), format!("[{section}]\n{line}"));
            ("Edit", json!({"file_path": FILES[file], "old_string": old, "new_string": new}))
        }
        Deed::Patch(section) => {
            let body =
                FILES.map(|path| format!("*** Update File: {path}\n@@ [{section}]\n+{line}\n"));
            let patch = format!("*** Begin Patch\n{}*** End Patch", body.concat());
            ("apply_patch", json!({"patch": patch}))
        }
    }
}

struct Done {
    conversation: usize,
    deed: Deed,
    line: String,
    output: ToolOutput,
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
struct Model {
    files: [String; 2],
    /// What each conversation has last seen of each file.
    seen: BTreeMap<(usize, usize), String>,
}

impl Model {
    /// The folder after `done`, unless that was reported in a way that cannot be.
    fn after(mut self, Done { conversation, deed, line, output }: &Done) -> Option<Self> {
        let mut add_line = |file: usize, section: usize| {
            let heading = format!("[{section}]\n");
            let new = self.files[file].replace(&heading, &format!("{heading}{line}\n"));
            let seen = self.seen.get_mut(&(*conversation, file));
            seen.filter(|seen| **seen == self.files[file])
                .into_iter()
                .for_each(|seen| seen.clone_from(&new));
            self.files[file] = new;
        };
        match *deed {
            Deed::Edit(file, section) => add_line(file, section),
            Deed::Patch(section) => (0..FILES.len()).for_each(|file| add_line(file, section)),
            Deed::Read(file) => {
                (output.content == self.files[file]).then_some(())?;
                self.seen.insert((*conversation, file), output.content.clone());
            }
            Deed::Write(file) => {
                let seen = self.seen.get(&(*conversation, file));
                if seen.is_some_and(|seen| *seen != self.files[file]) {
                    return output.is_error.then_some(self);
                }
                self.files[file] = format!("{BLANK}{line}\n");
                self.seen.insert((*conversation, file), self.files[file].clone());
            }
        }
        (!output.is_error).then_some(self)
    }

    /// What all orders of `round` can lead to.
    fn after_any_order(&self, round: &[&Done]) -> Vec<Self> {
        if round.is_empty() {
            return vec![self.clone()];
        }
        let starting_with = |first: usize| {
            let rest = [&round[..first], &round[first + 1..]].concat();
            self.clone().after(round[first]).map(|next| next.after_any_order(&rest))
        };
        (0..round.len()).filter_map(starting_with).flatten().collect()
    }
}

async fn play(bench: &Bench, rounds: Vec<Vec<Deed>>) -> Result<(), TestCaseError> {
    let paths = FILES.map(|file| bench.setup.path(&format!("w/{file}")));
    paths.iter().for_each(|path| fs::write(path, BLANK).unwrap());
    let conversations: [Environment; CONVERSATIONS] =
        std::array::from_fn(|_| bench.runtime.environment());
    let mut models = vec![Model { files: FILES.map(|_| BLANK.into()), seen: BTreeMap::new() }];
    for (number, round) in rounds.into_iter().enumerate() {
        let calls = round.into_iter().enumerate().map(async |(conversation, deed)| {
            let line = format!("line {number}.{conversation}");
            let (tool, arguments) = call(deed, &line);
            let output = conversations[conversation].call_tool(tool, &arguments).await;
            Done { conversation, deed, line, output }
        });
        let done = join_all(calls).await;
        let (round, on_disk) =
            (Vec::from_iter(&done), paths.each_ref().map(|path| fs::read_to_string(path).unwrap()));
        models = models.iter().flat_map(|model| model.after_any_order(&round)).collect();
        models.retain(|model| model.files == on_disk);
        models.sort();
        models.dedup();
        let told: Vec<_> = done.iter().map(|done| &done.output.content).collect();
        prop_assert!(!models.is_empty(), "round {number} gave {told:?} and left {on_disk:?}");
    }
    Ok(())
}

#[test]
fn nothing_that_was_reported_is_lost() {
    let runtime = tokio::runtime::Runtime::new().unwrap();
    let setup = Setup::new().file("w/d/b", "");
    let bench = runtime.block_on(Bench::with(setup, "workspace = 'w'\nallow_write = ['w']"));
    let config = super::config();
    let mut runner = TestRunner::new(ProptestConfig { cases: config.cases / 8, ..config });
    let rounds = vec(vec(deed(), 2..=CONVERSATIONS), 1..10);
    runner.run(&rounds, |rounds| runtime.block_on(play(&bench, rounds))).unwrap();
}

#[tokio::test]
async fn edits_from_several_processes_all_arrive() {
    let lines = |word: &str| (0..8).map(|n| format!("{word} {n}\n")).collect::<Vec<_>>();
    let setup =
        Setup::new().file("w/a", lines("old").concat()).flags("--workspace w --allow-write w");
    let edits = lines("old").into_iter().zip(lines("new")).map(|(old, new)| {
        setup.call("Edit", json!({"file_path": "a", "old_string": old, "new_string": new}))
    });
    assert!(join_all(edits).await.iter().all(|(_, is_error)| !is_error));
    assert_eq!(setup.read("w/a"), lines("new").concat());
}
