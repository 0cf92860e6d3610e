//! Gives a conversation the shape that a chat template demands. No word is lost, and none changes its place.
//!
//! Each message is decided by those before it, so that the prompt cache holds as the conversation grows.

use std::collections::BTreeSet;
use std::hash::{DefaultHasher, Hash, Hasher};

use forgeguard_plugin::{Call, Edit, Message, MessageChange, Source};
use serde_json::{Map, Value, json};

use crate::rules::Rule;

/// These stand in for a turn that is missing. Templates refuse an empty one.
const MODEL_FILLER: &str = "…";
const USER_FILLER: &str = "Go on.";
const ID_LENGTH: usize = 9;

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    System,
    User,
    /// The model's message with no calls.
    Words,
    Calls,
    Result,
}

pub(crate) fn reshape(messages: &[Message], rules: &BTreeSet<Rule>) -> Vec<Edit> {
    let mut shaper =
        Shaper { rules, edits: Vec::new(), last: None, last_turn: None, open_calls: Vec::new() };
    for (at, message) in messages.iter().enumerate() {
        shaper.add(message, messages.get(at + 1));
    }
    shaper.close_step(messages.len());
    if rules.contains(&Rule::StartsWithUser)
        && shaper.last.is_none_or(|(kind, _)| kind == Kind::System)
    {
        shaper.insert(Kind::User, USER_FILLER, messages.len());
    }
    shaper.edits
}

struct Shaper<'a> {
    rules: &'a BTreeSet<Rule>,
    edits: Vec<Edit>,
    /// The latest message so far, with its index unless it was added.
    last: Option<(Kind, Option<usize>)>,
    /// Templates that want turns count only `User` and `Words`.
    last_turn: Option<Kind>,
    /// The calls of the latest step that have no result yet, each with whether a message holds it.
    open_calls: Vec<(Call, bool)>,
}

