//! The operator's rules for commands.
//!
//! A rule that allows must fit word for word. One that restricts also fits the program under any
//! path or wrapper, with flags before its subcommand and the other arguments in any order.

use serde::Deserialize;

use crate::script::{Script, Word, base_name};

const BUILT_IN: [(&str, Decision); 7] = [
    ("sudo", Decision::Forbid),
    ("git reset --hard", Decision::Forbid),
    ("rm -rf", Decision::Prompt),
    ("rm -Rf", Decision::Prompt),
    ("rm --recursive --force", Decision::Prompt),
    ("curl", Decision::Prompt),
    ("wget", Decision::Prompt),
];

/// From the most lenient to the strictest.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Decision {
    /// It runs.
    Allow,
    /// It runs if it is approved.
    #[serde(alias = "ask")]
    Prompt,
    /// No approval makes it run.
    #[serde(alias = "forbidden", alias = "deny")]
    Forbid,
}

/// A decision, with its cause.
#[derive(Debug)]
pub struct Judgement {
    /// What becomes of the script.
    pub decision: Decision,
    /// A phrase, such as "the rule for `sudo`".
    pub cause: String,
}

/// `[[shell.rules]]`.
#[derive(Debug, Clone, Deserialize)]
#[serde(try_from = "WrittenRule")]
pub(crate) struct Rule {
    pattern: Pattern,
    decision: Decision,
    justification: Option<String>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct WrittenRule {
    pattern: Pattern,
    decision: Option<Decision>,
    justification: Option<String>,
}

impl TryFrom<WrittenRule> for Rule {
    type Error = &'static str;

    fn try_from(
        WrittenRule { pattern, decision, justification }: WrittenRule,
    ) -> Result<Self, Self::Error> {
        // A justification is shown only when a command is held back, so its author may have meant that.
        if decision.is_none() && justification.is_some() {
            return Err(
                "a rule with a `justification` needs a `decision`: allow, prompt or forbid",
            );
        }
        Ok(Self { pattern, decision: decision.unwrap_or(Decision::Allow), justification })
    }
}

/// A program and its first arguments.
#[derive(Debug, Clone, PartialEq, Eq, Deserialize)]
#[serde(try_from = "Vec<String>")]
struct Pattern(Vec<String>);

impl TryFrom<Vec<String>> for Pattern {
    type Error = &'static str;

    fn try_from(words: Vec<String>) -> Result<Self, Self::Error> {
        match words.first() {
            Some(program) if !program.is_empty() && !program.contains(char::is_whitespace) => {
                Ok(Self(words))
            }
            _ => Err("a pattern is a list of single words, such as [\"git\", \"push\"]"),
        }
    }
}

impl Rule {
    /// `None` if that depends on what a word expands to.
    fn fits(&self, words: &[Word]) -> Option<bool> {
        let pattern = &self.pattern.0;
        if self.decision == Decision::Allow {
            return Some(
                words.iter().take(pattern.len()).map(Option::as_ref).eq(pattern.iter().map(Some)),
            );
        }
        if words[0].as_deref().map(base_name) != Some(base_name(&pattern[0])) {
            return Some(false);
        }
        if let Some(subcommand) = pattern.get(1).filter(|word| !word.starts_with('-')) {
            let is_flag = |word: &Word| word.as_ref().is_some_and(|word| word.starts_with('-'));
            let operand =
                words.windows(2).position(|pair| !is_flag(&pair[0]) && !is_flag(&pair[1]));
            let head = &words[1..operand.map_or(words.len(), |at| at + 2)];
            if !head.iter().any(|word| word.as_ref().is_none_or(|word| word == subcommand)) {
                return Some(false);
            }
        }
        let arguments = || words[1..].iter().flatten().map(String::as_str);
        let is_given = |wanted: &String| match short_flags(wanted) {
            Some(flags) => flags
                .chars()
                .all(|flag| arguments().filter_map(short_flags).any(|own| own.contains(flag))),
            None => arguments().any(|own| own == wanted),
        };
        let fits = pattern[1..].iter().all(is_given);
        (fits || !words.contains(&None)).then_some(fits)
    }

