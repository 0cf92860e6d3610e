//! Reads a backend's completion, whole or chunk by chunk.

use std::collections::HashMap;

use forgeguard_core::{Call, Meta, Reply};
use serde_json::Value;
use serde_json::value::RawValue;

use super::arguments::{Pieces, starts_anew};
use super::message::{CALL_EXTRAS, Custom, Function, REASONING_KEY, text_of, wrap_input};
use super::template::{ChunkTemplate, Target};
use super::tools::CUSTOM;
use crate::object::{JsonObject, Open, known};
use crate::{fresh_id, unix_time};

/// The `finish_reason`s of a reply that the backend has given up on.
pub(crate) const ABORTED: [&str; 2] = ["abort", "error"];

known! {
    struct Completion<'a> {
        id: Option<&'a RawValue>,
        object: Option<&'a RawValue>,
        created: Option<&'a RawValue>,
        model: Option<&'a RawValue>,
        choices: Option<Vec<Open<'a, Choice<'a>>>>,
        usage: Option<Value>,
        error: Option<&'a RawValue>,
    }
}

known! {
    struct Choice<'a> {
        index: Option<&'a RawValue>,
        message: Option<Open<'a, Delta<'a>>>,
        delta: Option<Open<'a, Delta<'a>>>,
        finish_reason: Option<String>,
    }
}

known! {
    struct Delta<'a> {
        role: Option<&'a RawValue>,
        content: Option<&'a RawValue>,
        reasoning_content: Option<&'a RawValue>,
        reasoning: Option<&'a RawValue>,
        tool_calls: Option<Vec<Open<'a, CallPiece<'a>>>>,
    }
}

known! {
    struct CallPiece<'a> {
        index: Option<u64>,
        id: Option<String>,
        r#type: Option<&'a RawValue>,
        function: Option<Function<'a>>,
        custom: Option<Custom<'a>>,
    }
}

/// Why a piece of JSON added nothing to the reply.
pub(crate) enum DecodeError<'a> {
    Malformed(serde_json::Error),
    /// The backend reported this error in place of a completion.
    Reported(&'a RawValue),
}

/// What a choice held beside the reply, such as log probabilities.
#[derive(Default)]
pub(crate) struct ChoiceExtras {
    pub(crate) choice: JsonObject,
    pub(crate) message: JsonObject,
}

/// All of one completion that is not the [`Reply`].
#[derive(Default)]
pub(crate) struct Envelope {
    /// `id`, `created` and `model`, from the first chunk.
    pub(crate) identity: Option<JsonObject>,
    /// Other top-level members, from the last chunk that had any.
    pub(crate) rest: JsonObject,
    pub(crate) choice_extras: Vec<ChoiceExtras>,
    /// Unknown members of calls, by call id.
    pub(crate) call_extras: HashMap<String, JsonObject>,
    pub(crate) usage: Option<Value>,
    /// Servers disagree on the key, and the client gets the one that its server uses.
    pub(crate) reasoning_keys: &'static [&'static str],
    pub(crate) has_choice: bool,
    /// How much has been kept, reply included.
    pub(crate) bytes: usize,
    /// The place in the reply of the latest call with each wire index.
    call_places: HashMap<Option<u64>, usize>,
    /// For each call of the reply.
    pieces: Vec<Pieces>,
    /// Reads the next chunk quickly, if it differs from the latest in one string alone.
    template: Option<ChunkTemplate>,
}

