//! BM25, with no stemming: tool names are not English.

use forgeguard_plugin::ToolSpec;

const MAX_QUERY_BYTES: usize = 2000;
const K1: f64 = 1.5;
const B: f64 = 0.75;

fn terms(text: &str) -> Vec<String> {
    let words = text.split(|c: char| !c.is_alphanumeric() && c != '_');
    words.filter(|word| !word.is_empty()).map(str::to_lowercase).collect()
}

/// The places of the `tools` that have a term of `query`, the best first.
pub fn rank_tools(query: &str, tools: &[ToolSpec]) -> Vec<usize> {
    let text = |tool: &ToolSpec| {
        format!("{} {} {}", tool.name, words_of_name(&tool.name), tool.description)
    };
    best_first(
        &query[..query.floor_char_boundary(MAX_QUERY_BYTES)],
        &tools.iter().map(text).collect::<Vec<_>>(),
    )
}

fn words_of_name(name: &str) -> String {
    let mut words = String::new();
    for sign in name.chars() {
        if sign.is_uppercase() && words.ends_with(char::is_lowercase) {
            words.push(' ');
        }
        words.push(if sign == '_' { ' ' } else { sign });
    }
    words
}

fn best_first(query: &str, texts: &[String]) -> Vec<usize> {
    let texts: Vec<_> = texts.iter().map(|text| terms(text)).collect();
    let mean_length = texts.iter().map(Vec::len).sum::<usize>() as f64 / texts.len() as f64;
    let mut scores = vec![0.0; texts.len()];
    for term in terms(query) {
        let having = texts.iter().filter(|text| text.contains(&term)).count() as f64;
        let rarity = ((texts.len() as f64 - having + 0.5) / (having + 0.5)).ln_1p();
        for (text, score) in texts.iter().zip(&mut scores) {
            let times = text.iter().filter(|word| **word == term).count() as f64;
            let damping = K1 * (1.0 - B + B * text.len() as f64 / mean_length);
            *score += rarity * times * (K1 + 1.0) / (times + damping);
        }
    }
    let mut places: Vec<_> = (0..texts.len()).filter(|&at| scores[at] > 0.0).collect();
    places.sort_by(|&a, &b| f64::total_cmp(&scores[b], &scores[a]));
    places
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_rare_term_and_a_short_text_count_for_more() {
        let texts =
            ["read a file from the disk", "Read a file", "send MAIL", "other"].map(String::from);
        assert_eq!(best_first("file, mail", &texts), [2, 1, 0]);
    }
}