    fn judgement(&self) -> Judgement {
        let why = self.justification.as_ref().map(|why| format!(" ({why})")).unwrap_or_default();
        Judgement {
            decision: self.decision,
            cause: format!("the rule for `{}`{why}", self.pattern.0.join(" ")),
        }
    }
}

fn short_flags(word: &str) -> Option<&str> {
    word.strip_prefix('-')
        .filter(|flags| !flags.is_empty() && flags.bytes().all(|flag| flag.is_ascii_alphabetic()))
}

pub(crate) struct Policy {
    rules: Vec<Rule>,
    built_in: Vec<Rule>,
    unmatched: Decision,
}

impl Policy {
    /// One of `rules` replaces the built-in rule with its pattern.
    pub(crate) fn new(rules: Vec<Rule>, unmatched: Decision) -> Self {
        let rule = |(words, decision): (&str, _)| Rule {
            pattern: Pattern(words.split(' ').map(String::from).collect()),
            decision,
            justification: None,
        };
        let mut built_in = Vec::from(BUILT_IN.map(rule));
        built_in.retain(|built_in| rules.iter().all(|rule| rule.pattern != built_in.pattern));
        Self { rules, built_in, unmatched }
    }

    pub(crate) fn judge(&self, text: &str) -> Judgement {
        let Script { commands, wrapped, does_more, is_obscure, .. } = Script::read(text);
        let default = |what: &str| Judgement {
            decision: self.unmatched,
            cause: format!("no rule allows {what}"),
        };
        let mut judgements =
            Vec::from_iter(does_more.then(|| default("its variables, tests or redirections")));
        for words in commands.iter().filter(|words| self.own_rule(words).is_none()) {
            judgements.push(default(&format!("`{:.80}`", words[0].as_deref().unwrap_or("…"))));
        }
        let (all, mut is_open) = (|| self.rules.iter().chain(&self.built_in), is_obscure);
        for words in commands.iter().chain(&wrapped) {
            // A built-in rule only ever restricts, and gives way to one that goes on from its pattern.
            let own = self.own_rule(words);
            let applies = |rule: &&Rule| {
                rule.fits(words) == Some(true)
                    && own.is_none_or(|own| !own.pattern.0.starts_with(&rule.pattern.0))
            };
            judgements.extend(self.built_in.iter().filter(applies).chain(own).map(Rule::judgement));
            is_open |= all().any(|rule| rule.fits(words).is_none());
        }
        if is_open {
            let cause = "only running it would tell all that it runs".into();
            judgements.push(Judgement { decision: self.unmatched.max(Decision::Prompt), cause });
        }
        if is_obscure {
            // Approval may be automatic, so the bare words are searched too.
            let bare = text.replace("\\\n", "").replace(['\\', '\'', '"'], "");
            let words: Vec<_> = bare
                .split(|c: char| c.is_whitespace() || "`$(){}<>|&;=,".contains(c))
                .map(base_name)
                .collect();
            let is_named =
                |rule: &&Rule| rule.pattern.0.iter().all(|word| words.contains(&base_name(word)));
            judgements.extend(
                all()
                    .filter(|rule| rule.decision == Decision::Forbid)
                    .filter(is_named)
                    .map(Rule::judgement),
            );
        }
        let strictest = judgements.into_iter().max_by_key(|judgement| judgement.decision);
        strictest.unwrap_or(Judgement { decision: Decision::Allow, cause: String::new() })
    }