impl Envelope {
    /// Adds a completion or a chunk of one. `model` stands in if the backend names none.
    pub(crate) fn absorb<'a>(
        &mut self,
        json: &'a str,
        model: &str,
        reply: &mut Reply,
    ) -> Result<(), DecodeError<'a>> {
        if let Some(template) = &self.template
            && let Some(piece) = template.fill(json)
        {
            let text = match template.target {
                Target::Content => &mut reply.content,
                Target::Reasoning => &mut reply.reasoning,
                Target::Arguments(place) => {
                    self.bytes += self.pieces[place].add(&mut reply.calls[place].arguments, &piece);
                    return Ok(());
                }
            };
            self.bytes += piece.len();
            text.push_str(&piece);
            return Ok(());
        }
        self.template = None;
        let mut completion: Open<'_, Completion<'_>> =
            serde_json::from_str(json).map_err(DecodeError::Malformed)?;
        if let Some(error) = completion.known.error {
            return Err(DecodeError::Reported(error));
        }
        let choice = completion.known.choices.take().and_then(|choices| choices.into_iter().next());
        let is_last = choice.as_ref().is_none_or(|choice| choice.known.finish_reason.is_some());
        if !completion.rest.is_empty() && (is_last || !self.has_choice) {
            self.rest = completion.rest();
        }
        self.usage = completion.known.usage.take().or(self.usage.take());
        if let Some(choice) = choice {
            self.has_choice = true;
            self.identity.get_or_insert_with(|| identity(&completion.known, model));
            let lone = self.absorb_choice(choice, reply).map_err(DecodeError::Malformed)?;
            self.template = lone
                .filter(|_| !is_last)
                .and_then(|(piece, to)| ChunkTemplate::new(json, piece, to));
        }
        Ok(())
    }

    /// Settles what only the end of the reply can tell.
    pub(crate) fn finish(&mut self, reply: &mut Reply) {
        for (pieces, call) in self.pieces.iter_mut().zip(&mut reply.calls) {
            pieces.finish(&mut call.arguments);
            if call.meta == CUSTOM {
                wrap_input(call);
            }
        }
    }

    /// What the backend must get back with `reply`, which is complete.
    pub(crate) fn provider_data(&self, reply: &Reply) -> Meta {
        let key = self.reasoning_keys.first().filter(|_| !reply.reasoning.is_empty());
        let extras =
            |call: &Call| Some((call.id.clone(), self.call_extras.get(&call.id)?.to_value()?));
        let extras = Some(reply.calls.iter().filter_map(extras).collect::<Meta>())
            .filter(|all| !all.is_empty());
        let key = key.map(|key| (REASONING_KEY.to_owned(), Value::from(*key)));
        key.into_iter().chain(extras.map(|all| (CALL_EXTRAS.to_owned(), all.into()))).collect()
    }

    /// Returns the one string that the choice adds, if it brings nothing else.
    fn absorb_choice<'a>(
        &mut self,
        mut choice: Open<'a, Choice<'a>>,
        reply: &mut Reply,
    ) -> serde_json::Result<Option<(&'a RawValue, Target)>> {
        let is_whole = choice.known.message.is_some();
        let words = choice.known.message.take().or(choice.known.delta.take()).unwrap_or_default();
        let has_extras = is_whole || choice.has_unknown_values() || words.has_unknown_values();
        if has_extras {
            let extras = ChoiceExtras { choice: choice.rest(), message: words.rest() };
            self.bytes += extras.choice.len() + extras.message.len();
            self.choice_extras.push(extras);
        }
        if let Some(reason) = choice.known.finish_reason.filter(|reason| !reason.is_empty()) {
            reply.finish_reason = Some(usual_finish_reason(reason));
        }
        let Delta { content, reasoning_content, reasoning, tool_calls, .. } = words.known;
        self.reasoning_keys = match (reasoning_content, reasoning) {
            (Some(_), Some(_)) => &["reasoning_content", "reasoning"],
            (Some(_), None) => &["reasoning_content"],
            (None, Some(_)) => &["reasoning"],
            (None, None) => self.reasoning_keys,
        };
        let reasoning = reasoning_content.or(reasoning);
        for (piece, text) in [(content, &mut reply.content), (reasoning, &mut reply.reasoning)] {
            let piece = piece.map(text_of).transpose()?.unwrap_or_default();
            self.bytes += piece.len();
            text.push_str(&piece);
        }
        let (mut calls, mut arguments) = (0, None);
        for piece in tool_calls.into_iter().flatten() {
            (calls, arguments) = (calls + 1, self.absorb_call(piece, is_whole, &mut reply.calls));
        }
        let lone = match (content, reasoning, calls) {
            (Some(piece), None, 0) => Some((piece, Target::Content)),
            (None, Some(piece), 0) => Some((piece, Target::Reasoning)),
            (None, None, 1) => arguments,
            _ => None,
        };
        Ok(lone.filter(|_| !has_extras))
    }

    /// Returns the piece's arguments, if it brings nothing else.
    fn absorb_call<'a>(
        &mut self,
        piece: Open<'a, CallPiece<'a>>,
        is_whole: bool,
        calls: &mut Vec<Call>,
    ) -> Option<(&'a RawValue, Target)> {
        let rest = piece.has_unknown_values().then(|| piece.rest());
        let CallPiece { index, id, function, custom, .. } = piece.known;
        let custom = custom.and_then(Custom::into_function);
        let (id, is_custom, function) =
            (id.unwrap_or_default(), custom.is_some(), custom.or(function).unwrap_or_default());
        let (name, arguments) =
            (function.name.as_deref().unwrap_or_default(), function.arguments());
        // Some servers send no index, or the same one for every call. A name with a new id, or
        // another name once arguments have begun, starts a call all the same.
        let continues = |call: &Call| {
            let is_other = !id.is_empty() && id != call.id
                || name != call.name && !call.name.is_empty() && !call.arguments.is_empty();
            !is_whole && (name.is_empty() || !is_other)
        };
        let place = self.call_places.get(&index).copied().filter(|&place| continues(&calls[place]));
        // Others count the index up with each piece. Arguments with no name and no id of their own start no call.
        let goes_on = |last: &Call| {
            !is_whole
                && name.is_empty()
                && (id.is_empty() || id == last.id)
                && !starts_anew(&last.arguments, &arguments)
        };
        let place = place.or_else(|| calls.last().is_some_and(goes_on).then(|| calls.len() - 1));
        let place = place.unwrap_or_else(|| {
            self.bytes += size_of::<Call>() + id.len();
            self.call_places.insert(index, calls.len());
            self.pieces.push(if is_custom { Pieces::Increments } else { Pieces::default() });
            calls.push(Call {
                id,
                meta: if is_custom { CUSTOM } else { "" }.to_owned(),
                ..Call::default()
            });
            calls.len() - 1
        });
        let call = &mut calls[place];
        if name != call.name {
            call.name.push_str(name);
        }
        self.bytes += name.len() + self.pieces[place].add(&mut call.arguments, &arguments);
        if let Some(rest) = rest {
            self.bytes += rest.len();
            self.call_extras.insert(call.id.clone(), rest);
            return None;
        }
        function
            .arguments
            .filter(|_| name.is_empty())
            .map(|piece| (piece, Target::Arguments(place)))
    }
}

