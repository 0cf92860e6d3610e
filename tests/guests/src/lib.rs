//! Ways to misbehave, for the guests in `examples/`.

use std::hint::black_box;
use std::time::Duration;

/// Does what `text` asks for after `word`, as in `@parser loop`, and returns the act's name.
pub fn misbehave<'a>(word: &str, text: &'a str) -> Option<&'a str> {
    let act = text.split_once(word)?.1.split(|c: char| !c.is_alphabetic()).nth(1)?;
    match act {
        "loop" => while black_box(true) {},
        "sleep" => std::thread::sleep(Duration::from_secs(3600)),
        "trap" => assert!(black_box(false), "as asked\nERROR a forged line"),
        "exit" => std::process::exit(0),
        "recurse" => drop(recurse(0)),
        "eat" => loop {
            black_box(vec![1_u8; 1 << 20].leak());
        },
        "flood" => (0..200).for_each(|_| eprintln!("{}", "noise ".repeat(2000))),
        _ => {}
    }
    Some(act)
}

fn recurse(depth: u64) -> u64 {
    if black_box(true) { black_box(recurse(depth + 1)) + 1 } else { depth }
}
