//! Keeps the start and the end of a stream of any length.

use std::collections::VecDeque;

const HALF_BYTES: usize = 128 << 10;
const HALF_OF_WHOLE_BYTES: usize = 2 << 20;

pub(crate) struct Output {
    /// How much is kept at each end.
    half: usize,
    head: Vec<u8>,
    dropped: u64,
    tail: VecDeque<u8>,
}

impl Output {
    pub(crate) fn new(keeps_whole: bool) -> Self {
        let half = if keeps_whole { HALF_OF_WHOLE_BYTES } else { HALF_BYTES };
        Self { half, head: Vec::new(), dropped: 0, tail: VecDeque::new() }
    }
    pub(crate) fn push(&mut self, bytes: &[u8]) {
        let (head, tail) = bytes.split_at(bytes.len().min(self.half - self.head.len()));
        self.head.extend(head);
        self.tail.extend(tail);
        let excess = self.tail.len().saturating_sub(self.half);
        self.tail.drain(..excess);
        self.dropped += excess as u64;
    }

    /// All that is new. Unless the stream has ended, half a character is kept for the next time.
    pub(crate) fn take(&mut self, has_ended: bool) -> String {
        let empty = Self { half: self.half, ..Self::new(false) };
        let Self { head: mut bytes, dropped, tail, .. } = std::mem::replace(self, empty);
        if dropped == 0 {
            bytes.extend(tail);
        } else {
            let before = bytes.split_off(whole_characters(&bytes)).len();
            let after = tail.iter().take(3).take_while(|&&byte| byte & 0xc0 == 0x80).count();
            let gap = dropped + (before + after) as u64;
            bytes.extend(format!("\n[{gap} bytes were left out here.]\n").bytes());
            bytes.extend(tail.range(after..));
        }
        if !has_ended {
            self.head = bytes.split_off(whole_characters(&bytes));
        }
        String::from_utf8_lossy(&bytes).into_owned()
    }
}

/// The length of `bytes` without a character that is cut off at their end.
fn whole_characters(bytes: &[u8]) -> usize {
    let last = bytes.utf8_chunks().last().map_or(&[][..], |chunk| chunk.invalid());
    let is_cut = str::from_utf8(last).is_err_and(|error| error.error_len().is_none());
    bytes.len() - if is_cut { last.len() } else { 0 }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_character_is_split_between_two_reads_or_at_the_gap() {
        let mut output = Output::new(false);
        output.push(b"a\xe2\x82");
        assert_eq!(output.take(false), "a");
        output.push(b"\xac\xff");
        assert_eq!(output.take(false), "€\u{fffd}");

        output.push("€".repeat(100_000).as_bytes());
        let half = "€".repeat(HALF_BYTES / 3);
        assert!(output.take(true) == format!("{half}\n[37860 bytes were left out here.]\n{half}"));
    }
}