/// Servers have their own words for a reply that the model did not end, and clients know none of them.
fn usual_finish_reason(reason: String) -> String {
    match &*reason.to_ascii_lowercase() {
        "length" | "max_tokens" | "model_length" => "length".into(),
        "abort" | "aborted" | "cancelled" | "canceled" | "interrupted" => ABORTED[0].into(),
        "error" | "failed" | "insufficient_system_resource" | "timeout" => ABORTED[1].into(),
        _ => reason,
    }
}

pub(crate) fn made_up_identity(model: &str) -> JsonObject {
    identity(&Completion::default(), model)
}

/// Clients insist on these members, and not every server sends them.
fn identity(completion: &Completion<'_>, model: &str) -> JsonObject {
    let or = |json: Option<&RawValue>, made_up: &dyn Fn() -> Value| {
        json.map_or_else(|| made_up().to_string(), |json| json.get().to_owned())
    };

    JsonObject::default()
        .raw("id", or(completion.id, &|| fresh_id("chatcmpl-").into()))
        .raw("created", or(completion.created, &|| unix_time().into()))
        .raw("model", or(completion.model, &|| model.into()))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn calls_from(pieces: &[Value]) -> Vec<String> {
        let (mut envelope, mut reply) = (Envelope::default(), Reply::default());
        for piece in pieces {
            let chunk = json!({"choices": [{"delta": {"tool_calls": [piece]}}]}).to_string();
            assert!(envelope.absorb(&chunk, "m", &mut reply).is_ok());
        }
        envelope.finish(&mut reply);
        reply.calls.iter().map(|call| format!("{}{}", call.name, call.arguments)).collect()
    }

    fn piece(index: Option<u64>, id: Option<&str>, name: Option<&str>, arguments: &str) -> Value {
        json!({"index": index, "id": id, "function": {"name": name, "arguments": arguments}})
    }

    #[test]
    fn interleaved_pieces_join_by_index() {
        let pieces = [
            piece(Some(0), Some("x"), Some("a"), "{"),
            piece(Some(7), Some("y"), Some("b"), "["),
            piece(Some(0), None, None, "}"),
            piece(Some(7), Some("y"), Some("b"), "]"),
        ];
        assert_eq!(calls_from(&pieces), ["a{}", "b[]"]);
    }

    #[test]
    fn a_chunk_reads_the_same_whichever_came_before_it() {
        let forms = [
            r#"{"content": X}"#,
            r#"{"content": X, "reasoning": "r"}"#,
            r#"{"reasoning_content": X}"#,
            r#"{"content": X, "audio": 1}"#,
            r#"{"tool_calls": [{"index": 0, "function": {"arguments": X}}]}"#,
            r#"{"tool_calls": [{"index": 1, "id": "b", "function": {"name": "f", "arguments": X}}]}"#,
        ];
        let pieces = [r#""a""#, r#""\u00e9\n""#, "null", r#""x", "reasoning": "y""#, r#""\ud800""#];
        let chunks: Vec<_> = forms
            .iter()
            .flat_map(|form| pieces.map(|piece| form.replace('X', piece)))
            .map(|delta| format!(r#"{{"choices": [{{"delta": {delta}}}]}}"#))
            .collect();
        let read = |chunks: [&String; 3], forgets: bool| {
            let (mut envelope, mut reply) = (Envelope::default(), Reply::default());
            let results = chunks.map(|chunk| {
                envelope.template.take_if(|_| forgets);
                envelope.absorb(chunk, "m", &mut reply).is_ok()
            });
            format!("{results:?} {reply:?} {} {}", envelope.bytes, envelope.choice_extras.len())
        };
        for first in &chunks {
            for second in &chunks {
                assert_eq!(read([first, second, first], false), read([first, second, first], true));
            }
        }
    }

    #[test]
    fn arguments_read_the_same_in_increments_in_growing_pieces_and_under_a_growing_index() {
        for arguments in [
            r#"{"city": "Turku"}"#,
            r#"{"a":{"a":{"a":{"a":{"a":{"a":{"a":{"a":{"a":{"a":1}}}}}}}}}}"#,
        ] {
            for size in 1..arguments.len() {
                let cuts: Vec<_> = (0..arguments.len())
                    .step_by(size)
                    .map(|start| (start, arguments.len().min(start + size)))
                    .collect();
                for (is_cumulative, index_step) in [(false, 0), (true, 0), (false, 1), (true, 1)] {
                    let pieces = cuts.iter().zip(1..).map(|(&(start, end), number)| {
                        let start = if is_cumulative { 0 } else { start };
                        piece(Some(number * index_step), None, None, &arguments[start..end])
                    });
                    let pieces: Vec<_> = [piece(Some(0), Some("x"), Some("f"), "")]
                        .into_iter()
                        .chain(pieces)
                        .collect();
                    assert_eq!(
                        calls_from(&pieces),
                        [format!("f{arguments}")],
                        "{size} {is_cumulative}"
                    );
                }
            }
        }
        let nested = [r#"{"a":"#, r#"{"a":1}}"#].map(|text| piece(Some(0), None, Some("f"), text));
        assert_eq!(calls_from(&nested), [r#"f{"a":{"a":1}}"#]);
    }

    #[test]
    fn a_nameless_piece_at_a_new_index_starts_a_call_only_after_a_complete_one() {
        let first = piece(Some(0), Some("x"), Some("f"), "{}");
        assert_eq!(calls_from(&[first.clone(), piece(Some(1), None, None, "")]), ["f{}"]);
        let late_name =
            [first, piece(Some(1), None, None, r#"{"a":1}"#), piece(Some(1), None, Some("g"), "")];
        assert_eq!(calls_from(&late_name), ["f{}", r#"g{"a":1}"#]);
    }

    #[test]
    fn growing_arguments_that_need_repair_are_left_as_they_end() {
        let pieces = [r#"{"a""#, r#"{"a": 1,}"#].map(|text| piece(Some(0), None, Some("f"), text));
        assert_eq!(calls_from(&pieces), [r#"f{"a": 1,}"#]);
    }

    #[test]
    fn calls_that_share_an_index_stay_apart() {
        for index in [None, Some(0)] {
            let by_id = [
                piece(index, Some("x"), Some("a"), "{}"),
                piece(index, Some("y"), Some("a"), "{}"),
            ];
            assert_eq!(calls_from(&by_id), ["a{}", "a{}"]);
            let by_name =
                [piece(index, None, Some("a"), "{}"), piece(index, None, Some("b"), "{}")];
            assert_eq!(calls_from(&by_name), ["a{}", "b{}"]);
        }
    }
}
