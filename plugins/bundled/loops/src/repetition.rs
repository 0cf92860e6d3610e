//! Finds the loop on which a text ends.

use std::ops::Range;

/// A longer stretch that comes round again is not looked for.
const MAX_PERIOD_BYTES: usize = 4 << 10;
const MIN_ROUNDS: usize = 4;

/// If `text` ends on at least `least` bytes that only repeat, returns the first round of them.
pub(crate) fn first_round(text: &str, least: usize) -> Option<Range<usize>> {
    let text = text.as_bytes();
    // For the last `length` bytes, the longest end of them with which they also start. So it is linear, as in
    // the search of Knuth, Morris and Pratt.
    let from_end = |offset: usize| text[text.len() - 1 - offset];
    let (mut borders, mut period) = (vec![0], None);
    for length in 2..=text.len().min(MAX_PERIOD_BYTES * MIN_ROUNDS) {
        let (byte, mut border) = (from_end(length - 1), borders[length - 2]);
        while border > 0 && from_end(border) != byte {
            border = borders[border - 1];
        }
        border += usize::from(from_end(border) == byte);
        borders.push(border);
        if length >= least && length >= (length - border) * MIN_ROUNDS {
            period = Some(length - border);
            break;
        }
    }
    let period = period?;
    let start = (period..text.len())
        .rfind(|&at| text[at] != text[at - period])
        .map_or(0, |at| at + 1 - period);
    Some(start..start + period)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_loop_is_found_wherever_it_breaks_off_and_one_round_is_kept() {
        for round in [
            "\n",
            "no ",
            "Wait, let me check that again. ",
            &(0..300).map(|n| format!("{n} ")).collect::<String>(),
        ] {
            let text = format!("First.{}", round.repeat(4 + 2048 / round.len()));
            for cut in [0, round.len() / 2] {
                let text = format!("{text}{}", &round[..cut]);
                assert_eq!(first_round(&text, 2048), Some(6..6 + round.len()), "{round:?}");
            }
        }
    }

    #[test]
    fn text_that_moves_on_is_no_loop() {
        let rows: String = (0..900).map(|n| format!("| row | {n} | 0 | 0 | 0 |\n")).collect();
        let paragraph: String = (0..300).map(|n| format!("{n} ")).collect();
        for text in [
            rows,
            paragraph.repeat(3),
            "-".repeat(2047),
            "ab".repeat(4000) + " So that is all.",
            String::new(),
        ] {
            assert_eq!(first_round(&text, 2048), None);
        }
    }
}