    /// The longest pattern wins, and among equals the strictest.
    fn own_rule(&self, words: &[Word]) -> Option<&Rule> {
        let fitting = self.rules.iter().filter(|rule| rule.fits(words) == Some(true));
        fitting.max_by_key(|rule| (rule.pattern.0.len(), rule.decision))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn decisions(unmatched: Decision, scripts: &[&str], expected: Decision) {
        let allow = |words: &str| Rule {
            pattern: Pattern(words.split(' ').map(String::from).collect()),
            decision: Decision::Allow,
            justification: None,
        };
        let policy = Policy::new(
            ["ls", "echo", "cat", "git", "curl localhost"].map(allow).into(),
            unmatched,
        );
        let wrong: Vec<_> =
            scripts.iter().filter(|script| policy.judge(script).decision != expected).collect();
        assert!(wrong.is_empty(), "not {expected:?}: {wrong:#?}");
    }

    #[test]
    fn a_script_runs_unasked_if_a_rule_allows_each_of_its_commands() {
        let scripts = [
            "ls -l *.rs | cat && echo \"$(ls) $HOME\"; (git status) 2>&1 >/dev/null # sudo",
            "echo 'sudo $(rm -rf x)' sudo",
            "cat <<'END'\n$(sudo x)\nEND",
            "curl localhost",
            "l's' \\\n  -l",
            "git reset --soft",
        ];
        decisions(Decision::Prompt, &scripts, Decision::Allow);
    }

    #[test]
    fn nothing_rides_along_with_an_allowed_command() {
        let scripts = [
            "ls; touch x",
            "ls && touch x",
            "ls | touch x",
            "ls & touch x",
            "ls\ntouch x",
            "ls\n\\touch x",
            "echo $(touch x)",
            "echo `touch x`",
            "echo \"`touch x`\"",
            "cat <(touch x)",
            "echo ${a:-`touch x`}",
            "cat <<END\n`touch x`\nEND",
            "cat <<END\n  $(touch x)\nEND",
            "echo a\\ #; touch x",
            "echo a\r#; touch x",
            "echo `echo \\`touch x\\``",
            "./ls",
            "PATH=. ls",
            "export PATH=.; ls",
            "ls() { touch x; }; ls",
            "for PATH in .; do ls; done",
            "echo a > x",
            "echo a >& x",
            "ls 'open",
            "$a",
            "curl example.com",
            "git $a",
            "echo $((a))",
        ];
        decisions(Decision::Prompt, &scripts, Decision::Prompt);
    }

    #[test]
    fn a_forbidden_command_is_found_wherever_it_stands() {
        let scripts = [
            "ls && sudo x",
            "ls | sudo x",
            "echo $(sudo x)",
            "echo \"`sudo x`\"",
            "/usr/bin/sudo x",
            "s\\udo x",
            "'su'do x",
            "su\\\ndo x",
            "A=1 sudo x",
            "env A=1 nice -n 1 sudo x",
            "find . -exec sudo x {} \\;",
            "bash -ec 'ls; sudo x'",
            "timeout 5 sh -c \"eval 'sudo x'\"",
            "echo 'sudo x' | sh",
            "a=sudo; $a x",
            "{sudo,x}",
            "$'sudo' x",
            "if true; then sudo x; fi",
            "f() { sudo x; }",
            "cat <<END\n`sudo x`\nEND",
            "git -C a reset HEAD~1 --hard",
            "git >/dev/null reset --hard",
            "time sudo x",
            "env -S 'sudo x'",
            "flock file sudo x",
            "xargs -I x sudo x",
            "a='b[$(sudo x)]'; echo $((a))",
            "bash -o errexit -c 'sudo x'",
            "bash -s a <<< 'sudo x'",
        ];
        decisions(Decision::Allow, &scripts, Decision::Forbid);
    }

    #[test]
    fn the_default_is_for_plain_commands_that_no_rule_names() {
        let plain = [
            "make -j2 && A=1 ./run \"${B}\" > log",
            "rm -r x",
            "find . -name '*.rs'",
            "bash build.sh",
        ];
        decisions(Decision::Allow, &plain, Decision::Allow);
        decisions(Decision::Forbid, &plain, Decision::Forbid);
        decisions(
            Decision::Allow,
            &["rm -f -r x", "xargs rm -vfr", "$(cat name) x", "cat x | bash"],
            Decision::Prompt,
        );
    }

    #[test]
    fn to_name_a_forbidden_command_is_not_to_run_it() {
        let scripts = [
            "git commit -m \"$(cat <<'EOF'\nDrop sudo, and reset --hard\nEOF\n)\"",
            "grep -n sudo \"${HOME}/x\" 'a'",
            "git log --grep reset --hard",
            "git grep sudo -- *.md",
            "command -v sudo",
            "find . -name sudo | xargs grep -l sudo",
        ];
        decisions(Decision::Allow, &scripts, Decision::Allow);
    }

    #[test]
    fn a_built_in_rule_never_softens_the_operators() {
        decisions(Decision::Forbid, &["rm -rf x", "wget x"], Decision::Forbid);
        let rule = Rule {
            pattern: Pattern(vec!["rm".into()]),
            decision: Decision::Forbid,
            justification: None,
        };
        assert_eq!(
            Policy::new(vec![rule], Decision::Allow).judge("rm -rf x").decision,
            Decision::Forbid
        );
    }

    #[test]
    fn a_script_that_is_too_costly_to_read_needs_approval() {
        decisions(
            Decision::Allow,
            &[&"a|".repeat(60_000), &"a=(".repeat(40_000)],
            Decision::Prompt,
        );
    }

    #[test]
    fn so_does_one_with_too_many_pipes_shells_or_wrappers() {
        for (unit, limit) in [("ls|", 1000), ("eval ", 4), ("nice ", 63)] {
            let script = |count| unit.repeat(count) + "ls";
            decisions(Decision::Allow, &[&script(limit)], Decision::Allow);
            decisions(Decision::Allow, &[&script(limit + 1)], Decision::Prompt);
        }
    }

    #[test]
    fn deep_nesting_does_not_overflow_the_stack() {
        let script = format!("{}sudo x{}", "echo $(".repeat(10_000), ")".repeat(10_000));
        decisions(Decision::Allow, &[&script], Decision::Forbid);
    }
}