impl Shaper<'_> {
    fn has(&self, rule: Rule) -> bool {
        self.rules.contains(&rule)
    }

    fn add(&mut self, message: &Message, next: Option<&Message>) {
        let (index, mut change) = (message.index, MessageChange::new(message.index));
        let kind = self.kind(message, &mut change);
        if kind != Kind::Result {
            self.close_step(index);
        }
        if let Some((last, Some(into))) = self.last
            && last == kind
            && self.joins(kind)
        {
            return self.edits.push(Edit::MergeMessage { index, into });
        }
        let is_first =
            self.last.is_none_or(|(last, _)| last == Kind::System) && self.last_turn.is_none();
        if self.has(Rule::StartsWithUser) && is_first && ![Kind::System, Kind::User].contains(&kind)
        {
            self.insert(Kind::User, USER_FILLER, index);
        }
        match kind {
            Kind::Calls => self.calls(message, next, &mut change),
            Kind::Result => self.result(message, &mut change),
            Kind::Words if self.has(Rule::WordsOrCalls) && message.text.is_empty() => {
                change.text = Some(MODEL_FILLER.into())
            }
            _ => {}
        }
        self.place(kind, Some(index), index);
        if change.source.is_some()
            || change.text.is_some()
            || change.calls.is_some()
            || change.call_id.is_some()
        {
            self.edits.push(Edit::ReplaceMessage(change));
        }
    }

    /// What the message is sent as, which may take another role.
    fn kind(&self, message: &Message, change: &mut MessageChange) -> Kind {
        let is_late = self.last.is_some_and(|(last, _)| last != Kind::System);
        let is_orphan = self.has(Rule::PairedResults) && self.open_calls.is_empty();
        let (kind, source) = match &*message.role {
            "user" => (Kind::User, None),
            "assistant" if message.calls.is_empty() => (Kind::Words, None),
            "assistant" => (Kind::Calls, None),
            "tool" | "function" if is_orphan => (Kind::User, Some(Source::Guard)),
            "tool" | "function" => (Kind::Result, None),
            _ if self.has(Rule::NoSystem) || is_late && self.has(Rule::OneSystem) => {
                (Kind::User, Some(Source::Guard))
            }
            role => (
                Kind::System,
                (role != "system" && self.has(Rule::OneSystem)).then_some(Source::System),
            ),
        };
        change.source = source;
        kind
    }

    fn joins(&self, kind: Kind) -> bool {
        match kind {
            Kind::System => self.has(Rule::OneSystem),
            Kind::User | Kind::Words => self.has(Rule::Alternation),
            Kind::Calls | Kind::Result => false,
        }
    }

    /// Notes the next message, after any filler that it needs `before` it.
    fn place(&mut self, kind: Kind, index: Option<usize>, before: usize) {
        let follows_result = self.last.is_some_and(|(last, _)| last == Kind::Result);
        let is_out_of_turn =
            self.has(Rule::Alternation) && self.last_turn.unwrap_or(Kind::Words) == kind;
        match kind {
            Kind::User if is_out_of_turn || follows_result && self.has(Rule::NoUserAfterResult) => {
                self.insert(Kind::Words, MODEL_FILLER, before);
            }
            Kind::Words if is_out_of_turn => self.insert(Kind::User, USER_FILLER, before),
            _ => {}
        }
        self.note(kind, index);
    }

    fn note(&mut self, kind: Kind, index: Option<usize>) {
        self.last = Some((kind, index));
        if [Kind::User, Kind::Words].contains(&kind) {
            self.last_turn = Some(kind);
        }
    }

    fn insert(&mut self, kind: Kind, text: &str, before: usize) {
        let source = if kind == Kind::User { Source::Guard } else { Source::Model };
        self.edits.push(Edit::AddMessage { source, text: text.into(), before: Some(before) });
        self.note(kind, None);
    }

    fn calls(&mut self, message: &Message, next: Option<&Message>, change: &mut MessageChange) {
        if self.has(Rule::WordsOrCalls) && !message.text.is_empty() {
            self.place(Kind::Words, None, message.index);
            self.insert(Kind::Words, &message.text, message.index);
            change.text = Some(String::new());
        }
        let mut calls: Vec<_> = message.calls.iter().map(|call| self.fitted(call)).collect();
        // The message keeps the call whose result comes first, and each of the others goes before its own result.
        let first = next.and_then(|next| {
            message.calls.iter().position(|call| Some(&call.id) == next.call_id.as_ref())
        });
        let only = self.has(Rule::SingleCalls).then(|| first.unwrap_or(0));
        self.open_calls = calls
            .iter()
            .enumerate()
            .map(|(at, call)| (call.clone(), only.is_none_or(|only| only == at)))
            .collect();
        if let Some(only) = only {
            calls = vec![calls.swap_remove(only)];
        }
        change.calls = Some(calls).filter(|calls| *calls != message.calls);
    }

    /// A call that has got no result, and so no message, is not left out.
    fn close_step(&mut self, before: usize) {
        let unplaced = self.open_calls.drain(..).filter(|(_, is_placed)| !is_placed);
        self.edits.extend(unplaced.map(|(call, _)| Edit::AddCalls { calls: vec![call], before }));
    }

    fn result(&mut self, message: &Message, change: &mut MessageChange) {
        let id = message.call_id.as_deref().map(|id| self.fitted_id(id));
        if !self.open_calls.is_empty() {
            let at = self.open_calls.iter().position(|(call, _)| Some(&call.id) == id.as_ref());
            if let (call, false) = self.open_calls.remove(at.unwrap_or(0)) {
                self.edits.push(Edit::AddCalls { calls: vec![call], before: message.index });
            }
        }
        change.call_id = id.filter(|id| Some(id) != message.call_id.as_ref());
    }

    fn fitted(&self, call: &Call) -> Call {
        let mut fitted = call.clone();
        fitted.id = self.fitted_id(&call.id);
        if self.has(Rule::JsonArguments)
            && serde_json::from_str::<Map<String, Value>>(&call.arguments).is_err()
        {
            let kept = if call.arguments.trim().is_empty() {
                json!({})
            } else {
                json!({"malformed_arguments": call.arguments})
            };
            fitted.arguments = kept.to_string();
        }
        fitted
    }

    fn fitted_id(&self, id: &str) -> String {
        if !self.has(Rule::ShortIds)
            || id.len() == ID_LENGTH && id.bytes().all(|byte| byte.is_ascii_alphanumeric())
        {
            return id.to_owned();
        }
        let mut hasher = DefaultHasher::new();
        id.hash(&mut hasher);
        format!("{:016x}", hasher.finish())[..ID_LENGTH].to_owned()
    }
}
